"""When live text is spoken without more of it, and when it is given up. The clock is a fake."""

import math

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talkport import FLUSH
from talkport.runtime.text.boundaries import SENTENCE
from talkport.runtime.text.inbox import End
from tests.support.splitting import LiveText

BLANKS = ["", None, " ", "\t", "\u200b"]


@pytest.mark.parametrize(
    ("text", "by_sentence", "seconds"),
    [
        ("It is over.", False, 0.3),
        ("It is over. ", False, 0.3),
        ("It is over.", True, 0.3),
        ("It is over. ", True, 0.05),
        ("好的。", False, 0.3),
        ("Done! 😀", False, 0.3),
        ('He said "go."', False, 0.3),
        ("It is 42.", False, 2),
        ("I said no. ", False, 2),
        ("Let me see:", False, 2),
    ],
)
def test_a_pause_ends_a_sentence_when_the_manual_says(text, by_sentence, seconds):
    live = LiveText(text, by_sentence=by_sentence)
    assert (live.at(0), live.inbox.seconds_left) == ([], seconds)
    assert live.at(0.99 * seconds) == []
    live.clock.now = seconds
    segment = live.splitter.next()
    assert (segment.text, segment.pause) == (text.strip(), SENTENCE)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize(
    ("before", "after"),
    [
        *((f"Please ask {t} ", "Lee now.") for t in ("Dr.", "Mr.", "Mrs.", "Prof.", "St.", "J.")),
        ("Please see No. ", "7 now."),
        ("Take one, e.g. ", "this one."),
        ("It is the U.S. ", "economy."),
        ("It will cost 3.", "50 now."),
        ("It is not over", " yet."),
    ],
)
def test_a_pause_ends_no_sentence_at_an_abbreviation_or_inside_a_number(streamed, before, after):
    live = LiveText(before, streamed=streamed, by_sentence=True)
    assert live.at(0) == live.at(1.9) == []
    live.put(after, End.FINISHED)
    assert live.at(1.9) == [before + after]


@pytest.mark.parametrize("blank", BLANKS)
def test_blank_fragments_hold_no_sentence(blank):
    live = LiveText("Hello world.")
    heard = [(live.put(blank), live.at(tick / 8))[1] for tick in range(4)]
    assert heard == [[], [], [], ["Hello world."]]


@given(st.lists(st.sampled_from([*BLANKS, "\n", FLUSH]), min_size=31, max_size=31))
def test_blank_fragments_and_flushes_put_off_no_timeout(blanks):
    live = LiveText("Hello world.", FLUSH)
    assert live.at(0) == ["Hello world."]
    for second, blank in enumerate(blanks):
        assert not live.splitter.timed_out
        live.put(blank)
        assert live.at(second) == []
    assert (live.splitter.timed_out, live.splitter.exhausted) == (True, True)


def test_words_put_off_the_timeout_and_all_of_them_are_spoken_at_it():
    live = LiveText("Hello")
    assert live.at(0) == []
    live.put(" wor")
    assert live.at(29) == live.at(58) == []
    assert (live.at(59), live.splitter.timed_out) == (["Hello wor"], True)


def test_time_in_which_no_text_is_wanted_does_not_count():
    live = LiveText("One.\n\nTwo.")
    assert (live.splitter.next().text, live.inbox.seconds_left) == ("One.", math.inf)
    assert (live.at(100), live.at(100.5)) == ([], ["Two."])


def test_speech_that_nobody_hears_yet_waits_out_a_pause():
    live = LiveText("One.", idle_flush=False)
    assert (live.at(0), live.at(29), live.inbox.seconds_left) == ([], [], 1)


def test_a_failure_comes_after_the_text_before_it_and_stays():
    live = LiveText("One.\n\nTwo", KeyError("lost"))
    assert live.splitter.next().text == "One."
    for _ in range(2):
        with pytest.raises(KeyError, match="lost"):
            live.splitter.next()
