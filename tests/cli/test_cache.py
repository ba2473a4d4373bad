"""Bundles that other releases wrote: old ones are used, and newer ones are never lost."""

import errno
import hashlib
import itertools
import shutil
from pathlib import Path
from unittest import mock

import msgspec
import onnx
import pytest

import talkport
from talkport import InputError, TalkportWarning
from talkport.engines import bundle as opening
from talkport.engines.manifest import EXPORT_REVISION, FORMAT_VERSION
from talkport.models import cache
from talkport.models.cache import DEMO_BUNDLE, _cache_key, find_bundle
from tests.engines.revisions import relabelled
from tests.release.archives import unpack
from tests.serving.triton.commands import write_repository
from tests.support import FAMILIES, contents, edit_json, run

NAME, MODEL = "qwen3-tts-wide", "some/model"


def exported(folder, export_revision=EXPORT_REVISION, **fields):
    """The demo, passing for an export of today's unless it is told otherwise."""
    shutil.copytree(DEMO_BUNDLE, folder)
    return relabelled(folder, export_revision=export_revision, **fields)


@pytest.fixture
def place(tmp_path):
    return lambda ending: tmp_path / "cache" / f"{_cache_key(MODEL)}-{ending}"


@pytest.fixture
def cached(place):
    return lambda ending, **fields: exported(place(ending), **fields)


@pytest.fixture
def made(monkeypatch):
    """Stands for the exporter. The hub has no bundle."""
    made = mock.Mock(side_effect=lambda _, folder, *a, **k: exported(folder))
    monkeypatch.setattr(cache, "run_export", made)
    monkeypatch.setattr(cache, "fetch_bundle", lambda name, destination: False)
    return made


def make_newer(folder):
    edit_json(folder / "manifest.json", lambda m: m.update(format_version=FORMAT_VERSION + 1))
    return folder


def test_an_old_export_speaks_with_one_warning_whose_command_clears_it(cached, tmp_path):
    before = contents(old := cached("cpu-int8", export_revision=1))
    result = run("tts-run", "Hello. One.", "-m", MODEL, "-o", tmp_path / "a.wav")
    (line,) = (line for line in result.stderr.decode().splitlines() if "Warning" in line)
    assert (result.returncode, contents(old)) == (0, before)
    assert run(*line.partition("run: ")[2].split()).returncode == 0
    assert not old.exists()


@pytest.mark.parametrize("name", ["../codec", "parts/codec", "{}/codec", "codec"])
def test_an_export_is_renewed_with_the_codec_that_it_names(made, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    codec = Path("model", name) if "parts" in name else Path("codec")
    for folder in Path("model"), codec:
        folder.mkdir(parents=True)
        (folder / "config.json").touch()
    named = {"audio_tokenizer": {"audio_tokenizer_name_or_path": name.format(tmp_path)}}
    Path("model/processor_config.json").write_bytes(msgspec.json.encode(named))
    assert find_bundle("model", None) == find_bundle("model", None)
    (codec / "model.safetensors").touch()
    find_bundle("model", None)
    assert made.call_count == 2


def test_the_newest_export_is_used(cached):
    cached("cpu-int8", export_revision=0)
    cached("cpu-int8-thinker")
    third = cached("cpu-int8-r3", export_revision=3)
    with pytest.warns(TalkportWarning, match="An earlier talkport"):
        assert find_bundle(MODEL, None) == third
    assert cached(f"cpu-int8-r{EXPORT_REVISION}") == find_bundle(MODEL, None)


@pytest.mark.parametrize("named", [True, False], ids=["named by the user", "without kernels"])
def test_an_old_export_is_used_in_silence(cached, monkeypatch, named):
    old = cached("cpu-int8", kernels=0, export_revision=0)
    monkeypatch.setenv("TALKPORT_KERNELS", "" if named else "off")
    assert find_bundle(str(old) if named else MODEL, None) == old


@pytest.mark.parametrize("kind", ["cpu-int8", "hub"])
@pytest.mark.parametrize("obstacle", ["newer", "newer thinker", "unreadable"])
def test_a_bundle_that_others_can_use_is_kept_and_a_new_one_goes_beside_it(
    place, made, tmp_path, monkeypatch, kind, obstacle
):
    unpack(tmp_path, "chat-bundle-3")
    kept, hash_whole = Path(shutil.move(tmp_path / "bundle", place(kind))), opening._hash_whole

    def fail(path):
        if path.is_relative_to(kept):
            raise OSError(errno.EIO, "Input/output error")
        return hash_whole(path)

    if obstacle == "unreadable":
        monkeypatch.setattr(opening, "_hash_whole", fail)
    else:
        make_newer(kept / "thinker" if "thinker" in obstacle else kept)
    if kind == "hub":
        monkeypatch.setattr(cache, "fetch_bundle", made)
    before = contents(kept)
    assert [find_bundle(MODEL, None) for _ in range(2)] == [place(f"{kind}-2")] * 2
    assert (made.call_count, contents(kept)) == (1, before)


@pytest.mark.parametrize("part", ["", "thinker"])
def test_an_export_does_not_replace_a_newer_bundle(tmp_path, part):
    unpack(tmp_path, "chat-bundle-3")
    make_newer(tmp_path / "bundle" / part)
    before = contents(tmp_path)
    with pytest.raises(InputError, match=f"format version {FORMAT_VERSION + 1}.*left alone"):
        talkport.export("demo", tmp_path / "bundle")
    assert contents(tmp_path) == before


def test_a_triton_model_with_a_newer_bundle_is_not_replaced(tmp_path):
    model = write_repository(DEMO_BUNDLE, tmp_path / "models") / "talkport"
    manifest = make_newer(model / "1" / "bundle") / "manifest.json"
    record = {"1/bundle/manifest.json": msgspec.to_builtins(opening.record_file(manifest))}
    edit_json(model / "talkport.json", lambda records: records.update(record))
    before = contents(model)
    with pytest.raises(InputError, match=f"format version {FORMAT_VERSION + 1}.*left alone"):
        write_repository(DEMO_BUNDLE, model.parent)
    assert contents(model) == before


def test_the_graphs_do_not_change_without_a_new_revision(bundles):
    """A tripwire, and no proof that they are right. If it fails, raise EXPORT_REVISION too."""
    digest = hashlib.sha256()
    folders = [bundles(*kind) for kind in itertools.product(FAMILIES, ["fp32", "int8"])]
    for folder in *folders, bundles(NAME, target="tensorrt"):
        for path in sorted(folder.glob("*.onnx")):
            graph = onnx.load(path, load_external_data=False).graph
            nodes = [*graph.node, *(n for at in graph.node for a in at.attribute for n in a.g.node)]
            digest.update(repr([node.op_type for node in nodes]).encode())
            digest.update(repr([(w.data_type, list(w.dims)) for w in graph.initializer]).encode())
    assert (EXPORT_REVISION, digest.hexdigest()[:12]) == (5, "c28929cb77a1")
