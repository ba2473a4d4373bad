"""Where a player would be that plays audio as soon as it comes."""

import math
import time


class PlaybackClock:
    """Times the first audio and counts underruns, from when it is made."""

    def __init__(self) -> None:
        self._start = time.perf_counter()
        self.first_audio: float | None = None  # in seconds
        self.underruns = 0
        self.dry_at = -math.inf  # by `time.perf_counter`

    @property
    def started(self) -> bool:
        return self.first_audio is not None

    def deliver(self, seconds: float) -> None:
        if not seconds:
            return
        now = time.perf_counter()
        if self.first_audio is None:
            self.first_audio = now - self._start
        elif now > self.dry_at:
            self.underruns += 1
        self.dry_at = max(self.dry_at, now) + seconds
