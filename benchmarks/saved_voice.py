"""Time the first audio of a cloning bundle: from a clip, and from saved voices."""

import argparse
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

import talkport
from talkport.runtime.checks.sample_text import TEXT

RATE = 24000
TRANSCRIPT = "The morning train left the station early. "  # about 3 s of speech


def first_audio(tts: talkport.Synthesizer, **options: Any) -> float:
    start = time.perf_counter()
    with tts.stream(TEXT, sampling=talkport.Sampling(seed=0), **options) as stream:
        next(stream)
        return time.perf_counter() - start


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="of Qwen3-TTS Base")
    noise = np.random.default_rng(0)
    with talkport.load(parser.parse_args().bundle) as tts, tempfile.TemporaryDirectory() as folder:
        for seconds, text in (3, None), (3, TRANSCRIPT), (9, TRANSCRIPT * 3):
            clips = [(noise.normal(0, 0.1, seconds * RATE), RATE) for _ in range(4)]
            tts.clone(clips.pop(), text).save(path := Path(folder, "a.voice"))
            fresh = statistics.median(first_audio(tts, ref_audio=c, ref_text=text) for c in clips)
            saved = statistics.median(first_audio(tts, voice=path) for _ in clips)
            print(
                f"{seconds} s, {'with' if text else 'no'} transcript: {fresh:.2f} s from the clip, "
                f"{saved:.2f} s from a file of {path.stat().st_size / 1e6:.2f} MB"
            )


if __name__ == "__main__":
    main()
