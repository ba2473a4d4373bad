"""The demo voice, through the ordinary exporter and runtime, to a speech recogniser."""

import json
import re
import subprocess

import numpy as np
import pytest
import soxr

import talkport
from tests.support import ROOT, books, run

pytestmark = pytest.mark.trained

# It was trained on random runs of its words, never on sentences.
SENTENCES = """\
Hello world, this is a small speech model.
Good morning, thank you very much.
Please call me today.
We can speak now.
Yes, it works.
This is a very good model.
The speech model works fast.
Can you call me this morning?
Thank you, this is very good.
Please test the voice today.
This is the voice test.
Can we speak today?
It is a small world.
Hello, can you speak now?
The test is very fast.
Yes, you can call me now.
Please speak, this is a test.
We can test the model this morning.
It is a very small voice model.
Good morning, can we test it now?
Thank you, the call works.
This model is very fast.
Please call five, nine, seven, three.
Please call me, four, one, two, zero.
Today we test model six, model eight, model ten.
Is this a good morning?
You can speak very fast.
The voice is good today.
Yes, we thank you very much.
Hello, it is me, please call me now.""".splitlines()
NUMBERS = ["zero", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine"]
# Whisper pads every clip to 30 s, so several sentences take it no longer than one.
SENTENCES_PER_CLIP, PAUSE = 5, np.zeros(8000, np.float32)


def words(text):
    text = re.sub(r"\d", lambda digit: f" {NUMBERS[int(digit[0])]} ", text.replace("10", "ten"))
    return re.findall("[a-z']+", text.lower())


def edits(said, heard):
    """Levenshtein's distance."""
    row = list(range(len(heard) + 1))
    for i, word in enumerate(said, 1):
        above, row = row, [i]
        for j, other in enumerate(heard):
            row.append(min(above[j] + (word != other), above[j + 1] + 1, row[j] + 1))
    return row[-1]


def word_error_rate(folder, scratch, written=SENTENCES, **options):
    with talkport.load(folder) as tts:
        speeches = [
            tts.speak(s, sampling=talkport.Sampling(seed=i), **options)
            for i, s in enumerate(written)
        ]
    assert {speech.finish_reason for speech in speeches} == {"stop"}
    audio = [np.append(soxr.resample(s.audio, s.sample_rate, 16000), PAUSE) for s in speeches]
    groups = [slice(i, i + SENTENCES_PER_CLIP) for i in range(0, len(written), SENTENCES_PER_CLIP)]
    texts = [" ".join(SENTENCES[: len(written)][group]) for group in groups]
    return errors_in(texts, [np.concatenate(audio[group]) for group in groups], scratch)


def errors_in(sentences, clips, scratch):
    np.savez(scratch, *clips)
    line = ROOT / ".venv-others/bin/python", "-m", "tests.reference.transcribe", scratch
    heard = json.loads(subprocess.check_output(line, cwd=ROOT).splitlines()[-1])
    pairs = [(words(a), words(b)) for a, b in zip(sentences, heard, strict=True)]
    print(*(f"{' '.join(a)} | {' '.join(b)}" for a, b in pairs if a != b), sep="\n")
    return sum(edits(*pair) for pair in pairs) / sum(len(said) for said, _ in pairs)


def test_whisper_understands_it_at_int8_and_int6_as_at_fp32(bundles, tmp_path):
    int8, int6, fp32 = (
        word_error_rate(bundles("demo", p), tmp_path / f"{p}.npz") for p in ("int8", "int6", "fp32")
    )
    print(f"{len(SENTENCES)} sentences: {int8:.1%} at int8, {int6:.1%} at int6, {fp32:.1%} at fp32")
    for rate in int8, int6:
        assert rate <= 0.05
        assert abs(rate - fp32) <= 0.03


@pytest.mark.parametrize("speed", [0.75, 1.5])
def test_whisper_understands_it_at_other_speeds(bundles, tmp_path, speed):
    rate = word_error_rate(bundles("demo", "int8"), tmp_path / "a.npz", SENTENCES[:15], speed=speed)
    print(f"At speed {speed}: {rate:.1%}")
    assert rate <= 0.1


def test_whisper_hears_no_markup_in_a_chatbots_reply(bundles, tmp_path):
    # Read aloud, the words and digits of these links, tags and fences would be errors.
    forms = "## {}", "- **{}**", "> _{}_<br>", "[{}](test/1234/voice)", "```speech\n{}\n```"
    written = [list(form.format(s)) for form, s in zip(forms * 2, SENTENCES, strict=False)]
    rate = word_error_rate(bundles("demo", "int8"), tmp_path / "a.npz", written)
    print(f"As Markdown, a character at a time: {rate:.1%}")
    assert rate <= 0.05


def test_whisper_hears_each_subtitle_of_a_book_and_no_markup(tmp_path):
    files = "-f", books.write_epub(tmp_path / "a.epub"), "-o", "a.m4b", "--subtitles", "a.srt"
    assert run("tts-run", "-m", "demo", *files, "--seed", 1, cwd=tmp_path).returncode == 0
    audio = soxr.resample(*books.decoded(tmp_path / "a.m4b"), 16000)
    cues = books.read_cues(tmp_path / "a.srt")
    clips = [audio[max(int(16000 * (a - 0.1)), 0) : int(16000 * (b + 0.1))] for a, b, _ in cues]
    rate = errors_in(books.SENTENCES, clips, tmp_path / "a.npz")
    print(f"A book, cut at its subtitles' times: {rate:.1%}")
    assert rate <= 0.1
