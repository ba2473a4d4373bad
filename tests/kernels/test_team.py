"""The kernels' own threads come and go with the thread that calls them."""

import subprocess
import sys
from pathlib import Path

import talkport
from tests.support import wait_until

FORKING = """
import os, sys
from pathlib import Path
from talkport.engines.bundle import open_bundle
from talkport.engines.targets import open_engine
from talkport.runtime.generation.codec import CodecRunner
import numpy as np

def threads_started():
    bundle = open_bundle(Path(sys.argv[1]))
    codec = CodecRunner(engine := open_engine(bundle, 3), bundle.manifest)
    codec.reset(0)
    before = set(os.listdir("/proc/self/task"))
    codec.start({0: np.zeros((8, bundle.manifest.audio.codebooks), np.int32)}).audio()
    print(len(set(os.listdir("/proc/self/task")) - before), flush=True)
    engine.close()

threads_started()
if os.fork():
    os.wait()
else:
    threads_started()
"""


def threads():
    return {path.name for path in Path("/proc/self/task").iterdir()}


def test_closing_a_model_ends_them():
    before = threads()
    with talkport.load("demo", threads=3) as tts:
        loaded = threads()
        tts.speak("Hello.")
        assert len(threads() - loaded) == 2
    wait_until(lambda: threads() <= before)


def test_they_end_after_a_rest_and_come_back():
    with talkport.load("demo", threads=3) as tts:
        loaded, first = threads(), tts.speak("Hello.", seed=1)
        wait_until(lambda: threads() <= loaded)
        assert tts.speak("Hello.", seed=1).pcm == first.pcm
        assert len(threads() - loaded) == 2


def test_a_forked_child_starts_its_own(bundles):
    line = sys.executable, "-c", FORKING, bundles("demo", "int8")
    assert subprocess.check_output(line, text=True, timeout=60).split() == ["2", "2"]
