"""Where a player would be that plays audio as soon as it comes."""

import math
import time


class PlaybackClock:
    """Times the first audio and counts underruns, from when it is made.

    Audio is played `speed` times as fast as it is delivered. Every figure is in
    seconds of playing.
    """

    def __init__(self, speed: float = 1) -> None:
        self._start, self._speed = time.perf_counter(), speed
        self.first_audio: float | None = None
        self.delivered = 0.0
        self.underruns = 0
        self.dry_at = -math.inf  # by `time.perf_counter`
        # The least wait before playing that would have left no gap so far.
        self.gapless_start = 0.0

    @property
    def started(self) -> bool:
        return self.first_audio is not None

    @property
    def buffered(self) -> float:
        """How long it would play on if nothing more came."""
        return max(0.0, self.dry_at - time.perf_counter())

    def deliver(self, seconds: float) -> None:
        if not seconds:
            return
        now, seconds = time.perf_counter(), seconds / self._speed
        if self.first_audio is None:
            self.first_audio = now - self._start
        elif now > self.dry_at:
            self.underruns += 1
        self.gapless_start = max(self.gapless_start, now - self._start - self.delivered)
        self.dry_at = max(self.dry_at, now) + seconds
        self.delivered += seconds
