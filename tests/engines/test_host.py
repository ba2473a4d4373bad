"""What ONNX Runtime may do on its host: the cores that it takes, and no telemetry."""

import os
import subprocess
import sys

import pytest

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
def test_the_quota_is_the_containers(name, tmp_path):
    files, cores = QUOTAS[name]
    assert cpu_quota(make_host(tmp_path, files)) == cores


@pytest.mark.parametrize(
    ("allowed", "quota", "threads"),
    [(16, "max", 8), (16, 32, 8), (16, 3, 3), (2, 3, 2), (4, "max", 4), (16, 12, 8)],
)
def test_threads_on_8_cores_of_2_threads_each(allowed, quota, threads, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    files = version_2(f"{quota} 1")
    for cpu in range(16):
        name = f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
        files[name] = f"{cpu % 8},{cpu % 8 + 8}\n"
    assert default_threads(make_host(tmp_path, files)) == threads


@pytest.mark.parametrize(("allowed", "threads"), [(16, 0), (3, 3)])
def test_threads_where_the_cores_are_not_described(allowed, threads, tmp_path, monkeypatch):
    monkeypatch.setattr(os, "cpu_count", lambda: 16)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(allowed)), raising=False)
    assert default_threads(tmp_path) == threads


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
