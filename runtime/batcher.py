"""Continuous batching: chooses the engine's next call, runs it, and hands out what it made.

A round is some prefill, the codec for whatever is due, and one step of every row that can take one.
First chunks jump ahead of all that. Tasks join and leave between any two calls.
"""

import collections
from collections.abc import Callable

import numpy as np

from talkport.engines.engine import Engine
from talkport.engines.manifest import Manifest
from talkport.runtime.codec import CodecRows
from talkport.runtime.frames import FrameLoop, not_finite
from talkport.runtime.task import LARGEST_CHUNK, Message, Task

# For an engine on which every token and row adds to a call's time.
_COSTLY_PREFILL = 64  # tokens in a round
_COSTLY_SAMPLES = 1 << 14  # in a codec call; more would only overflow the processor's caches


class Batcher:
    """Not thread-safe. `on_leave` hears of a task's end before its reader does."""

    def __init__(
        self, engine: Engine, manifest: Manifest, on_leave: Callable[[Task], None]
    ) -> None:
        self._loop, self._codec = FrameLoop(engine, manifest), CodecRows(engine, manifest)
        self._codec.prepare(LARGEST_CHUNK)
        self._limits, self._pads_freely = manifest.limits, engine.pads_freely
        self._piece = manifest.limits.max_prefill
        self._most_frames = manifest.limits.max_batch * LARGEST_CHUNK
        if not engine.pads_freely:
            self._piece = min(self._piece, _COSTLY_PREFILL)
            self._most_frames = _COSTLY_SAMPLES // manifest.audio.frame_samples
        self._on_leave = on_leave
        self._waiting: collections.deque[Task] = collections.deque()
        self.rows: dict[int, Task] = {}  # in order of arrival
        self.batch_sizes: collections.Counter[int] = collections.Counter()
        self._prefilled = 0  # tokens in this round
        self._primed = False  # in this round

    def add(self, task: Task) -> None:
        """A task whose listener has already heard something waits ahead of new ones."""
        place = sum(other.playhead.started or not task.playhead.started for other in self._waiting)
        self._waiting.insert(place, task)

    def run_next(self) -> bool:
        """Make one call. False if there is none to make until a task or its words come."""
        self._drop_cancelled()
        self._admit()
        due, prefilling, ready = self._sort_rows()
        if first := [row for row in due if not self.rows[row].sent]:
            self._decode(first)
        elif prefilling and (self._prefilled < self._piece or not (due or ready)):
            self._prefill(prefilling[0], alone=len(self.rows) == 1)
        elif due:
            self._decode(due)
        elif ready:
            self._step(ready)
        else:
            return False
        return True

    def fail_all(self, error: Callable[[], Exception]) -> None:
        while self._waiting:
            self._finish(self._waiting.popleft(), error())
        for row in list(self.rows):
            self._leave(row, error())

    def _drop_cancelled(self) -> None:
        for row in [row for row, task in self.rows.items() if task.cancelled]:
            self._leave(row, None)
        for task in [task for task in self._waiting if task.cancelled]:
            self._waiting.remove(task)
            self._finish(task, None)

    def _admit(self) -> None:
        while self._waiting and len(self.rows) < self._limits.max_batch:
            row = min(range(self._limits.max_batch) - self.rows.keys())
            task = self.rows[row] = self._waiting.popleft()
            try:
                if request := task.request:
                    self._loop.admit(row, request)
                    self._codec.admit(row, request.prompt.codec_start, request.prompt.codec_state)
                else:
                    self._codec.admit(row)
            except Exception as error:
                self._leave(row, error)

    def _sort_rows(self) -> tuple[list[int], list[int], list[int]]:
        """Those that need the codec, a prefill, and a step. The others wait for words."""
        due, prefilling, ready, priming = [], [], [], []
        for row, task in self.rows.items():
            if (request := task.request) is None:
                priming.append(row)
            elif task.due:
                due.append(row)
            elif request.prefilling:
                prefilling.append(row)
            elif not request.starved:
                ready.append(row)
        # Priming is always due, so it gets one call a round.
        if not (self._primed and (due or prefilling or ready)):
            due += priming
        return due, prefilling, ready

    def _prefill(self, row: int, *, alone: bool) -> None:
        request = self.rows[row].request
        assert request
        before = request.position
        self._run([row], lambda: self._loop.prefill(row, None if alone else self._piece))
        self._prefilled += request.position - before + request.prefilling

    def _step(self, rows: list[int]) -> None:
        self._run(rows, lambda: self._loop.step(rows))
        self.batch_sizes[len(rows)] += 1
        self._prefilled, self._primed = 0, False

    def _run(self, rows: list[int], call: Callable[[], object]) -> None:
        try:
            call()
        except Exception as error:  # the call's state is unknown, so all in it are lost
            for row in rows:
                if row in self.rows:
                    self._leave(row, error)
        for row in rows:
            if (task := self.rows.get(row)) and task.request and task.request.error:
                self._leave(row, task.request.error)

    def _decode(self, due: list[int]) -> None:
        rows = self._company(min(due, key=lambda row: self.rows[row].playhead.dry_at), due)
        self._run(rows, lambda: self._deliver(rows))

    def _company(self, urgent: int, due: list[int]) -> list[int]:
        """The rows that share a call with the one that is nearest to running dry."""
        frames = self.rows[urgent].pending
        if frames >= LARGEST_CHUNK:
            # Taking others along puts them in step, so that later calls are full.
            size = max(self._most_frames // LARGEST_CHUNK, 1)
            block = {row: task for row, task in self.rows.items() if row // size == urgent // size}
            return [row for row, task in block.items() if task.pending or row in due]
        if self._pads_freely:
            return due
        alike = {row for row in due if self.rows[row].pending == frames}
        low = high = urgent
        while (high - low + 2) * frames <= self._most_frames and {low - 1, high + 1} & alike:
            low, high = (low - 1, high) if low - 1 in alike else (low, high + 1)
        return list(range(low, high + 1))

    def _deliver(self, rows: list[int]) -> None:
        chunks = {row: self.rows[row].next_codes() for row in rows}
        last = [row for row, (_, flush) in chunks.items() if flush]
        audio = self._codec.decode_all({row: codes for row, (codes, _) in chunks.items()}, last)
        for row, (codes, _) in chunks.items():
            task = self.rows[row]
            self._primed |= task.request is None
            if not np.isfinite(audio[row]).all():
                self._leave(row, not_finite("codec", task.sent))
                continue
            message = task.record(codes, audio[row], self._codec, row)
            if task.finished:
                self._leave(row, message)
            elif message:
                task.outbox.put(message)

    def _leave(self, row: int, message: Message) -> None:
        self._loop.release(row)
        self._finish(self.rows.pop(row), message)

    def _finish(self, task: Task, message: Message) -> None:
        self._on_leave(task)
        task.outbox.put(message)
