"""Bad arguments and bad files under AddressSanitizer and UBSan: an error, and no crash or leak."""

import functools
import importlib.metadata
import itertools
import json
import operator
import random
import shutil

import msgspec
import numpy as np
import pytest
import safetensors
import safetensors.numpy

from talkport.engines.bundle import _hash_structure, open_bundle, record_file
from talkport.runtime.voices.voice import Reference, Voice
from tests.cpp.probe import (
    BUNDLE_ERROR,
    ENGINE_ERROR,
    INPUT_ERROR,
    OK,
    SANITIZED,
    check_refused,
    execute,
    probe,
)
from tests.support import corrupt_weight

pytestmark = pytest.mark.cpp

BASE = "qwen3-tts-base"
TABLE_AS_TOKENIZER = {"tokenizer": "text_table.npy", "table": "text_table.npy"}
TEXT_TO_FUZZ = (
    ' He\u0301llo, [世界] (🙂): 한글\x1b[0m,\r\n# Dr. No said, "Why?" *cough* Anna-\nLee, 3.5:\n\n'
    "- **[a](b.c)**, <think>x</think> <b>$\\frac{1}{2}$</b>, &amp; ~~no~~ "
    "|天气很好。你去吗？ in\xad\nto"
)
speak = functools.partial(
    probe, "speak", build=SANITIZED, text="Hi.", seed="1", top_k=5, max_frames=3
)


@pytest.fixture
def damaged(tmp_path):
    """A job for a copy of a bundle that `change` has had its way with."""
    numbers = itertools.count()

    def make(folder, change):
        folder = shutil.copytree(folder, tmp_path / str(next(numbers)))
        change(folder)
        return {"bundle": folder}

    return make


def field(path, value, *, sealed=True):
    """Sets a field of the manifest. `sealed` mends the checksum, which would hide the rest."""

    def change(folder):
        fields = json.loads((folder / "manifest.json").read_bytes())
        *parents, last = (int(key) if key.isdigit() else key for key in path.split("/"))
        functools.reduce(operator.getitem, parents, fields)[last] = value
        if sealed:
            fields["structure_sha256"] = _hash_structure(fields)
        (folder / "manifest.json").write_text(json.dumps(fields))

    return change


def content(name, edit, *, sealed=False):
    def change(folder):
        (folder / name).write_bytes(edit((folder / name).read_bytes()))
        if sealed:
            field(f"files/{name}", msgspec.to_builtins(record_file(folder / name)))(folder)

    return change


def packed(edit):
    return content("tokenizer.safetensors", edit, sealed=True)


def flipped(data, place=-1):
    data = bytearray(data)
    data[place] ^= 1
    return data


def test_a_c_program_that_misuses_the_header(bundles, bundle, voices):
    output = execute(SANITIZED / "tests" / "talkport-misuse", bundles(BASE), voices(BASE), bundle)
    assert output.strip() == importlib.metadata.version("talkport")


