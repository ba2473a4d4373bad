"""A hub name with a revision or a subfolder, for a bundle and for a checkpoint."""

import shutil

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talkport import CheckpointError, TalkportError
from talkport.exporter import staging
from talkport.exporter.families import read_model
from talkport.exporter.model_name import HubName
from talkport.models.cache import DEMO_BUNDLE, _cache_key, find_bundle
from tests.cli.commands import invoke, report
from tests.cli.hub import NAME, REVISION, Repository, listed_files
from tests.cli.test_plan import moved_codec
from tests.support import contents
from tests.support.chatting import WHOLE
from tests.support.traces import reusing_traces

PARTS = st.lists(
    st.sampled_from(["a", "v1.0", "cpu-int8", "_x", "1.2+gpu", "refs", "7"]), max_size=3
)


def within(subfolder, files):
    return {f"{subfolder}/{name}": content for name, content in files.items()}


@given(PARTS, PARTS)
def test_a_name_comes_apart_as_it_was_put_together(folders, ref):
    text = "/".join([NAME, *folders]) + "@" * bool(ref) + "/".join(ref)
    name = HubName.parse(text)
    assert name == HubName(NAME, "/".join(folders) or None, "/".join(ref) or None)
    assert str(name) == text


@pytest.mark.parametrize("ending", ["@", "@a@b", "/../other", "@../../x", "//x", "@v 1", "/x/"])
def test_any_other_ending_is_refused_with_the_form(ending):
    with pytest.raises(CheckpointError, match="such as owner/model or owner/model/subfolder@"):
        HubName.parse(NAME + ending)


@pytest.mark.parametrize("revision", [REVISION, REVISION[:7], "v1", "refs/pr/1"])
def test_a_pinned_bundle_is_the_same_after_a_new_commit(hub, bundle, revision):
    hub(repository := Repository(DEMO_BUNDLE))
    repository.refs |= {"v1": REVISION, "refs/pr/1": REVISION}
    later = repository.commit(contents(bundle))
    assert listed_files(find_bundle(NAME, None)) == listed_files(bundle)
    assert listed_files(find_bundle(f"{NAME}@{revision}", None)) == contents(DEMO_BUNDLE)
    assert report("info", f"{NAME}@{revision}")["fetched"] == {"name": NAME, "revision": REVISION}
    assert f"{NAME}@{later}" in invoke("info", NAME)
    listed = {(each["model"], each["revision"]) for each in report("cache")["bundles"]}
    assert listed == {(NAME, REVISION), (NAME, later)}
    invoke("cache", "--clear", f"{NAME}@{later}")
    assert (REVISION in invoke("cache"), later in invoke("cache")) == (True, False)
    invoke("cache", "--clear", NAME)
    assert report("cache")["bundles"] == []


def test_each_subfolder_gives_its_own_bundle(hub, bundles):
    whole = bundles("omni-chat", **WHOLE)
    downloaded = hub(repository := Repository())
    commit = repository.commit(
        within("cpu/small", contents(DEMO_BUNDLE)) | within("thinker", contents(whole))
    )
    assert listed_files(find_bundle(f"{NAME}/cpu/small", None)) == contents(DEMO_BUNDLE)
    assert all(file.startswith("cpu/small/") for file in downloaded)
    assert listed_files(find_bundle(f"{NAME}/thinker@{commit}", None)) == listed_files(whole)


@pytest.mark.parametrize("reachable", [True, False])
def test_a_checkpoint_is_found_by_its_subfolder_and_its_tag(hub, checkpoints, reachable):
    files = contents(checkpoints("qwen3-tts-wide"))
    hub(repository := Repository(checkpoints("fish-tiny")))
    repository.refs["v1"] = commit = repository.commit(within("epoch-2", files))
    repository.commit({"epoch-2/config.json": b"{}"})
    if not reachable:
        read_model(f"{NAME}/epoch-2@v1", None)
        hub(repository, lambda method, path: 503)
    source, _ = read_model(f"{NAME}/epoch-2@v1", None)
    assert (source.name, source.revision) == (f"{NAME}/epoch-2", commit)
    assert contents(source.folder).items() <= files.items()


def test_a_codec_in_another_repository_is_pinned_too(hub, checkpoints, copy_of, tmp_path):
    codec = moved_codec(folder := copy_of(checkpoints("higgs-tiny")), "some/codec")
    hub(folder, others={"some/codec": codec})
    with reusing_traces():
        invoke("export", NAME, "-o", bundle := tmp_path / "bundle", "--context", 512)
    codec.commit({"config.json": b"{}"})
    assert report("info", bundle)["source"]["codec"] == f"some/codec@{REVISION}"
    assert report("verify", bundle, "--frames", 2)["passed"]
    with pytest.raises(TalkportError):
        read_model(NAME, None)


@pytest.mark.parametrize("find", [find_bundle, read_model])
def test_a_missing_revision_or_subfolder_is_named_and_nothing_stands_in(hub, checkpoints, find):
    hub(checkpoints("qwen3-tts-wide"))
    read_model(NAME, None)
    with pytest.raises(TalkportError, match=f"{NAME} on .* has no revision v9"):
        find(f"{NAME}@v9", None)
    with pytest.raises(TalkportError, match=f"{NAME}/typo on .* has no config.json"):
        find(f"{NAME}/typo", None)


@pytest.mark.parametrize("line", ["build {} --device sm_89", "recipes {} -o out"])
def test_a_command_for_tensorrt_refuses_a_checkpoint_before_any_export(
    hub, checkpoints, line, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    downloaded = hub(checkpoints("qwen3-tts-wide"))
    for model in NAME, "demo":
        with pytest.raises(TalkportError, match=r"(no bundle|a checkpoint).*--target tensorrt"):
            invoke(*line.format(model).split())
    assert (downloaded, report("cache")["bundles"]) == ([], [])


def test_what_a_killed_export_left_is_listed_and_cleared(tmp_path):
    (cache := tmp_path / "cache").mkdir()
    for model in NAME, "other/model":
        with staging.staged(cache / f"{_cache_key(model)}-cpu-int8") as folder:
            (folder / "talker.onnx.data").write_bytes(bytes(1000))
            kept = shutil.copytree(folder, tmp_path / "kept")
        shutil.rmtree(cache / f"{_cache_key(model)}-cpu-int8")
        kept.rename(folder)
    (theirs := cache / ".my-v1-notes").mkdir()
    assert [each["size_bytes"] for each in report("cache")["bundles"]] == [1000, 1000]
    invoke("cache", "--clear", NAME)
    assert invoke("cache").count("(unfinished)") == 1
    invoke("cache", "--clear")
    assert list(cache.iterdir()) == [theirs]
