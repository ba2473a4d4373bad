"""`talkport triton` writes a whole repository or none, and replaces only what it wrote."""

import shutil
from pathlib import Path

import pytest

from talkport import InputError, TalkportWarning
from talkport.engines.bundle import open_bundle
from talkport.models.cache import DEMO_BUNDLE
from tests.cli.hub import listed_files
from tests.serving.triton.commands import save_voice, write_repository
from tests.support import contents, error_line, full_disk, run


@pytest.fixture
def repository(bundle, tmp_path):
    return write_repository(bundle, tmp_path / "models")


def test_it_holds_a_copy_of_the_bundle_and_no_path(bundle, copy_of, tmp_path):
    source, repository = copy_of(bundle), tmp_path / "new" / "models"
    (source / "notes.txt").write_text("private")
    assert run("talkport", "triton", source, "-o", repository).returncode == 0
    assert list(repository.parent.iterdir()) == [repository]
    assert contents(repository / "talkport" / "1" / "bundle") == listed_files(bundle)
    assert not any(str(tmp_path).encode() in data for data in contents(repository).values())
    # A container's user is seldom the owner, so a scratch folder's private mode must not stick.
    for folder in repository, repository / "talkport":
        assert folder.stat().st_mode == repository.parent.stat().st_mode


def test_the_import_in_released_repositories_stays(repository):
    line = "from talkport.runtime.serving.triton.backend import TritonPythonModel\n"
    assert (repository / "talkport" / "1" / "model.py").read_text() == line


def test_its_own_model_is_replaced_and_others_stay(repository):
    (repository / "other").mkdir()
    (repository / "other" / "config.pbtxt").write_text("theirs")
    version = repository / "talkport" / "1"
    (version / "__pycache__").mkdir()
    (version / "__pycache__" / "model.cpython-311.pyc").touch()
    write_repository(version / "bundle", repository, "--instances", 3, "--threads", 2)
    config = (repository / "talkport" / "config.pbtxt").read_text()
    assert "kind: KIND_CPU count: 3" in config
    assert 'key: "threads" value { string_value: "2" }' in config
    open_bundle(version / "bundle", hash_all=True)
    assert contents(repository / "other") == {"config.pbtxt": b"theirs"}
    assert sorted(path.name for path in repository.iterdir()) == ["other", "talkport"]


@pytest.mark.parametrize("name", ["config.pbtxt", "talkport.json", "1/voices/mine.voice"])
def test_an_edited_or_added_file_is_never_lost(bundle, repository, name):
    path = repository / "talkport" / name
    path.parent.mkdir(exist_ok=True)
    path.write_text("mine")
    before = contents(repository)
    with pytest.raises(InputError, match="is left alone"):
        write_repository(bundle, repository)
    assert contents(repository) == before


def test_a_version_is_added_beside_others_and_keeps_their_configuration(bundle, repository):
    model = repository / "talkport"
    shutil.copytree(model / "1", model / "2")  # by hand
    (model / "config.pbtxt").write_text("# Not KIND_GPU.\nversion_policy { all {} }")
    before = contents(model)
    del before["talkport.json"]
    for source in bundle, DEMO_BUNDLE:
        write_repository(source, repository, "--model-version", 10)
        assert contents(model / "10" / "bundle") == listed_files(source)
        assert contents(model).items() > before.items()
    for options in [2], [11, "--instances", 1]:
        with pytest.raises(InputError, match="is left alone"):
            write_repository(bundle, repository, "--model-version", *options)


def test_an_earlier_version_can_be_replaced_but_will_not_be_served(bundle, repository):
    model = repository / "talkport"
    write_repository(bundle, repository, "--model-version", 2, "--instances", 3)
    assert "count: 3" in (model / "config.pbtxt").read_text()
    with pytest.warns(TalkportWarning, match="only the highest, 2.*--model-version 3"):
        write_repository(DEMO_BUNDLE, repository)
    assert contents(model / "1" / "bundle") == contents(DEMO_BUNDLE)
    assert contents(model / "2" / "bundle") == listed_files(bundle)


