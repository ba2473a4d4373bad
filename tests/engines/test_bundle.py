"""Opening bundles: moved ones work, and damaged or newer ones are refused in one line."""

import hashlib
import json
import os
import shutil
import threading
from unittest import mock

import msgspec
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import talkport
from talkport import BundleError, TalkportError
from talkport.engines.bundle import open_bundle, record_file, write_manifest
from talkport.engines.gpu.records import read_record
from talkport.engines.mapped import MappedFile
from talkport.engines.ort.session import CPU, open_session
from tests.release.archives import unpack
from tests.support import ROOT, contents, edit_json, seeded


def flip_byte(path):
    data = bytearray(path.read_bytes())
    data[len(data) // 2] ^= 1
    path.write_bytes(data)


def manifest(change):
    return lambda folder: edit_json(folder / "manifest.json", change)


DAMAGE = {
    "has no manifest.json": lambda folder: (folder / "manifest.json").unlink(),
    "not a talkport manifest": lambda folder: os.truncate(folder / "manifest.json", 100),
    "format version 99.*Upgrade": manifest(lambda m: m.update(format_version=99, limits="new")),
    "format version is '1'": manifest(lambda m: m.update(format_version="1")),
    "family 'future'.*Upgrade": lambda folder: write_manifest(
        folder, msgspec.structs.replace(open_bundle(folder).manifest, family="future")
    ),
    "missing required field `limits`": manifest(lambda m: m.pop("limits")),
    "manifest.json does not match": manifest(lambda m: m["prompt"].pop("think")),
    "tokenizer": manifest(lambda m: m["text"].update(tokenizer="../tokenizer.json")),
    "json does not match its checksum": manifest(lambda m: m["graphs"]["codec"]["inputs"].pop()),
    "tokenizer.json does not match": lambda f: flip_byte(f / "tokenizer.json"),
    "tokenizer.safetensors does not match": lambda f: flip_byte(f / "tokenizer.safetensors"),
    "does not list tokenizer.safetensors": manifest(
        lambda m: m["files"].pop("tokenizer.safetensors")
    ),
    "codec.onnx is missing": lambda folder: (folder / "codec.onnx").unlink(),
    "talker.onnx.data has 1,000 bytes": lambda f: os.truncate(f / "talker.onnx.data", 1000),
    "predictor.onnx does not match its checksum": lambda f: flip_byte(f / "predictor.onnx"),
}


@pytest.mark.parametrize("message", DAMAGE)
def test_damage_is_named_in_one_line(bundle, copy_of, message):
    folder = copy_of(bundle)
    DAMAGE[message](folder)
    with pytest.raises(BundleError, match=message) as error:
        talkport.load(folder)
    assert "\n" not in str(error.value)


def test_a_future_family_is_named_before_the_graphs_that_it_explains(bundle, copy_of):
    folder = copy_of(bundle)
    known = open_bundle(folder).manifest
    (folder / "codec.onnx").write_bytes(b"operators of tomorrow")
    files = {**known.files, "codec.onnx": record_file(folder / "codec.onnx")}
    write_manifest(folder, msgspec.structs.replace(known, family="future", files=files))
    with pytest.raises(BundleError, match=r"family 'future'.*Upgrade"):
        talkport.load(folder)


def test_a_stored_engine_record_says_whether_it_is_of_the_fallback_graph(tmp_path):
    unpack(tmp_path, "gpu-bundle-2")
    (path,) = tmp_path.glob("*/predictor.engine.json")
    assert not read_record(open_bundle(path.parent), "predictor").fallback
    edit_json(path, lambda record: record.update(plain=True))
    assert read_record(open_bundle(path.parent), "predictor").fallback


def test_a_bundle_of_hard_links_speaks(bundle, copy_of, tmp_path):
    linked = shutil.copytree(copy_of(bundle), tmp_path / "linked", copy_function=os.link)
    with talkport.load(linked) as tts:
        assert len(tts.speak("Hello.", max_frames=2).codes) == 2


def test_a_large_file_is_hashed_once_until_it_changes(bundle, copy_of, monkeypatch):
    folder = copy_of(bundle)
    (big := folder / "big.data").write_bytes(b"x" * (33 << 20))
    record = msgspec.to_builtins(record_file(big))
    edit_json(folder / "manifest.json", lambda m: m["files"].update({big.name: record}))

    def is_hashed(**options):
        with mock.patch.object(hashlib, "file_digest", side_effect=hashlib.file_digest) as hashing:
            open_bundle(folder, **options)
        return str(big) in [call.args[0].name for call in hashing.call_args_list]

    os.utime(big, ns=(0, 0))
    assert [is_hashed(), is_hashed(), is_hashed(hash_all=True)] == [True, False, True]
    with monkeypatch.context() as unwritable:
        unwritable.setenv("TALKPORT_CACHE", str(big))
        assert [is_hashed(), is_hashed()] == [True, True]
    flip_byte(big)  # between two samples
    os.utime(big, ns=(0, 0))
    for _ in range(2):
        with pytest.raises(BundleError, match=r"big\.data does not match its checksum"):
            open_bundle(folder)


@pytest.mark.parametrize("name", ["text_table.npy", "talker.onnx.data", "codec.onnx.data"])
def test_a_file_that_is_copied_over_makes_no_speech_and_no_healthy_model(bundle, copy_of, name):
    with talkport.load(folder := copy_of(bundle)) as tts:
        flip_byte(folder / name)
        assert not tts.status().healthy
        with pytest.raises(BundleError, match=f"{name} was overwritten"):
            tts.speak("Hello.", max_frames=2)


def test_a_model_goes_on_when_its_files_are_linked_moved_or_deleted(bundle, copy_of, tmp_path):
    with talkport.load(folder := copy_of(bundle)) as tts:
        before = tts.speak("Hello.", sampling=seeded(), max_frames=3)
        shutil.copytree(folder, tmp_path / "linked", copy_function=os.link)
        shutil.rmtree(folder.rename(tmp_path / "moved"))
        after = tts.speak("Hello.", sampling=seeded(), max_frames=3)
        assert tts.status().healthy
    np.testing.assert_array_equal(after.audio, before.audio)


def test_a_writer_waits_for_the_use_that_is_under_way(tmp_path):
    (path := tmp_path / "weights").write_bytes(b"old")
    guard, writer = MappedFile(path), threading.Thread(target=path.write_bytes, args=[b""])
    with guard:
        writer.start()
        writer.join(0.2)
        assert path.stat().st_size == 3
    writer.join()
    with pytest.raises(BundleError, match="overwritten"), guard:
        pass


def test_a_moved_bundle_speaks_the_same(bundle, copy_of, tmp_path, monkeypatch):
    copy_of(bundle).rename(tmp_path / "göç 声")
    monkeypatch.chdir(tmp_path)
    first, second = (
        talkport.load(path).speak("Hello.", sampling=seeded(), max_frames=5)
        for path in (bundle, "göç 声")
    )
    np.testing.assert_array_equal(first.audio, second.audio)


def test_a_bundle_names_no_path_of_the_machine_that_made_it(bundle, tmp_path_factory):
    for name, data in contents(bundle).items():
        for path in ROOT, tmp_path_factory.getbasetemp(), "site-packages":
            assert os.fsencode(path) not in data, name


def test_an_onnx_runtime_that_refuses_the_hubs_links_is_told_what_would_work(tmp_path):
    """Versions 1.25 to 1.31 do, with these words."""
    refusal = RuntimeError("External data path escapes model directory")
    older = mock.Mock(__version__="1.31.1", **{"InferenceSession.side_effect": refusal})
    with pytest.raises(talkport.EngineError, match=r"hub name.*--local-dir.*1\.32"):
        open_session(older, tmp_path / "talker.onnx", CPU, 1)


def test_no_edit_of_a_manifest_gives_a_traceback(bundle, copy_of):
    folder = copy_of(bundle)
    original = (folder / "manifest.json").read_text()

    @settings(max_examples=150)
    @given(st.data())
    def check(data):
        fields = parent = json.loads(original)
        while True:
            key = data.draw(st.sampled_from(keys(parent)))
            if not keys(parent[key]) or data.draw(st.integers(0, 4)) == 0:
                break
            parent = parent[key]
        value = data.draw(st.sampled_from(["drop", None, -1, 1, 7, 10**12, "x", [], {}]))
        if value == "drop":
            del parent[key]
        else:
            parent[key] = value
        (folder / "manifest.json").write_text(json.dumps(fields))
        try:
            speech = talkport.load(folder).speak("Hi.", sampling=seeded(), max_frames=2)
        except TalkportError:
            return
        assert len(speech.codes) == 2

    def keys(node):
        if isinstance(node, dict):
            return list(node)
        return list(range(len(node))) if isinstance(node, list) else []

    check()


@pytest.mark.parametrize("order", [sorted, lambda pairs: pairs[::-1]], ids=["sorted", "reversed"])
def test_the_order_of_a_manifests_keys_means_nothing(bundle, copy_of, order):
    path = copy_of(bundle) / "manifest.json"
    fields = json.loads(path.read_text(), object_pairs_hook=lambda pairs: dict(order(pairs)))
    path.write_text(json.dumps(fields))
    first, second = (
        talkport.load(folder).speak("Hello.", sampling=seeded(), max_frames=5)
        for folder in (bundle, path.parent)
    )
    np.testing.assert_array_equal(first.audio, second.audio)
