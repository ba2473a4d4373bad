"""What turns a model's scores into words' times, and those into subtitles. No model runs."""

import itertools
import re
import sys

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import talkport
from talkport import Word
from talkport.cli.books.subtitles import Cue, write_subtitles
from talkport.evaluation.aligner import as_written
from talkport.evaluation.ctc import force_align
from talkport.evaluation.words import as_read, find_words, without_tags
from tests.serving.http_server import serving
from tests.support.books import read_cues


def timed(text):
    """Word n lasts from n to n + 0.5."""
    return [Word(word[0], n, n + 0.5) for n, word in enumerate(find_words(text))]


@given(
    st.lists(st.integers(1, 2), max_size=4), st.integers(1, 6), st.booleans(), st.integers(0, 999)
)
def test_the_path_is_the_best_of_all_that_spell_the_text(tokens, frames, cut, seed):
    scores = np.random.default_rng(seed).normal(size=(frames, 3))

    def spelled(labels):
        return [label for label, _ in itertools.groupby(labels) if label]

    every = list(itertools.product(range(3), repeat=frames))
    whole = [labels for labels in every if spelled(labels) == tokens]
    starts = [labels for labels in every if (s := spelled(labels)) == tokens[: len(s)]]
    best = max(starts if cut else whole or starts, key=lambda x: scores[range(frames), x].sum())
    path = force_align(scores, tokens, 0, cut=cut)
    assert tuple(tokens[place] if place >= 0 else 0 for place in path) == best
    assert np.unique(path[path >= 0]).tolist() == list(range(len(spelled(best))))


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ('"Well-known," he said \u2014 (twice)...', '"Well-known," he said (twice)...'),
        ("[laugh] So <|speaker:1|>it is [pause 1s] $5 & up", "So it is $5 & up"),
        ("他说：「你好，Bob。」", "他 说： 「你 好， Bob。」"),
        ("コーヒーを2杯", "コ ー ヒ ー を 2 杯"),
        ("안녕하세요 여러분", "안녕하세요 여러분"),
    ],
)
def test_what_a_word_is(text, words):
    assert [word[0] for word in find_words(text)] == words.split()


@pytest.mark.parametrize(
    ("written", "spoken", "expected"),
    [
        ("Hi, Nguyen!", "hi win", [("Hi,", 0, 0.5), ("Nguyen!", 1, 1.5)]),
        ("$5 or 6", "five dollars or six", [("$5", 0, 1.5), ("or", 2, 2.5), ("6", 3, 3.5)]),
        (
            "To New York now",
            "To Gotham now",
            [("To", 0, 0.5), ("New York", 1, 1.5), ("now", 2, 2.5)],
        ),
        ("New [sigh] York", "Gotham", [("New York", 0, 0.5)]),
        ("$5 million", "five million dollars", [("$5", 0, 0.5), ("million", 1, 2.5)]),
        ("Go (not this) on", "Go on", [("Go", 0, 0.5), ("on", 1, 1.5)]),
        ("有25个", "有二十五个", [("有", 0, 0.5), ("25", 1, 3.5), ("个", 4, 4.5)]),
    ],
)
def test_written_words_take_the_times_of_what_was_said_for_them(written, spoken, expected):
    assert as_written(timed(spoken), written) == [Word(*word) for word in expected]


@pytest.mark.parametrize(
    "text",
    [
        "<think>Greet them first.</think>Hello world.",
        '<speak>Hello <break time="1s"/> <emphasis level="strong">world</emphasis>.</speak>',
        'Hello <a href="test">world</a>. ~~Thank you~~',
    ],
)
def test_the_written_words_are_those_that_are_spoken(text):
    with talkport.load("demo") as tts:
        spoken = tts.speak(text, seed=1).text
    assert timed(as_read(text, plain=False)) == timed(spoken) == timed("Hello world.")


def test_a_cut_speech_does_not_take_in_the_rest_of_its_text():
    words = as_written(timed("It is five dollars"), "It is $5 for each of them.", cut=True)
    assert words == [Word("It", 0, 0.5), Word("is", 1, 1.5), Word("$5", 2, 3.5)]


TEXTS = st.text("ab 5$<>&[]好。\n", max_size=90)


@given(TEXTS, TEXTS, st.booleans())
def test_words_come_from_the_text_in_its_order(written, spoken, cut):
    words = as_written(timed(spoken), written, cut=cut)
    pattern = ".*".join(re.escape(word.text) for word in words)
    assert re.search(pattern, " ".join(without_tags(written).split()))
    assert all(a.end <= b.start for a, b in itertools.pairwise(words))
    assert as_written(timed(written), written) == timed(written)


@given(TEXTS)
def test_webvtt_gains_only_rising_times(tmp_path_factory, text):
    path, words = tmp_path_factory.getbasetemp() / "a.vtt", tuple(timed(text))
    write_subtitles(path, [(1, Cue(text, 0, 100))])
    without = path.read_text()
    write_subtitles(path, [(1, Cue(text, 0, 100, words=words))])
    stamp = r"<00:(\d\d):(\d\d)\.000>"
    assert re.sub(stamp, "", path.read_text()) == without
    seconds = [60 * int(m) + int(s) for m, s in re.findall(stamp, path.read_text())]
    assert seconds == list(range(1, len(words)))


def test_a_time_never_falls_inside_a_tag(tmp_path):
    text = "Ha [laugh] a laugh"
    write_subtitles(tmp_path / "a.vtt", [(1, Cue(text, 0, 9, words=tuple(timed(text))))])
    assert read_cues(tmp_path / "a.vtt") == [
        (0, 9, "Ha [laugh] <00:00:01.000>a <00:00:02.000>laugh")
    ]


def test_subtitles_of_both_kinds(tmp_path):
    cues = [
        (4, Cue("Ann & <Bob now", 10, 14, words=tuple(timed("Ann & <Bob now")))),
        (5, Cue("...", 15, 16)),
    ]
    for name in "a.vtt", "a.srt":
        write_subtitles(tmp_path / name, cues)
    assert read_cues(tmp_path / "a.vtt")[0] == (
        10,
        14,
        "Ann <00:00:11.000>&amp; <00:00:12.000>&lt;Bob <00:00:13.000>now",
    )
    assert read_cues(tmp_path / "a.srt") == [
        (10, 10.5, "Ann"),
        (11, 11.5, "&"),
        (12, 12.5, "<\u2060Bob"),
        (13, 13.5, "now"),
        (15, 16, "..."),
    ]
    assert re.findall(r"^\d+$", (tmp_path / "a.srt").read_text(), re.M) == list("45678")


def test_what_is_missing_is_named(monkeypatch, tmp_path):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(talkport.TalkportError, match=r"needs transformers.* \[eval\] extra"):
        talkport.Aligner()
    with talkport.load("demo") as tts, pytest.raises(talkport.InputError, match="aligner is True"):
        tts.speak("Hello.", aligner=True)
    with serving("demo", tmp_path) as server:
        reply = server.http.post("/v1/audio/speech", json={"input": "Hello.", "word_times": True})
    assert reply.status_code == 400
    assert "Start it with --word-times" in reply.json()["error"]["message"]
