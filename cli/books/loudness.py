"""Brings speech to a loudness, as ITU-R BS.1770 measures it, with FFmpeg's filters."""

import itertools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING

from talkport.runtime.audio.filters import Filters
from talkport.types import Array

if TYPE_CHECKING:
    from av import AudioFrame

Blocks = Callable[[], Iterable[Array]]  # the same audio, each time that it is called

_CEILING = 10 ** (-3.1 / 20)  # audiobook stores want peaks below -3 dB
_OVERSAMPLING = 8  # at 24 kHz, the rate at which the standard's annex 2 finds true peaks
_GATE = -70.0  # LUFS; what the standard gives for silence
_CLOSE_ENOUGH, _ROUNDS = 0.2, 4


def find_gain(blocks: Blocks, rate: int, target: float) -> tuple[float, float]:
    """In decibels, and the loudness that it gives. The limiter takes some of a gain away again."""
    gain, loudness = 0.0, measure(blocks(), rate)
    for _ in range(_ROUNDS):
        if loudness <= _GATE or abs(target - loudness) < _CLOSE_ENOUGH:
            break
        gain += target - loudness
        loudness = measure(amplified(blocks(), rate, gain), rate)
    return gain, loudness


def measure(blocks: Iterable[Array], rate: int) -> float:
    """Integrated loudness, in LUFS."""
    loudness = _GATE
    for frame in _filtered(blocks, rate, ("ebur128", "metadata=1")):
        loudness = float(frame.metadata.get("lavfi.r128.I", loudness))
    return loudness


def amplified(blocks: Iterable[Array], rate: int, gain: float) -> Iterator[Array]:
    """With its true peaks limited, which lie between the samples, and no sample added or moved."""
    up, down = (("aresample", f"{times * rate}:cutoff=1") for times in (_OVERSAMPLING, 1))
    limiter = "alimiter", f"limit={_CEILING}:level=0:latency=1"
    filters = ("volume", f"{gain}dB"), up, limiter, down, ("aformat", "flt")
    for frame in _filtered(blocks, rate, *filters):
        yield frame.to_ndarray()[0]


def _filtered(
    blocks: Iterable[Array], rate: int, *filters: tuple[str, str]
) -> Iterator["AudioFrame"]:
    graph = Filters("--loudness", rate, *filters)
    return itertools.chain.from_iterable(map(graph.feed, itertools.chain(blocks, [None])))
