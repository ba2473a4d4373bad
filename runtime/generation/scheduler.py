"""Continuous batching: decides which requests hold a row, and which engine call comes next.

It only reads the requests' counters, so it can be tested without a model. A round is some prefill,
the codec for the chunks that are due, and one decode step. First chunks jump ahead of all that.
"""

import collections
from dataclasses import dataclass
from typing import Literal, NamedTuple

from talkport.runtime.generation.request import LARGEST_CHUNK, Request


@dataclass(frozen=True)
class BatchLimits:
    """How much the engine should be given at once."""

    rows: int
    prefill_alone: int  # tokens in a call, when no other row is in use
    prefill_shared: int  # tokens in a round, when others are waiting for their step
    codec_frames: int  # in a call, over all of its rows
    pads_freely: bool  # whether a shorter chunk rides along with a longer one at no cost


class Batch(NamedTuple):
    """One call of the engine."""

    kind: Literal["reset", "prefill", "step", "codec"]
    rows: list[int]
    tokens: int = 0  # of a prefill


class Scheduler:
    """Not thread-safe. Requests join and leave between any two batches."""

    def __init__(self, limits: BatchLimits) -> None:
        self._limits = limits
        self.waiting: collections.deque[Request] = collections.deque()
        self.running: dict[int, Request] = {}  # by row, in order of arrival
        self._prefilled, self._primed = 0, False  # in this round

    def add(self, request: Request) -> None:
        """Speech that its listener has begun to hear waits ahead of new requests."""
        place = sum(other.clock.started or not request.clock.started for other in self.waiting)
        self.waiting.insert(place, request)

    def drop_finished(self) -> list[Request]:
        """Frees their rows and their places in the queue, and returns them."""
        finished = [request for request in self.waiting if request.finished]
        for request in finished:
            self.waiting.remove(request)
        rows = [row for row, request in self.running.items() if request.finished]
        return finished + [self.running.pop(row) for row in rows]

    def next_batch(self) -> Batch | None:
        """The caller must run it. None if nothing can run until a request or its text arrives."""
        if self.waiting and len(self.running) < self._limits.rows:
            row = min(range(self._limits.rows) - self.running.keys())
            self.running[row] = self.waiting.popleft()
            return Batch("reset", [row])
        due, prefilling, ready = self._sort_rows()
        if first_chunks := [row for row in due if not self.running[row].frames_sent]:
            return self._codec(first_chunks)
        if prefilling and (self._prefilled < self._limits.prefill_shared or not (due or ready)):
            return self._prefill(prefilling[0])
        if due:
            return self._codec(due)
        if ready:
            self._prefilled, self._primed = 0, False
            return Batch("step", ready)
        return None

    def _sort_rows(self) -> tuple[list[int], list[int], list[int]]:
        """The rows that need the codec, a prefill, and a step. The others wait for text."""
        due, prefilling, ready, priming = [], [], [], []
        for row, request in self.running.items():
            if request.codec_only:
                priming.append(row)
            elif request.chunk_due:
                due.append(row)
            elif request.prefill_left:
                prefilling.append(row)
            elif not request.starved:
                ready.append(row)
        # Priming always has frames for the codec, so it gets only one call a round.
        if not (self._primed and (due or prefilling or ready)):
            due += priming
        return due, prefilling, ready

    def _prefill(self, row: int) -> Batch:
        limits = self._limits
        most = limits.prefill_alone if len(self.running) == 1 else limits.prefill_shared
        tokens = min(self.running[row].prefill_left, most)
        self._prefilled += tokens
        return Batch("prefill", [row], tokens)

    def _codec(self, due: list[int]) -> Batch:
        urgent = min(due, key=lambda row: self.running[row].clock.dry_at)
        rows = self._companions(urgent, due)
        self._primed |= any(self.running[row].codec_only for row in rows)
        return Batch("codec", rows)

    def _companions(self, urgent: int, due: list[int]) -> list[int]:
        """The rows that share a codec call with the one whose player is nearest to running dry."""
        pending = {row: request.frames_pending for row, request in self.running.items()}
        frames, most = pending[urgent], self._limits.codec_frames
        if frames >= LARGEST_CHUNK:
            # Taking others along puts them in step, so that later calls are full.
            size = max(most // LARGEST_CHUNK, 1)
            block = [row for row in pending if row // size == urgent // size]
            return [row for row in block if pending[row] or row in due]
        if self._limits.pads_freely:
            return due
        alike = {row for row in due if pending[row] == frames}
        low = high = urgent
        while (high - low + 2) * frames <= most and {low - 1, high + 1} & alike:
            low, high = (low - 1, high) if low - 1 in alike else (low, high + 1)
        return list(range(low, high + 1))
