"""CUDA libraries that compute nothing and log what they are asked for.

The real onnxruntime-gpu runs over them, so where it puts each node, which stream it uses and what
it captures are real. Times and values are not. `make cuda-stubs` builds them.
"""

import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

BUILD = Path(__file__).parents[4] / "build"
LIBRARIES, PACKAGES = BUILD / "cuda-stubs", BUILD / "onnxruntime-gpu"


class Event(NamedTuple):
    kind: str  # kernel, upload, download, copy, memset, graph, wait, begin, end or stream
    stream: int
    captured: bool
    detail: str  # a kernel's name, or a copy's bytes


def environment(log):
    return os.environ | {
        "LD_LIBRARY_PATH": str(LIBRARIES),
        "PYTHONPATH": str(PACKAGES),
        "CUDA_STUB_LOG": str(log),
    }


def drive(bundle, batches, log):
    """What the Python runtime does with `bundle`; see drive.py."""
    command = sys.executable, "-m", "tests.engines.gpu.stubs.drive", bundle, *map(str, batches)
    subprocess.run(command, cwd=BUILD.parent, env=environment(log), check=True)
    return read_log(log)


def read_log(path):
    lines = (line.split(" ", 3) for line in path.read_text().splitlines())
    return [Event(kind, int(stream), flag == "1", name) for kind, stream, flag, name in lines]


def check_log(events, manifest, streams=2):
    """Of a program that ends on four steps, and then four chunks of audio."""
    ours = [event.stream for event in events if event.kind == "stream"][:streams]
    work = [event for event in events if event.kind in ("kernel", "copy", "memset", "graph")]
    assert {event.stream for event in work} == set(ours)
    # A node on the CPU would need a copy to or from the host, and a wait.
    captured = {event.kind for event in events if event.captured}
    assert "kernel" in captured
    assert captured <= {"begin", "kernel", "copy", "memset"}

    ends = [i for i, event in enumerate(events, 1) if event.kind == "download"]
    step, chunk = (events[ends[i - 1] + 1 : ends[i] + 1] for i in (-5, -1))
    for call, graphs in (step, manifest.frame_graphs), (chunk, ["codec"]):
        launches = ["graph"] * sum(manifest.graphs[name].repeats for name in graphs)
        kinds = [event.kind for event in call if event.kind != "copy"]
        assert kinds == ["upload", *launches, "download", "wait"]
        assert len({event.stream for event in call}) == 1
