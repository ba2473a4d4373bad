"""When a player would start, and when it would run dry."""

from unittest import mock

from talkport.runtime.audio.clock import PlaybackClock


def test_it_counts_the_times_that_it_ran_dry():
    with mock.patch("talkport.runtime.audio.clock.time") as time:
        time.perf_counter.side_effect = [10, 11, 12, 14.5, 15, 17]
        clock = PlaybackClock()
        for seconds in 0, 2, 1, 1, 1, 1:  # dry at 13, 14, then 15.5, 16.5, then 18
            clock.deliver(seconds)
    assert (clock.first_audio, clock.underruns, clock.dry_at) == (1, 2, 18)


def test_the_gapless_start_is_set_by_the_chunk_that_is_latest_for_its_place():
    with mock.patch("talkport.runtime.audio.clock.time") as time:
        time.perf_counter.side_effect = [10, 11, 15, 15.5]
        clock = PlaybackClock()
        for seconds in 2, 1, 1:  # at 1, 5 and 5.5, with 0, 2 and 3 before them
            clock.deliver(seconds)
    assert clock.gapless_start == 3


def test_faster_playing_uses_audio_up_sooner():
    with mock.patch("talkport.runtime.audio.clock.time") as time:
        time.perf_counter.side_effect = [10, 10, 11, 12, 12.5, 20]
        clock = PlaybackClock(speed=2)
        assert clock.buffered == 0
        clock.deliver(4)
        clock.deliver(2)  # dry at 14
        assert (clock.delivered, clock.buffered, clock.buffered) == (3, 1.5, 0)
