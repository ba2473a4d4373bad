"""The library takes the cores and the kernels that Python does, and turns telemetry off too."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import talkport
from talkport.engines.cores import default_threads
from tests.cpp.probe import (
    AS_PYTHON,
    BUILD,
    ENGINE_ERROR,
    OK,
    SANITIZED,
    check_refused,
    execute,
    probe,
)
from tests.engines.hosts import QUOTAS, make_host
from tests.engines.revisions import relabelled
from tests.support import FAMILIES, seeded

pytestmark = pytest.mark.cpp

REQUEST = {"text": "Hello there.", "seed": "1", "top_k": 5, "max_frames": 6}


@pytest.fixture
def int8(bundles):
    return bundles("qwen3-tts-wide", "int8")


def speak(*folders, build=BUILD):
    return probe("speak", [{"bundle": folder} for folder in folders], build, **REQUEST)


def in_python(folder):
    with talkport.load(folder, threads=1) as tts:
        return tts.speak(REQUEST["text"], sampling=seeded(1), max_frames=6, raw=True).audio


def test_quotas(tmp_path):
    hosts = QUOTAS.values()
    roots = [make_host(tmp_path / str(i), files) for i, (files, _) in enumerate(hosts)]
    answers = probe("host", [{"root": root} for root in roots], SANITIZED)
    assert [answer["quota"] or None for answer in answers] == [cores for _, cores in hosts]
    assert [answer["threads"] for answer in answers] == list(map(default_threads, roots))


@pytest.mark.parametrize("name", FAMILIES)
def test_speech_on_the_kernels_equals_pythons(bundles, name):
    folder = bundles(name, "int8")
    expected = in_python(folder)
    assert expected.any()
    for build in BUILD, AS_PYTHON:
        (answer,) = speak(folder, build=build)
        assert (answer["status"], answer.get("warnings")) == (OK, ""), answer
        np.testing.assert_array_equal(answer["audio"], expected)


def test_the_kernels_run_on_the_oldest_onnx_runtime(int8):
    """Its own operators round otherwise than Python's do."""
    (answer,) = speak(int8, build=SANITIZED)
    assert (answer["status"], answer.get("warnings")) == (OK, ""), answer
    assert answer["audio"].any()


def test_they_can_be_switched_off(int8, monkeypatch):
    (fast,) = speak(int8)
    monkeypatch.setenv("TALKPORT_KERNELS", "off")
    (slow,) = speak(int8)
    assert slow["warnings"] == ""
    assert not np.array_equal(fast["audio"], slow["audio"])  # they round differently
    np.testing.assert_array_equal(slow["audio"], in_python(int8))


def test_a_bundle_from_before_the_kernels_is_refused_where_it_would_go_wrong(
    int8, copy_of, tmp_path, monkeypatch
):
    library, older = tmp_path / "version.so", relabelled(copy_of(int8), kernels=0)
    execute("cc", "-shared", "-fPIC", "-o", library, Path(__file__).with_name("other_version.c"))
    monkeypatch.setenv("LD_PRELOAD", str(library))
    refused = "1.25.0", "1.31.1"
    for version in *refused, "1.24.2", "1.32.0", "2.28.0":
        monkeypatch.setenv("CLAIMED_VERSION", version)
        old, new = speak(older, int8)
        assert (old["status"] != OK, new["status"]) == (version in refused, OK)
        if version in refused:
            check_refused(old, ENGINE_ERROR, f"Runtime {version} cannot run it. Export it again")


def test_an_unknown_instruction_set_is_refused_with_those_that_work(int8, monkeypatch):
    monkeypatch.setenv("TALKPORT_KERNELS", "sse9")
    (answer,) = speak(int8, build=SANITIZED)
    for words in "TALKPORT_KERNELS is 'sse9'", "portable":
        check_refused(answer, ENGINE_ERROR, words)


@pytest.mark.parametrize(("chosen", "seen"), [({}, "1"), ({"ORT_DISABLE_TELEMETRY": "0"}, "0")])
def test_telemetry_is_off_once_it_is_loaded_unless_the_user_chose(chosen, seen):
    """No model is loaded, so ONNX Runtime never starts."""
    program = (
        "import ctypes, sys; ctypes.CDLL(sys.argv[1]); read = ctypes.CDLL(None).getenv; "
        "read.restype = ctypes.c_char_p; print(read(b'ORT_DISABLE_TELEMETRY').decode(), end='')"
    )
    line = sys.executable, "-c", program, BUILD / "libtalkport.so"
    assert subprocess.check_output(line, env=chosen, text=True) == seen