def test_versions_cannot_be_for_different_processors(bundle, repository):
    config = repository / "talkport" / "config.pbtxt"
    config.write_text(config.read_text().replace("KIND_CPU", "KIND_GPU"))
    with pytest.raises(InputError, match="asks for KIND_GPU, but this bundle's target is cpu"):
        write_repository(bundle, repository, "--model-version", 2)


@pytest.mark.parametrize("name", ["models", "models/talkport", "models/talkport/config.pbtxt"])
def test_a_strangers_file_is_never_lost(bundle, tmp_path, name):
    (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
    (tmp_path / name).write_text("mine")
    with pytest.raises(InputError, match=name):
        write_repository(bundle, tmp_path / "models")
    assert contents(tmp_path) == {name: b"mine"}


@pytest.mark.parametrize("name", ["models", "new"])
def test_a_full_disk_changes_nothing(bundle, repository, tmp_path, name):
    before = contents(tmp_path)
    line = "triton", bundle, "-o", tmp_path / name, "--instances", 2
    assert "too large" in error_line(run("talkport", *line, preexec_fn=full_disk(10_000)))
    assert contents(tmp_path) == before
    assert list(tmp_path.iterdir()) == [repository]


def test_an_interrupted_swap_puts_the_old_model_back(bundle, repository, monkeypatch):
    before, rename = contents(repository), Path.rename

    def interrupted(path, target):
        if path.parent.parent.name == "repository":
            raise SystemExit
        return rename(path, target)

    monkeypatch.setattr("talkport.files._exchange", lambda *folders: False)
    monkeypatch.setattr(Path, "rename", interrupted)
    with pytest.raises(SystemExit):
        write_repository(bundle, repository, "--instances", 2)
    assert contents(repository) == before


@pytest.mark.parametrize("name", ["", "..", "../up", "a/b", "a b", "声", ".hidden", "a" * 101])
def test_a_name_is_never_a_path(bundle, tmp_path, name):
    with pytest.raises(InputError, match="cannot be named"):
        write_repository(bundle, tmp_path / "models", "--name", name)
    assert not list(tmp_path.iterdir())


def test_a_path_that_triton_hangs_on_is_pointed_out(bundle, tmp_path):
    with pytest.warns(TalkportWarning, match="without spaces"):
        write_repository(bundle, tmp_path / "my models")


def test_voices_are_checked_before_anything_is_written(bundle, bundles, tmp_path):
    base, repository = bundles("qwen3-tts-base"), tmp_path / "models"
    voice = save_voice(base, tmp_path / "me.voice")
    twin = shutil.copy(voice, tmp_path / "ME.bin")
    for folder, files, message in [
        (bundle, [voice], "weights are not those"),
        (base, [voice, twin], "Two voices are named 'me'"),
        (base, [base / "manifest.json"], "not a voice file"),
    ]:
        with pytest.raises(InputError, match=message):
            write_repository(folder, repository, *(f"--voice={file}" for file in files))
    assert not repository.exists()


@pytest.mark.triton  # here, `make test` need not export for a GPU
def test_a_gpu_bundle_gets_an_instance_on_each_gpu(bundles, tmp_path):
    folder, repository = bundles("qwen3-tts-wide", target="tensorrt"), tmp_path / "models"
    with pytest.raises(InputError, match="no use for --threads"):
        write_repository(folder, repository, "--threads", 2)
    with pytest.warns(TalkportWarning, match=r"talkport build .*models/talkport/1/bundle"):
        write_repository(folder, repository)
    # With no list of `gpus`, Triton's count is for each one that it sees.
    config = (repository / "talkport" / "config.pbtxt").read_text()
    assert "instance_group { kind: KIND_GPU count: 1 }" in config
