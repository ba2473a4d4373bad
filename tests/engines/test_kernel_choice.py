"""Bundles run on the kernels where they can. Elsewhere they still speak, and say why."""

import json
import warnings

import numpy as np
import pytest

import talkport
from talkport.engines import kernels
from tests.engines.revisions import relabelled
from tests.support import GREEDY, error_line, run

INSTRUCTION_SETS = "portable", "avx2", "avx512", "avx512vnni", "amx", "neon"


@pytest.fixture
def int8(bundles, monkeypatch):
    monkeypatch.setattr(kernels, "_warned", set())
    monkeypatch.delenv("TALKPORT_KERNELS", raising=False)
    return bundles("qwen3-tts-wide", "int8")


def speak(folder):
    """The audio, and the warnings."""
    with (
        warnings.catch_warnings(record=True, action="always") as said,
        talkport.load(folder) as tts,
    ):
        audio = tts.speak("Hello.", sampling=GREEDY, max_frames=3, raw=True).audio
    return audio, [str(each.message) for each in said if each.category is talkport.TalkportWarning]


def reported(command, folder):
    options = ("--frames=2", "--runs=1") if command == "bench" else ()
    return json.loads(run("talkport", command, folder, "--json", *options).stdout)["kernels"]


def test_the_kernels_run_unless_switched_off(int8, monkeypatch):
    fast, said = speak(int8)
    monkeypatch.setenv("TALKPORT_KERNELS", "off")
    slow, said_when_off = speak(int8)
    assert (said, said_when_off) == ([], [])
    assert not np.array_equal(fast, slow)  # they round differently


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ("unbuilt", "were not built: the compiler failed. With GCC or Clang"),
        ("damaged", "do not load"),
    ],
)
def test_the_slower_path_speaks_and_is_explained_once(int8, tmp_path, monkeypatch, fault, words):
    monkeypatch.setattr(kernels, "LIBRARY", tmp_path / "library.so")
    monkeypatch.setattr(kernels, "_FAILURE", tmp_path / "failure.txt")
    (kernels._FAILURE if fault == "unbuilt" else kernels.LIBRARY).write_text("the compiler failed")
    (audio, (said,)), (_, said_again) = speak(int8), speak(int8)
    assert ("slower" in said, words in said, said_again) == (True, True, [])
    monkeypatch.setenv("TALKPORT_KERNELS", "off")
    np.testing.assert_array_equal(audio, speak(int8)[0])


def test_an_unknown_instruction_set_is_refused_with_those_that_work(int8, monkeypatch):
    monkeypatch.setenv("TALKPORT_KERNELS", "sse9")
    line = error_line(run("talkport", "bench", int8))
    assert "TALKPORT_KERNELS is 'sse9'" in line
    assert "portable" in line


@pytest.mark.parametrize("command", ["info", "bench"])
def test_reports_name_the_kernels(int8, monkeypatch, command):
    assert reported(command, int8)["instruction_set"] in INSTRUCTION_SETS
    monkeypatch.setenv("TALKPORT_KERNELS", "portable")
    assert reported(command, int8) == {"instruction_set": "portable", "reason": None}
    options = ("--frames=2", "--runs=1") if command == "bench" else ()
    table = run("talkport", command, int8, *options).stdout.decode()
    assert ["Kernels", "portable"] in map(str.split, table.splitlines())


def test_reports_say_why_there_are_none(int8, copy_of, monkeypatch):
    older = relabelled(copy_of(int8), kernels=0)
    assert b"none. This bundle is older than the kernels" in run("talkport", "info", older).stdout
    assert speak(older)[1] == []
    assert "GPU" in reported("info", relabelled(older, target="cuda"))["reason"]
    monkeypatch.setenv("TALKPORT_KERNELS", "off")
    assert reported("info", int8) == {"instruction_set": None, "reason": "TALKPORT_KERNELS is off."}
