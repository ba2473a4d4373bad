"""The splitter gives the segments of Python's, and the audio between them is shaped alike."""

import random
import warnings

import numpy as np
import pytest

from talkport import FLUSH
from talkport.runtime.audio.pauses import Pauses
from talkport.runtime.text.inbox import End, Inbox
from talkport.runtime.text.segments import Segmenter
from talkport.runtime.text.splitter import Splitter
from talkport.runtime.text.tags import Tags
from tests.cpp.probe import OK, SANITIZED, probe
from tests.runtime.text import test_markdown, test_markup, test_segments

pytestmark = pytest.mark.cpp

TAGS = ["*cough*", "(clears throat)", "[laugh]", "<strong>"]
MODES = {}, {"streamed": True}, {"by_sentence": True}


def in_python(fragments, language, longest, streamed=False, by_sentence=False, plain=False):
    segmenter = Segmenter(
        language, lambda text: len(text) / longest, streamed=streamed, by_sentence=by_sentence
    )
    inbox, live = Inbox(60), len(fragments) > 1
    for item in *fragments, End.FINISHED:
        inbox.put(FLUSH if item is None else item)
    with warnings.catch_warnings(action="ignore"):
        tags = Tags(dict.fromkeys(TAGS, (1,)))
        splitter = Splitter(inbox if live else fragments[0], segmenter, tags, markdown=not plain)
        parts = list(iter(lambda: splitter.next(eager=live and streamed), None))
    idle = min(segmenter.idle_timeout("".join(filter(None, fragments))[-100:]), 99)
    return joined([part.text, part.pause] for part in parts), idle


def joined(parts):
    segments, text = [], ""
    for part, pause in parts:
        text += part
        if pause is not None:
            segments.append((text, pause))
            text = ""
    return segments


def compare(jobs):
    jobs = [{"language": "auto", "longest": 400} | job for job in jobs]
    for job, answer in zip(jobs, probe("split", jobs, SANITIZED, tags=TAGS), strict=True):
        assert answer["status"] == OK, answer["message"]
        assert (joined(answer["parts"]), answer["idle"]) == in_python(**job), job


def whole_and_live(text, **options):
    return [{"fragments": fragments} | options for fragments in ([text], ["", *text])]


@pytest.mark.parametrize("language", test_segments.SENTENCES)
def test_every_language_is_cut_at_its_sentences(language):
    sentences = test_segments.SENTENCES[language]
    text = ("" if language in ("chinese", "japanese") else " ").join(sentences)
    jobs = whole_and_live(text, language=language, longest=60, by_sentence=True, tags=[])
    for answer in probe("split", jobs, SANITIZED):
        assert [said for said, _ in answer["parts"]] == sentences


def test_an_abbreviation_inside_brackets_or_quotes_ends_no_sentence():
    texts = (
        "See it (p. 57) now.",
        "Ask (J. Smith) now.",
        "He said 'Mr. Smith' then.",
        "So (c. 1845).",
    )
    jobs = [{"fragments": [text]} for text in texts]
    answers = probe("split", jobs, SANITIZED, language="en", longest=99, by_sentence=True, tags=[])
    assert [answer["parts"] for answer in answers] == [[[text, 0.7]] for text in texts]


def test_a_chatbots_text():
    texts = [typed for typed, _ in test_markup.SPOKEN] + test_markup.AS_TYPED
    texts += [test_markdown.REPLY, "*cough* So (clears throat), <strong>*no*", "<think>They want"]
    compare(job for text in texts for job in whole_and_live(text))
    compare({"fragments": [text], "plain": True} for text in texts)


def test_a_flush_and_the_wait_that_stands_for_one():
    flushed = [["One. Two", None, " three.", None, None, "Fo", None, "ur"]]
    waits = [["", end] for end in ("So.", "So. ", "Dr.", "It is 5.", "Thus:", "So", "好。", "etc.")]
    compare({"fragments": each} | mode for each in flushed + waits for mode in MODES)


@pytest.mark.parametrize("script", test_segments.SCRIPTS)
def test_random_paragraphs(script):
    """Segments are long enough that no run without a boundary must be cut."""
    choose, (joint, units) = random.Random(0), test_segments.SCRIPTS[script]
    units, jobs = [*units.split("|"), "\n\n", "\n"], []
    for _ in range(60 if script == "latin" else 12):
        text = joint.join(choose.choices(units[:-2]) + choose.choices(units, k=50))
        fragments = test_segments.fragmented(text, choose.choice([1, 3, 7, 9999]))
        jobs.append({"fragments": fragments, "longest": choose.randint(80, 120)})
    compare(job | choose.choice(MODES) for job in jobs)


def test_random_markup():
    choose, pieces = random.Random(0), test_markup.PIECES + test_markdown.PIECES + TAGS
    texts = ("".join(choose.choices(pieces, k=25)) + "." for _ in range(300))
    compare({"fragments": test_segments.fragmented(t, choose.choice([2, 999]))} for t in texts)


def test_runs_with_no_boundary():
    texts = (
        "z" * 99,
        "see.example.com/some/page",
        "e\u0301" * 20,
        "数字是一万二千三百四十五了",
        "1" * 4500,
    )
    compare(job for text in texts for job in whole_and_live(text[:99], longest=11))
    compare([{"fragments": [texts[-1]], "longest": 3000}])


def shaped(tmp_path, segments, jobs, **common):
    files = [tmp_path / str(i) for i in range(len(segments))]
    for file, audio in zip(files, segments, strict=True):
        np.asarray(audio, np.float32).tofile(file)
    return [each["audio"] for each in probe("shape", jobs, SANITIZED, segments=files, **common)]


@pytest.mark.parametrize("chunk", [80, 9999])
def test_silence_is_trimmed_as_in_python(tmp_path, chunk):
    lengths = [(400, 50, 900), (0, 9, 0), (1700, 9, 1700), (30, 0, 0), (0, 0, 0), (99, 5, 600)]
    segments = [np.repeat([1e-3, 0.5, 2e-3], each).astype(np.float32) for each in lengths]
    pauses, expected = Pauses(1000), []
    for audio in segments:
        pauses.open_segment(0.35 if expected else 0)
        pieces = np.split(audio, range(chunk, len(audio), chunk))
        expected += [pauses.take(p, last=p is pieces[-1], next_pause=0.35) for p in pieces]
    (audio,) = shaped(tmp_path, segments, [{"chunk": chunk}], rate=1000, pause=0.35)
    np.testing.assert_array_equal(audio, np.concatenate([*expected, pauses.finish(0)]))


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
def test_speed_keeps_the_pitch_and_the_loudness_whatever_the_chunks(tmp_path, speed):
    rate, pitch = 8000, 110
    tone = 0.5 * np.sin(2 * np.pi * pitch / rate * np.arange(rate))
    jobs = [{"chunk": size} for size in (77, 99999)]
    audio, in_one = shaped(tmp_path, [tone], jobs, rate=rate, speed=speed)
    np.testing.assert_array_equal(audio, in_one)
    assert len(audio) == round(rate / speed)
    power = np.abs(np.fft.rfft(audio * np.hanning(len(audio)))) ** 2
    near = np.abs(np.fft.rfftfreq(len(audio), 1 / rate) - pitch) < 3 * speed + 2
    assert power[near].sum() > 0.99 * power.sum()
    assert audio.std() == pytest.approx(tone.std(), rel=0.05)
