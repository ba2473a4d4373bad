"""The one thread that calls the engine. It runs each batch that the scheduler chooses."""

import collections
import os
import queue
import threading
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from talkport.engines.interface import Engine
from talkport.engines.manifest import Manifest
from talkport.errors import BusyError, EngineError, first_line
from talkport.runtime.generation.codec import CodecRunner
from talkport.runtime.generation.request import LARGEST_CHUNK, CodecPriming, Request
from talkport.runtime.generation.scheduler import Batch, BatchLimits, Scheduler
from talkport.runtime.generation.talker import TalkerRunner, not_finite
from talkport.runtime.results import Chunk, FinishReason

MAX_QUEUE = 1024
_FAILURES_WHEN_BROKEN = 3  # engine calls in a row
# For an engine on which every token and row adds to a call's time.
_COSTLY_PREFILL = 64  # tokens in a round
_COSTLY_SAMPLES = 1 << 14  # in a codec call; more would only overflow the processor's caches


@dataclass(frozen=True)
class Load:
    """How busy a worker is."""

    rows_held: int
    queued: int
    batch_sizes: Mapping[int, int]  # how many steps have run at each


class Worker:
    """Owns the engine, and closes it when it stops. Any thread may give it requests."""

    def __init__(self, engine: Engine, manifest: Manifest, max_queue: int = MAX_QUEUE) -> None:
        self._engine, self._rows, self._max_queue = engine, manifest.limits.max_batch, max_queue
        self.scheduler = Scheduler(_batch_limits(engine, manifest))
        self._talker = TalkerRunner(engine, manifest, self.scheduler.running)
        self._codec = CodecRunner(engine, manifest)
        self._codec.prepare(LARGEST_CHUNK)
        self._batch_sizes: collections.Counter[int] = collections.Counter()
        self._submitted: set[Request] = set()  # and perhaps finished by now
        self._submitting = threading.Lock()
        self._arrivals: queue.SimpleQueue[Request | None] = queue.SimpleQueue()  # None only wakes
        self._why_closed: str | None = None
        self._failures = 0  # in a row
        self._process = os.getpid()
        self._thread = threading.Thread(target=self._work, name="talkport", daemon=True)

    def start(self) -> None:
        self._thread.start()

    def stop(self) -> None:
        if self._process == os.getpid():
            self._why_closed = "This model is closed. Load it again."
            self._arrivals.put(None)
            if self._thread is not threading.current_thread():  # the collector may run on any
                self._thread.join()

    def check_open(self) -> None:
        if self._process != os.getpid():
            raise EngineError(
                "This model was loaded before the process forked, and its threads did not come "
                "along. Load it in the process that uses it."
            )
        if self._why_closed:
            raise EngineError(self._why_closed)

    @property
    def healthy(self) -> bool:
        """False once its thread has ended, and while the engine fails every call."""
        return not self._why_closed and self._failures < _FAILURES_WHEN_BROKEN

    def load(self) -> Load:
        queued = max(self._unfinished() - self._rows, 0)
        return Load(len(self.scheduler.running), queued, dict(self._batch_sizes))

    def submit(self, request: Request) -> None:
        """Speech that has begun is never refused a place for its next segment."""
        self.check_open()
        with self._submitting:
            if self._unfinished() >= self._rows + self._max_queue and not request.clock.started:
                raise BusyError(
                    f"All {self._rows} rows are in use, and the queue of {self._max_queue} is "
                    "full. Try again shortly."
                )
            self._submitted.add(request)
        request.wake_worker = lambda: self._arrivals.put(None)
        self._arrivals.put(request)

    def generate(self, request: Request) -> Iterator[tuple[Chunk, FinishReason | None]]:
        """Submit `request` and yield its chunks, the last of them with the reason.

        It runs to its end whether or not this is read, so that a slow reader keeps no row.
        """
        outcome = None
        try:
            self.submit(request)
            while outcome is None:
                self.check_open()
                chunk, outcome = request.outputs.get()
                if isinstance(outcome, BaseException):
                    raise outcome
                if chunk:
                    yield chunk, outcome
        finally:
            request.finish("cancelled")

    def run_next_batch(self) -> bool:
        """False if there is none until a request or its text arrives."""
        while not self._arrivals.empty():
            self._take_arrival()
        self._submitted.difference_update(self.scheduler.drop_finished())
        if (batch := self.scheduler.next_batch()) is None:
            return False
        try:
            self._run(batch)
        except Exception as error:  # the call's state is unknown, so all in it are lost
            self._failures += 1
            for row in batch.rows:
                self.scheduler.running[row].finish(error)
        else:
            if batch.kind != "reset":  # which runs no graph
                self._failures = 0
        return True

    def _work(self) -> None:
        try:
            while not self._why_closed:
                if not (self.run_next_batch() or self._why_closed):
                    self._take_arrival()  # sleeps
        except BaseException as error:
            self._why_closed = f"This model's worker failed: {first_line(error)}. Load it again."
            raise
        finally:
            for request in self._submitted.copy():
                request.finish(EngineError(self._why_closed))
            self.scheduler.running.clear()
            self._engine.close()

    def _take_arrival(self) -> None:
        if request := self._arrivals.get():
            self.scheduler.add(request)

    def _unfinished(self) -> int:
        return sum(not request.finished for request in self._submitted.copy())

    def _run(self, batch: Batch) -> None:
        row = batch.rows[0]
        match batch.kind:
            case "reset":
                prompt = self.scheduler.running[row].prompt
                self._talker.reset(row)
                self._codec.reset(row, prompt.codec_start, prompt.codec_state)
            case "prefill":
                self._talker.prefill(row, batch.tokens)
            case "step":
                self._batch_sizes[len(batch.rows)] += 1
                self._talker.step(batch.rows)
            case "codec":
                self._decode_audio(batch.rows)

    def _decode_audio(self, rows: list[int]) -> None:
        requests = self.scheduler.running
        taken = {row: requests[row].take_frames() for row in rows}
        ending = [row for row, (_, reason) in taken.items() if reason]
        audio = self._codec.decode_all({row: codes for row, (codes, _) in taken.items()}, ending)
        for row, (codes, reason) in taken.items():
            request = requests[row]
            if not np.isfinite(audio[row]).all():
                request.finish(not_finite("codec", request.frames_sent - len(codes)))
                continue
            if isinstance(request, CodecPriming) and not request.frames_pending:
                request.codec_state = self._codec.state(row)
            request.deliver(codes, audio[row], reason)


def _batch_limits(engine: Engine, manifest: Manifest) -> BatchLimits:
    rows, prefill = manifest.limits.max_batch, manifest.limits.max_prefill
    if engine.pads_freely:
        return BatchLimits(rows, prefill, prefill, rows * LARGEST_CHUNK, pads_freely=True)
    frames = _COSTLY_SAMPLES // manifest.audio.frame_samples
    return BatchLimits(rows, prefill, min(prefill, _COSTLY_PREFILL), frames, pads_freely=False)
