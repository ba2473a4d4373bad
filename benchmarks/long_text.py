"""Time `tts-run` and measure its memory, on a text and on one ten times as long."""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from talkport.engines.bundle import open_bundle

TTS_RUN = Path(sys.executable).with_name("tts-run")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("bundle", type=Path, help="of the demo voice")
    parser.add_argument("--sentences", type=int, default=40)
    arguments = parser.parse_args()
    voice = open_bundle(arguments.bundle).manifest.voices.demo_voice
    if voice is None:
        sys.exit("This needs a bundle of the demo voice.")
    random.seed(0)
    sentences = (" ".join(random.choices(voice.words, k=8)) for _ in range(arguments.sentences))
    text = "".join(f"{sentence.capitalize()}. " for sentence in sentences)
    with tempfile.TemporaryDirectory() as folder:
        source, output = Path(folder, "text.txt"), Path(folder, "speech.wav")
        for copies in 1, 10:
            source.write_text(text * copies)
            start = time.perf_counter()
            process = subprocess.Popen(
                [TTS_RUN, "-f", source, "-m", arguments.bundle, "-o", output]
            )
            _, status, usage = os.wait4(process.pid, 0)
            seconds, speech = time.perf_counter() - start, output.stat().st_size / 48000
            print(
                f"{copies * arguments.sentences} sentences: {speech:.0f} s of speech in "
                f"{seconds:.1f} s and {usage.ru_maxrss / 1024:.0f} MiB (status {status})"
            )


if __name__ == "__main__":
    main()
