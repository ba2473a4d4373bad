"""What listeners heard at each level of load, as figures and as a table."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np

from talkport.runtime.audio.clock import PlaybackClock

PERCENTILES = 50, 90, 99
_MOST_ERRORS = 3  # kinds of them, for each level

Percentiles = dict[str, float]  # in milliseconds, under "p50" and so on; empty if nothing finished


@dataclass(frozen=True)
class Reply:
    clock: PlaybackClock
    error: str | None
    refused: bool = False


@dataclass(frozen=True)
class Goal:
    """No request is refused, and this percentage has a gapless start within the latency."""

    latency_ms: float
    percentile: int

    def is_kept(self, replies: Sequence[Reply]) -> bool:
        on_time = sum(
            not reply.error and 1000 * reply.clock.gapless_start <= self.latency_ms
            for reply in replies
        )
        refused = any(reply.refused for reply in replies)
        return not refused and 100 * on_time >= self.percentile * len(replies)

    def __str__(self) -> str:
        return f"a gapless start within {self.latency_ms:g} ms for {self.percentile}% of requests"


@dataclass(frozen=True)
class Level:
    """The load is either `streams` or a `rate`. Times and underruns are of finished requests."""

    streams: int | None
    rate: float | None  # requests a second
    requests: int
    refused: int
    failed: int
    first_audio_ms: Percentiles
    gapless_start_ms: Percentiles
    underruns: int
    throughput: float  # seconds of audio a second
    errors: dict[str, int]  # the commonest messages, and how often each came
    kept: bool | None  # the goal, in a sweep


def summarize(
    replies: Sequence[Reply],
    throughput: float,
    *,
    streams: int | None = None,
    rate: float | None = None,
    goal: Goal | None = None,
) -> Level:
    finished = [reply.clock for reply in replies if not reply.error]
    refused = sum(reply.refused for reply in replies)
    return Level(
        streams=streams,
        rate=rate,
        requests=len(replies),
        refused=refused,
        failed=len(replies) - len(finished) - refused,
        first_audio_ms=_percentiles([clock.first_audio or 0 for clock in finished]),
        gapless_start_ms=_percentiles([clock.gapless_start for clock in finished]),
        underruns=sum(clock.underruns for clock in finished),
        throughput=throughput,
        errors=dict(Counter(r.error for r in replies if r.error).most_common(_MOST_ERRORS)),
        kept=goal.is_kept(replies) if goal else None,
    )


def _percentiles(seconds: Sequence[float]) -> Percentiles:
    """By rank, as the goal counts, so each is a time that some request had."""
    return {
        f"p{p}": 1000 * float(np.percentile(seconds, p, method="inverted_cdf"))
        for p in PERCENTILES
        if seconds
    }


@dataclass(frozen=True)
class Results:
    levels: list[Level]
    goal: Goal | None = None

    @property
    def most_streams(self) -> int:
        return max((level.streams or 0 for level in self.levels if level.kept), default=0)

    @property
    def verdict(self) -> str:
        """Of a sweep."""
        limited = " or more" * all(level.kept for level in self.levels)
        return f"Live streams: {self.most_streams}{limited}, with {self.goal}."

    def fields(self) -> dict[str, Any]:
        return asdict(self) | {"most_streams": self.most_streams if self.goal else None}

    def rows(self) -> list[tuple[str, ...]]:
        ranks = " / ".join(f"p{p}" for p in PERCENTILES)
        load = "Rate" if self.levels[0].rate else "Streams"
        counts = "Requests", "Refused", "Failed", "Underruns"
        return [
            (load, *counts, "First audio, ms", "Gapless start, ms", "Audio", ""),
            ("", *[""] * len(counts), ranks, ranks, "s/s", ""),
            *map(_row, self.levels),
        ]

    def notes(self) -> list[str]:
        """The lines under the table."""
        errors = sum((Counter(level.errors) for level in self.levels), Counter[str]())
        lines = [f"{count} x {message}" for message, count in errors.most_common()]
        return [*lines, self.verdict] if self.goal else lines


def _row(level: Level) -> tuple[str, ...]:
    times = level.first_audio_ms, level.gapless_start_ms
    return (
        f"{level.rate or level.streams:g}",
        *map(str, (level.requests, level.refused, level.failed, level.underruns)),
        *(" / ".join(f"{ms:.0f}" for ms in ranks.values()) or "-" for ranks in times),
        f"{level.throughput:.2f}",
        {True: "kept", False: "missed", None: ""}[level.kept],
    )
