"""Runs jobs in talkport-probe, which `make test-cpp` builds with and without sanitizers."""

import json
import os
import subprocess

import numpy as np

from tests.support import ROOT

BUILD, SANITIZED = ROOT / "build" / "cpp-tested", ROOT / "build" / "cpp-sanitized"
THREADS = ROOT / "build" / "cpp-threads"
AS_PYTHON = SANITIZED / "as-python"  # sanitized, but on the ONNX Runtime that Python has
OK, CANCELLED, INPUT_ERROR, BUNDLE_ERROR, ENGINE_ERROR, OUT_OF_MEMORY = range(6)
FINISHES = None, "stop", "max_frames", "budget", "context", "early_stop"

_ARRAYS = dict.fromkeys(("audio", "embeds", "words"), np.float32) | {"seconds": np.float64}
_ARRAYS |= dict.fromkeys(
    ("codes", "chunks", "tokens", "profiles", "order", "calls", "batches"), np.int32
)
_SANITIZERS = {
    "ASAN_OPTIONS": "detect_leaks=1:allocator_may_return_null=1",
    "LSAN_OPTIONS": f"print_suppressions=0:suppressions='{ROOT}/tests/cpp/known_leaks.txt'",
}


def execute(*line, text="", env=os.environ):
    """The output of a program that must end well and print no complaint, as sanitizers would."""
    result = subprocess.run(
        line,
        input=text,
        capture_output=True,
        text=True,
        env=_SANITIZERS | dict(env),
        timeout=600,
        check=False,
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stderr
    return result.stdout


def probe(command, jobs, build=BUILD, env=os.environ, **common):
    """An answer for each job. cpp/tests/probe.h lists the commands."""
    lines = (json.dumps({"do": command} | common | job, default=str) for job in jobs)
    output = execute(build / "tests" / "talkport-probe", text="\n".join(lines), env=env)
    answers = [json.loads(line, object_hook=_decoded) for line in output.splitlines()]
    assert len(answers) == len(jobs)
    return answers


def _decoded(answer):
    for name in answer.keys() & _ARRAYS.keys():
        answer[name] = np.frombuffer(bytes.fromhex(answer[name]), _ARRAYS[name])
    for name in answer.keys() & {"message", "warnings", "said"}:
        answer[name] = bytes.fromhex(answer[name]).decode()
    return answer


def check_refused(answer, status, words):
    message = answer.get("message", "")
    assert (answer["status"], words in message, "\n" in message) == (status, True, False), message
