"""Errors and their intervals, against counts made by hand and against theory."""

import numpy as np
import pytest
from scipy import stats

from talkport.evaluation.intervals import Estimate, Ratio
from talkport.evaluation.scoring import compare


@pytest.mark.parametrize(
    ("text", "heard", "language", "errors", "words"),
    [
        ("The cat sat on the mat.", "the cat sat on the mat", None, 0, 6),
        ("The cat sat on the mat.", "A cat on the mat, then.", None, 3, 6),
        ("Hello there.", "", None, 2, 2),
        ("Go.", "go go go go", None, 3, 1),
        ("It\u2019s well-known.", "'It's well known'", None, 0, 3),
        ("We're here.", "were here", None, 1, 2),
        ("[laugh] Yes <|speaker:1|> no", "Yes, no.", None, 0, 2),
        ("Yes", "Yes [music]", None, 1, 1),
        ("It costs twenty-five dollars.", "It costs $25.", "en", 0, 5),
        ("It costs $25.", "It costs $26.", "en", 1, 5),
        ("Call five nine seven, room twelve.", "Call 5-9-7, room 12.", "en", 0, 6),
        ("Call five nine seven.", "Call 587.", "en", 1, 4),
        ("Es sind zwölf Straßen.", "es sind 12 STRASSEN", "german", 0, 4),
        ("Всё ещё 5.", "все еще 5", "ru", 0, 3),
        ("今天天气很好，OK？", "今天天氣很號 ok", "zh", 1, 7),
        ("我有二十五个", "我有25個", None, 0, 6),
        ("ＡＢＣ ｶﾀｶﾅ", "abc カタカナ", "ja", 0, 5),
    ],
)
def test_word_errors(text, heard, language, errors, words):
    comparison = compare(text, heard, language)
    assert (comparison.word_errors, len(comparison.said)) == (errors, words)


def test_character_errors_take_no_note_of_spaces():
    comparison = compare("A kitten, now", "asitting now")
    assert (comparison.character_errors, comparison.characters) == (3, 10)


def test_means_and_their_differences_have_students_intervals():
    a, b = np.random.default_rng(0).normal(size=(2, 9))
    first, second = Ratio(3 * a, np.full(9, 3)), Ratio(3 * b, np.full(9, 3))
    for ours, test in [
        (first.estimate(), stats.ttest_1samp(a, 0)),
        (first.minus(second), stats.ttest_rel(a, b)),
    ]:
        assert (ours.low, ours.high) == pytest.approx(tuple(test.confidence_interval()))


def test_no_events_leave_room_for_some():
    # Poisson's exact bound is the mean at which none has a chance of 2.5%.
    assert Ratio(np.zeros(10), np.full(10, 20)).estimate_rate() == Estimate(
        0, 0, pytest.approx(-np.log(0.025) / 200)
    )


def test_one_sentence_gives_no_interval():
    one = Ratio(np.array([1.0, 0]), np.array([4.0, 0]))
    assert one.estimate() == Ratio(np.ones(1), np.full(1, 4)).estimate_rate() == Estimate(0.25)
    assert not one.minus(Ratio(np.zeros(2), one.denominators)).excludes_zero


@pytest.mark.parametrize("rate", [0.005, 0.05])
def test_noise_is_not_taken_for_a_difference(rate):
    """30 sentences of unequal lengths and difficulties, three seeds each."""
    random, runs = np.random.default_rng(0), 600
    covered = alarms = found = 0
    for _ in range(runs):
        words = 3 * random.integers(3, 30, 30)
        expected = words * rate * random.exponential(size=30)
        first, same, worse = (
            Ratio(random.poisson(expected + more * words), words) for more in (0, 0, 0.05)
        )
        estimate = first.estimate_rate()
        covered += estimate.low <= rate <= estimate.high
        alarms += same.minus(first).excludes_zero
        found += worse.minus(first).excludes_zero
    print(f"Covered {covered / runs:.1%}, false alarms {alarms / runs:.1%}")
    # Each bound is two standard errors of 600 runs from the 95% that is promised.
    assert covered / runs >= 0.93
    assert alarms / runs <= 0.07
    assert found / runs >= 0.93
