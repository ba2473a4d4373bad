"""`talkport triton`, run in this process to spare its start-up; voices for it; the example."""

import subprocess
import sys

import numpy as np

import talkport
from talkport.cli.triton import triton
from tests.support import ROOT


def write_repository(bundle, repository, *options):
    arguments = map(str, (bundle, "-o", repository, *options))
    triton.main(list(arguments), standalone_mode=False)
    return repository


def save_voice(bundle, path, seed=0):
    clip = np.random.default_rng(seed).uniform(-0.3, 0.3, 24000), 24000
    with talkport.load(bundle) as tts:
        tts.clone(clip, "Some noise.").save(path)
    return path


def run_example(server, *arguments, **options):
    line = [sys.executable, ROOT / "examples" / "triton_client.py", "--url", server.grpc]
    return subprocess.run(
        [*line, *arguments], capture_output=True, text=True, timeout=120, **options
    )
