"""Changes the speed of speech and keeps its pitch, piece by piece, with FFmpeg's atempo filter."""

import numpy as np

from talkport.runtime.audio.filters import Filters
from talkport.types import Array

_BLOCK_SECONDS = 0.01  # a filter holds back about one of its input's frames
_FLUSH_SECONDS = 0.25  # of silence, which pushes the end of the speech out of the filters


class Tempo:
    """For one stretch of speech. Its length comes out as the original's over `speed`."""

    def __init__(self, speed: float, sample_rate: int) -> None:
        self._speed, self._rate = speed, sample_rate
        self._taken = self._given = 0  # samples
        # One filter goes down to a half, and above 2 it skips samples that it could blend.
        factors = [speed] if 0.5 <= speed <= 2 else [speed**0.5] * 2
        steps = [("atempo", str(factor)) for factor in factors]
        self._filters = Filters("Changing the speed", sample_rate, *steps)

    def take(self, audio: Array, *, last: bool) -> Array:
        self._taken += len(audio)
        if last:
            audio = np.pad(audio, (0, int(_FLUSH_SECONDS * self._rate * max(self._speed, 1))))
        size = max(int(_BLOCK_SECONDS * self._rate), 1)
        blocks = [audio[i : i + size] for i in range(0, len(audio), size)] + [None] * last
        frames = (frame for block in blocks for frame in self._filters.feed(block))
        result = np.concatenate([audio[:0], *(frame.to_ndarray()[0] for frame in frames)])
        if last:
            result = result[: max(round(self._taken / self._speed) - self._given, 0)]
        self._given += len(result)
        return result
