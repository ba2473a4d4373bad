"""When playing starts, on simulated machines and by a clock that the test moves."""

import itertools

import pytest
from hypothesis import given
from hypothesis import strategies as st

from talkport.cli.head_start import HeadStart, likely_seconds
from tests.cli.paces import arrivals, duration, least_start


def starts(chunks, expected=None, *, speed=1, worked=None):
    """The times at which a player begins to sound. Each but the first ends a gap."""
    rule, begun, held, dry_at = HeadStart(0, speed, worked and 0), [], 0, 0
    expected = expected or speed * duration(chunks)
    for i, (now, seconds) in enumerate(chunks):
        rule.add(now, seconds, expected, worked and worked[i])
        if not held and now <= dry_at:
            dry_at += seconds
            continue
        held, last = held + seconds, i == len(chunks) - 1
        if last or rule.start_at <= chunks[i + 1][0]:
            begun.append(now if last else max(rule.start_at, now))
            held, dry_at = 0, begun[-1] + held
    return begun


def follow(chunks, expected, worked=None):
    """The rule, after each chunk."""
    rule = HeadStart(0, worked=worked and 0)
    for i, (now, seconds) in enumerate(chunks):
        rule.add(now, seconds, expected, worked and worked[i])
        yield rule


@given(
    pace=st.floats(0.02, 1.5) | st.floats(1.5, 8),
    whole_segments=st.integers(0, 1),
    frames=st.integers(1, 310),
    overhead=st.floats(0, 0.5),
    speed=st.sampled_from([1, 1, 0.5, 2]),
)
def test_a_steady_pace_has_no_gap_and_little_more_than_the_least_wait(
    pace, whole_segments, frames, overhead, speed
):
    made = arrivals(pace, [310] * whole_segments * (speed >= 1) + [frames], overhead=overhead)
    chunks = [(now, seconds / speed) for now, seconds in made]
    (start,), least = starts(chunks, speed=speed), least_start(chunks)
    assert least <= start + 1e-9
    # It may be over by a chunk, its reserve, the second added to the text and a share of the work.
    assert start <= least + 0.64 / speed + 0.5 + pace + 0.1 * chunks[-1][0] * (pace * speed > 0.8)


@pytest.mark.parametrize("pace", [0.8, 0.95, 1.1, 1.3])
def test_a_hiccup_of_half_a_second_leaves_no_gap(pace):
    assert len(starts(stalled(arrivals(pace, [60]), 7, 0.5)[0])) == 1


@pytest.mark.parametrize(("pace", "most"), [(0.02, 0), (0.1, 0), (0.25, 0.05), (0.5, 0.2)])
def test_a_fast_machine_starts_at_once_or_nearly_however_long_the_text(pace, most):
    chunks = arrivals(pace, [310] * 20, prefill=0)
    (start,) = starts(chunks)
    assert start - chunks[0][0] <= most


def test_a_chunk_that_comes_in_pieces_is_not_taken_for_speed():
    chunks = [(now + i / 1000, s / 3) for now, s in arrivals(2, [100]) for i in range(3)]
    assert len(starts(chunks)) == 1


def test_a_long_text_waits_only_for_the_segments_before_looking_ahead_pays():
    first = arrivals(1.1, [310])
    later = [(first[-1][0] + 14 * n, 24.8) for n in range(20)]
    (start,) = starts(first + later)
    assert start < 10  # 0.1 of two segments, with margins; of all the text it would be 52 s


def test_a_stream_that_does_not_look_ahead_after_all_has_one_gap():
    assert len(starts(arrivals(1.1, [310] * 10))) == 2


def test_a_long_text_on_a_slow_machine_is_heard_in_stretches_of_a_minute_in_hand():
    chunks = arrivals(4, [310] * 12)
    begun = starts(chunks)
    assert duration([chunk for chunk in chunks if chunk[0] <= begun[0]]) == pytest.approx(60, abs=1)
    assert len(begun) == 4  # of 298 s, and 20 s more come during each stretch


def test_a_machine_that_slows_down_leaves_one_gap():
    fast = arrivals(0.9, [310])
    assert len(starts(fast + arrivals(2, [310], start=fast[-1][0]))) == 2


def test_speech_that_outlasts_its_text_does_not_stutter():
    assert len(starts(arrivals(1.3, [200]), expected=1)) <= 4  # 16 s, in stretches of 5 s


def stalled(chunks, after, seconds):
    """The chunks with a writer's stall, and the time that the machine had worked at each."""
    late = [(now + seconds * (i >= after), size) for i, (now, size) in enumerate(chunks)]
    return late, [now for now, _ in chunks]


@pytest.mark.parametrize("after", [0, 1, 2, 10])
@pytest.mark.parametrize("stall", [1, 30])
def test_a_stall_of_the_writer_is_not_slowness(after, stall):
    chunks, worked = stalled(arrivals(0.9, [310]), after, stall)
    begun = starts(chunks, worked=worked)
    assert len(begun) <= 2
    assert begun[-1] <= chunks[after][0] + 2
    assert not any(rule.too_slow for rule in follow(chunks, 25, worked))


def test_what_a_stalled_writer_has_said_is_played_on_a_slow_machine():
    chunks, worked = stalled(arrivals(2, [36, 310]), 8, 100)
    assert starts(chunks, worked=worked)[0] < chunks[7][0] + 2 + 2 * 0.64 + 1e-9


def test_live_text_on_a_slow_machine_has_no_gap():
    chunks = arrivals(2, [310])
    assert len(starts(chunks, worked=[now for now, _ in chunks])) == 1


def test_a_slow_writer_is_heard_in_stretches_and_is_not_blamed_on_the_machine():
    chunks, worked = [(n / 6, 0.08) for n in range(1, 121)], [n / 100 for n in range(1, 121)]
    begun = starts(chunks, worked=worked)
    assert begun[0] < 2.5
    assert min(b - a for a, b in itertools.pairwise(begun[:-1])) > 2
    assert not any(rule.too_slow for rule in follow(chunks, 10, worked))


@pytest.mark.parametrize("pace", [1.3, 2, 8])
def test_a_slow_machine_is_known_early_with_its_pace_and_its_wait(pace):
    chunks = arrivals(pace, [310])
    rule = next(rule for rule in follow(chunks[:7], 24.8) if rule.too_slow)
    assert rule.pace == pytest.approx(pace)
    assert rule.wait == pytest.approx(least_start(chunks) - chunks[0][0], rel=0.3)


def test_a_long_prefill_and_dear_first_chunks_are_not_slowness():
    chunks = arrivals(0.85, [310], prefill=3, overhead=0.5)
    assert not any(rule.too_slow for rule in follow(chunks, 24.8))


def test_a_text_is_expected_to_take_a_little_longer_than_at_160_words_a_minute():
    sentence = "The birch canoe slid on the smooth planks. "
    for count in 1, 10_000:
        assert 1 < likely_seconds(sentence * count) / (count * 8 * 60 / 160) < 1.2
    assert likely_seconds("") == 0
