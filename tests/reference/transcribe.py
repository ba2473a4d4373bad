"""The word errors of audio files, for tests in an environment that lacks the `eval` extra."""

import json
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]
RECOGNIZER = "openai/whisper-base"


def word_error_rate(texts):
    """`texts` gives each file's English text, by its path. One call takes some 10 s to start."""
    given = json.dumps({str(Path(path).resolve()): text for path, text in texts.items()})
    line = ROOT / ".venv-others/bin/python", "-m", "tests.reference.transcribe"
    *heard, rate = subprocess.check_output(line, input=given, text=True, cwd=ROOT).splitlines()
    print(*heard, sep="\n")
    return float(rate)


def errors_in(recognizer, clips):
    """The share of words that are missed in `clips`, which are (text, samples, sample rate)."""
    from talkport.evaluation.scoring import compare

    errors = words = 0
    for text, audio, rate in clips:
        comparison = compare(text, heard := recognizer.transcribe(audio, rate, "en"), "en")
        errors, words = errors + comparison.word_errors, words + len(comparison.said)
        if comparison.word_errors:
            print(f"{text} | {heard}")
    return errors / words


if __name__ == "__main__":
    import soundfile

    from talkport.evaluation.judges import Recognizer

    texts = json.load(sys.stdin)
    clips = ((text, *soundfile.read(path, dtype="float32")) for path, text in texts.items())
    print(errors_in(Recognizer(RECOGNIZER), clips))
