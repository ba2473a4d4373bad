"""The models that the tests judge with, each loaded once, and commands that run beside them."""

import functools
import json
import re
from pathlib import Path
from unittest import mock

import soundfile
from click.testing import CliRunner

import talkport
import talkport.evaluation.takes  # before any of the judges that it names is patched
from talkport.cli.main import talkport as main
from talkport.evaluation import judges
from tests.reference.transcribe import RECOGNIZER

# Debian's pocketsphinx-testdata: five clips each of a LibriVox reader and of a man naming cards.
RECORDINGS = Path("/usr/share/pocketsphinx/test/data")

recognizer = functools.partial(_loaded := functools.cache(judges.Recognizer), device="cpu")
aligner = functools.cache(talkport.Aligner)


def invoke(*arguments):
    """`talkport`, in this process, which has imported torch already."""
    with mock.patch("signal.signal"):
        return CliRunner().invoke(main, list(map(str, arguments)), catch_exceptions=False)


def evaluate(*arguments):
    """The result, and its JSON. The recogniser remembers the clips that it has heard."""
    with mock.patch.object(judges, "Recognizer", _loaded):
        result = invoke("eval", "--recognizer", RECOGNIZER, "--json", *arguments)
    assert result.stdout, result.stderr
    return result, json.loads(result.stdout)


def error_of(result):
    assert result.exit_code
    (line,) = result.stderr.splitlines()
    assert line.startswith("Error: ")
    return line


def recordings(speaker):
    """Each clip's path and text, for "librivox" or "cards"."""
    assert RECORDINGS.is_dir(), "Install Debian's package pocketsphinx-testdata."
    (listing,) = (RECORDINGS / speaker).glob("*transcription")
    found = re.findall(r"<s> (.*?) +</s> \((.*)\)", listing.read_text())
    return {RECORDINGS / speaker / f"{name}.wav": text for text, name in found}


def read(path):
    return soundfile.read(path, dtype="float32")
