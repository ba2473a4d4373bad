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