def test_bad_requests_leave_the_model_as_it_was(bundle):
    requests = {
        "The text is empty": {"text": " \n\u200b\ufeff\x1b[0m\x1f"},
        "zero byte": {"text": "Hi\0there"},
        "more than 16384 characters": {"text": "a" * 100_000},
        "context holds 512": {"text": "a b" * 400},
        "Unknown speaker 'no body'. Choose from: eric, ryan, vivian": {"speaker": "no\nbody"},
        "Unknown language": {"language": ""},
        "Unknown layout": {"layout": "sideways"},
        "max_frames is 0": {"max_frames": 0},
        "temperature is -2": {"temperature": -2},
        "top_k is 3841, but it must be at most 3840": {"top_k": 3841},
        "predictor_top_p is 0": {"predictor_top_p": 0},
        "repetition_penalty is 101": {"repetition_penalty": 101},
        "Thrown by the callback": {"throw": True},
    }
    first, *refused, cancelled, last = speak(
        [{}, *requests.values(), {"cancel": True}, {}], bundle=bundle
    )
    for words, answer in zip(requests, refused, strict=True):
        check_refused(answer, INPUT_ERROR, words)
    assert (cancelled["finish"], len(cancelled["codes"])) == (0, len(first["codes"]) // 3)
    np.testing.assert_array_equal(first["audio"], last["audio"])


def test_damaged_bundles(bundle, damaged):
    changes = {
        "no such folder": shutil.rmtree,
        "it has no manifest.json": lambda folder: (folder / "manifest.json").unlink(),
        "codec.onnx: there is no such file": lambda folder: (folder / "codec.onnx").unlink(),
        "not JSON": content("manifest.json", lambda data: data[:999]),
        "nested": content("manifest.json", lambda _: b"[" * 100_000),
        "not a talkport manifest": content("manifest.json", lambda _: b"{}"),
        "bytes instead of": content("talker.onnx.data", lambda data: data[:-1]),
        "talker.onnx.data: it does not match": content("talker.onnx.data", flipped),
        "manifest.json: it does not match": field("limits/context", 500, sealed=False),
        "format version 5": field("format_version", 5),
        "format_version is true": field("format_version", True),
        "'fifth', which this talkport does not know": field("family", "fifth"),
        "does not list ../codec.onnx": field("graphs/codec/file", "../codec.onnx"),
        "is not a file's name": field("files/..", {}),
        "does not hold a context of 513": field("limits/context", 513),
        "max_prefill is 1": field("limits/max_prefill", 1),
        "the same 1 to 128 codebooks": field("audio/code_delays", [0]),
        "code_delays is -1": field("audio/code_delays/1", -1),
        "the codec's audio": field("audio/frame_samples", 25),
        "the talker's codes": field("graphs/talker/inputs/1/shape/2", 3),
        "the talker's position": field("graphs/talker/inputs/2/dtype", "float16"),
        "share hidden differ": field("graphs/predictor/inputs/0/shape/1", 1),
        "cannot feed": field("graphs/predictor/outputs/0/feeds", "nothing"),
        "not those in the manifest": field("graphs/talker/outputs/3/shape/2", 2000),
        "impossible size": field("graphs/talker/outputs/3/shape", ["batch", 1 << 24, 1 << 24]),
        "code_pad is 1088": field("prompt/code_pad", 1088),
        "no row for the token 99999": field("prompt/text_pad", 99999),
        "not a whole table": content("text_table.npy", lambda data: data[:-4], sealed=True),
        "text_table.npy: it is not JSON": field("text", TABLE_AS_TOKENIZER),
        "does not list other": field("text/packed_tokenizer", "other"),
        "does not implement": packed(lambda data: data.replace(b"NFC", b"NFD")),
        "it has no merges": packed(lambda data: data.replace(b'"merges":{', b'"others":{')),
        "three tokens and a rank": packed(lambda data: data[:-1] + b"\xff"),
    }
    answers = speak([damaged(bundle, change) for change in changes.values()])
    for words, answer in zip(changes, answers, strict=True):
        check_refused(answer, BUNDLE_ERROR, words)


def test_a_large_file_is_hashed_once_as_in_python(bundle, damaged, tmp_path):
    def add(folder):
        (folder / "large").touch()
        content("large", lambda _: bytes((32 << 20) + 12345), sealed=True)(folder)

    job, marks = damaged(bundle, add), tmp_path / "cache" / "checked"
    open_bundle(job["bundle"])
    pythons = list(marks.iterdir())
    shutil.rmtree(marks)
    assert [answer["status"] for answer in speak([job]) + speak([job])] == [OK, OK]
    assert list(marks.iterdir()) == pythons
    content("large", lambda data: flipped(data, 5000))(job["bundle"])  # between two samples
    check_refused(speak([job])[0], BUNDLE_ERROR, "large: it does not match its checksum")


def test_graphs_that_do_not_load_or_give_nan(bundle, damaged):
    changes = {"cannot load": content("codec.onnx", lambda data: data[:100], sealed=True)}
    for graph in "talker", "predictor", "codec":
        changes[f"The {graph} produced NaN"] = functools.partial(
            corrupt_weight, graph=graph, name="layers.1.side.mlp.down.matrix"
        )
    answers = speak([damaged(bundle, change) for change in changes.values()])
    for words, answer in zip(changes, answers, strict=True):
        check_refused(answer, ENGINE_ERROR, words)


def test_damaged_voice_files(bundles, voices, tmp_path):
    manifest, original = open_bundle(bundles(BASE)).manifest, voices(BASE).read_bytes()
    tensors = safetensors.numpy.load(original)
    with safetensors.safe_open(voices(BASE), "np") as file:
        header = file.metadata()

    def forged(codes=tensors["codes"], speaker=tensors["speaker"]):
        Voice(Reference("Hi.", codes, speaker), BASE, manifest.fingerprint).save(tmp_path / "new")
        return (tmp_path / "new").read_bytes()

    files = [
        ("cut off", b""),
        ("cut off", b"RIFF....WAVEfmt "),
        ("data_offsets", original[:-1]),
        ("belong to no tensor", original + b"\0"),
        ("checksum", flipped(original)),
        ("checksum", safetensors.numpy.save(tensors, header | {"text": "Other words."})),
        ("format is not", safetensors.numpy.save(tensors)),
        ("format version 2", safetensors.numpy.save(tensors, header | {"format_version": "2"})),
        ("no codes", safetensors.numpy.save({}, header)),
        ("whose weights are not", voices("fish-tiny", "A clip.").read_bytes()),
        ("does not fit", forged(codes=tensors["codes"] + 64)),
        ("does not fit", forged(codes=tensors["codes"] - 64)),
        ("does not fit", forged(codes=tensors["codes"].ravel())),
        ("does not fit", forged(speaker=tensors["speaker"][1:])),
        ("not of int32", forged(codes=tensors["codes"].astype(np.float32))),
        ("has 512 frames", forged(codes=np.zeros((512, 4), np.int32))),
    ]
    for i, (_, data) in enumerate(files):
        (tmp_path / str(i)).write_bytes(data)
    files += [("There is no voice file", None)]
    answers = speak([{"voice": tmp_path / str(i)} for i in range(len(files))], bundle=bundles(BASE))
    for (words, _), answer in zip(files, answers, strict=True):
        check_refused(answer, INPUT_ERROR, words)


@pytest.mark.parametrize(
    ("kind", "rounds"),
    [("manifest", 400), ("tokenizer", 200), ("voice", 1000), ("npz", 5000), ("text", 1500)],
)
def test_fuzzed_parsers(bundles, voices, tmp_path, kind, rounds):
    folder, path = bundles(BASE), tmp_path / "original"
    with path.open("wb") as file:
        if kind == "npz":
            np.savez(file, a=np.ones((2, 3), np.float16), b=np.ones(1, np.int32), c=np.float32(1))
        elif kind == "text":
            file.write(TEXT_TO_FUZZ.encode())
        elif kind == "voice":
            file.write(voices(BASE).read_bytes())
        else:
            file.write(json.dumps(json.loads((folder / f"{kind}.json").read_bytes())).encode())
    reach = {"voice": 2000, "tokenizer": 600}.get(kind, 1 << 20)
    job = {"kind": kind, "file": path, "rounds": rounds, "reach": reach, "seed": 1}
    (answer,) = probe("fuzz", [job], SANITIZED, bundle=folder)
    assert answer["accepted"] + answer["refused"] == rounds
    assert min(answer["accepted"], answer["refused"]) > rounds / 100


def numbers_in(value, path):
    if isinstance(value, dict | list):
        for key, item in value.items() if isinstance(value, dict) else enumerate(value):
            yield from numbers_in(item, f"{path}/{key}")
    elif isinstance(value, int):
        yield path, value


@pytest.mark.parametrize("name", ["omni-tiny", "higgs-tiny"])
def test_manifests_with_a_wrong_number_all_the_way_to_speech(bundles, damaged, name):
    fields, choose = json.loads((bundles(name) / "manifest.json").read_bytes()), random.Random(0)
    numbers = [
        pair for part in ("limits", "audio", "prompt") for pair in numbers_in(fields[part], part)
    ]
    changes = [
        field(path, choose.choice([0, 1, 2, value + 1, 7 * value, 511, 1 << 24]))
        for path, value in choose.sample(numbers, 8)
    ]
    answers = speak([damaged(bundles(name), change) for change in changes])
    assert {answer["status"] for answer in answers} >= {OK, BUNDLE_ERROR}
