"""Python and every command take the same names for a model."""

import hashlib
import json
import sys

import numpy as np
import pytest

import talkport
from talkport import console
from talkport.engines.bundle import open_bundle
from talkport.errors import BundleError, CheckpointError, InputError
from talkport.models.cache import DEMO_BUNDLE
from tests.cli.hub import hub_environment, serve_hub
from tests.support import error_line, run, snr


def test_the_shipped_demo_is_the_released_one():
    """Stored jobs and projects find their segments by it."""
    identity = open_bundle(DEMO_BUNDLE, hash_all=True).manifest.identity
    assert hashlib.sha256(json.dumps(identity).encode()).hexdigest()[:12] == "a392627b8122"


def test_the_shipped_demo_speaks_as_a_current_export(bundles):
    """Its codec is in floats, and so also measures the 16-bit one, on trained weights."""
    with talkport.load("demo") as a, talkport.load(bundles("demo", "int8")) as b:
        assert a.manifest.fingerprint == b.manifest.fingerprint
        shipped, fresh = (tts.speak("Hello world, it works.", seed=1, raw=True) for tts in (a, b))
    np.testing.assert_array_equal(shipped.codes, fresh.codes)
    assert 60 < snr(shipped.audio, fresh.audio) < 100


@pytest.mark.parametrize(
    "line",
    [
        "info demo",
        "verify demo --frames 4",
        "bench demo --runs 1 --frames 4",
        "triton demo -o models",
        "speak Hello -m demo -o a.wav --device cpu",
    ],
)
def test_every_command_takes_the_demo(tmp_path, line):
    result = run("python", "-m", "talkport", *line.split(), cwd=tmp_path)
    assert result.returncode == 0, result.stderr
    assert not (tmp_path / "cache").exists()


def test_a_ready_bundle_is_fetched_once_and_the_cache_lists_and_clears_it(tmp_path):
    with serve_hub("some/voice", DEMO_BUNDLE) as (port, _):
        environment = hub_environment(port, tmp_path / "hub")
        program = "import sys, talkport; talkport.load('some/voice'); print('torch' in sys.modules)"
        assert run("python", "-c", program, env=environment).stdout.split() == [b"False"]
    info = run("talkport", "info", "some/voice", "--json", env=environment)
    assert (json.loads(info.stdout)["family"], info.stderr) == ("qwen3_tts", b"")
    (other := tmp_path / "cache" / "my-v1-notes").mkdir()
    assert b"some-voice" in run("talkport", "cache").stdout
    assert "has no else" in error_line(run("talkport", "cache", "--clear", "else"))
    assert run("talkport", "cache", "--clear", "some/voice").returncode == 0
    assert list(other.parent.iterdir()) == [other]


def test_python_exports_and_loads_a_checkpoint(checkpoints, tmp_path, monkeypatch):
    with talkport.load(checkpoints("qwen3-tts-wide")) as tts:
        assert len(tts.speak("Hi.", max_frames=2).codes) == 2
    monkeypatch.setattr("talkport.exporter.export.export", lambda *given, **_: calls.append(given))
    calls = []
    assert talkport.export("demo", tmp_path / "b", target="cuda", context=128) == tmp_path / "b"
    assert (calls[0][2].precision, calls[0][2].limits.context) == ("bf16", 128)
    for wrong in {"target": "gpu"}, {"precision": "fp8"}, {"max_batch": 0}:
        with pytest.raises(talkport.InputError):
            talkport.export("demo", tmp_path / "b", **wrong)


@pytest.mark.parametrize("name", ["missing", "bundles/missing"])
def test_a_missing_bundle_is_a_bundle_error(name):
    program = f"import talkport\ntry: talkport.load({name!r})\nexcept talkport.BundleError: exit(7)"
    assert run("python", "-c", program).returncode == 7


def test_the_systems_errors_arrive_as_talkports_own(tmp_path):
    too_long, out = "x" * 300, tmp_path / "bundle"
    for kind, call in [
        (BundleError, lambda: talkport.load(too_long)),
        (CheckpointError, lambda: talkport.export(too_long, out)),
        (CheckpointError, lambda: talkport.export("demo", out, lora=too_long)),
        (CheckpointError, lambda: talkport.export("demo", out, codec=too_long)),
        (InputError, lambda: talkport.export("demo", tmp_path / too_long)),
    ]:
        with pytest.raises(kind, match="File name too long"):
            call()


def test_a_log_gets_the_share_and_the_time_left(monkeypatch, capsys):
    now = [0.0]
    monkeypatch.setattr(console.time, "monotonic", lambda: now[0])
    monkeypatch.setattr(sys.stderr, "isatty", lambda: False)
    with console.progress_bars() as progress:
        advance = progress("Speaking")
        advance(0.5)  # kept from an earlier run, so it says nothing of the pace
        for now[0] in range(10, 70, 10):
            advance(0.01)
    assert capsys.readouterr().err == "Speaking: 53%, 0:07:50 left.\nSpeaking: 56%, 0:07:20 left.\n"
