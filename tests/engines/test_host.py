"""What ONNX Runtime may do on its host: the cores that it takes, and no telemetry."""

import os
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from talkport.engines.cores import cpu_quota, default_threads
from tests.engines.hosts import QUOTAS, make_host, version_2

# Stops short of ONNX Runtime, which reads the variable as it is imported.
WATCH_IMPORT = """
import os, sys

def stop(event, arguments):
    if event == "import" and arguments[0].startswith("onnxruntime"):
        os.write(1, os.environ.get("ORT_DISABLE_TELEMETRY", "unset").encode())
        os._exit(0)

sys.addaudithook(stop)
from talkport.cli.main import talkport
talkport()
"""


@pytest.mark.parametrize("name", QUOTAS)
def test_the_quota_is_the_least_of_the_enclosing_groups(name, tmp_path):
    files, cores = QUOTAS[name]
    assert cpu_quota(make_host(tmp_path, files)) == cores


@settings(max_examples=50)
@given(st.lists(st.none() | st.integers(1, 10**7), min_size=1, max_size=5))
def test_a_limit_at_any_depth_counts(quotas):
    limits = {"./" + "g/" * depth: f"{q or 'max'} 100000" for depth, q in enumerate(quotas)}
    with tempfile.TemporaryDirectory() as root:
        host = make_host(Path(root), version_2("/" + "g/" * (len(quotas) - 1), limits))
        assert cpu_quota(host) == min((-(-q // 100000) for q in quotas if q), default=None)


@pytest.mark.parametrize(
    ("allowed", "quota", "threads"),
    [(16, "max", 0), (16, 32, 0), (16, 3, 3), (2, 3, 2), (4, "max", 4), (16, 12, 8)],
)
def test_threads_on_8_cores_of_2_threads_each(allowed, quota, threads, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    files = version_2("/", {".": f"{quota} 1"})
    for cpu in range(16):
        name = f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        files[name] = f"{cpu % 8},{cpu % 8 + 8}\n"
    assert default_threads(make_host(tmp_path, files)) == threads


@pytest.mark.parametrize(
    ("command", "chosen", "seen"),
    [("bench", None, "1"), ("bench", "0", "0"), ("verify", None, "1")],
)
def test_telemetry_is_off_unless_the_user_chose(
    bundle, checkpoints, monkeypatch, command, chosen, seen
):
    monkeypatch.delenv("ORT_DISABLE_TELEMETRY")
    if chosen:
        monkeypatch.setenv("ORT_DISABLE_TELEMETRY", chosen)
    options = ["--checkpoint", checkpoints("qwen3-tts-wide")] if command == "verify" else []
    line = sys.executable, "-c", WATCH_IMPORT, command, bundle, *options
    assert subprocess.check_output(line, text=True) == seen
