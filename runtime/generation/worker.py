"""The one thread that calls the engine. It runs each batch that the scheduler chooses."""

import collections
import contextlib
import os
import queue
import threading
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass

import numpy as np

from talkport.engines.interface import Engine
from talkport.engines.manifest import Manifest
from talkport.errors import BusyError, EngineError, first_line
from talkport.runtime.generation.codec import CodecRunner, Decoding
from talkport.runtime.generation.prefixes import PrefixCache
from talkport.runtime.generation.request import LARGEST_CHUNK, CodecPriming, Request
from talkport.runtime.generation.scheduler import Batch, BatchLimits, Scheduler
from talkport.runtime.generation.talker import TalkerRunner, not_finite
from talkport.runtime.results import Chunk, FinishReason
from talkport.types import Array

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


@dataclass(frozen=True)
class _PendingAudio:
    """A codec call that has been started. On a GPU, the talker goes on meanwhile."""

    decoding: Decoding
    requests: dict[int, Request]
    taken: dict[int, tuple[Array, FinishReason | None]]
    urgent: bool


class Worker:
    """Owns the engine, and closes it when it stops. Any thread may give it requests."""

    def __init__(self, engine: Engine, manifest: Manifest, max_queue: int = MAX_QUEUE) -> None:
        self._engine, self._rows, self._max_queue = engine, manifest.limits.max_batch, max_queue
        self.scheduler = Scheduler(_batch_limits(engine, manifest))
        self._talker = TalkerRunner(engine, manifest, self.scheduler.running)
        self._codec = CodecRunner(engine, manifest)
        self._prefixes = PrefixCache(engine, manifest)
        self._audio: _PendingAudio | None = None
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
        queued = max(self._unfinished() - len(self.scheduler.running), 0)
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
        for row, request in self.scheduler.drop_finished():
            self._submitted.discard(request)
            if row is not None:
                self._engine.release(row)
        batch, busy = self.scheduler.next_batch(), self._audio is not None
        if batch is None or batch.kind == "codec":
            self._deliver_audio()
        if batch is None:
            return busy
        with self._failing([self.scheduler.running[row] for row in batch.rows]):
            self._run(batch)
            if batch.kind != "reset":  # which runs no graph
                self._failures = 0
        if self._audio and (self._audio.urgent or self._audio.decoding.done()):
            self._deliver_audio()
        return True

    @contextlib.contextmanager
    def _failing(self, requests: Iterable[Request]) -> Iterator[None]:
        """After a failure the call's state is unknown, so all in it are lost."""
        try:
            yield
        except Exception as error:
            self._failures += 1
            for request in requests:
                request.finish(error)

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
        requests = {row: self.scheduler.running[row] for row in batch.rows}
        match batch.kind:
            case "reset":
                ((row, request),) = requests.items()
                self._talker.reset(row)
                self._prefixes.restore(row, request)
                self._codec.reset(row, request.prompt.codec_start, request.prompt.codec_state)
            case "prefill":
                self._talker.prefill(batch.rows, batch.tokens)
                for row, request in requests.items():
                    if not (request.prefill_left or request.finished):
                        self._prefixes.keep(row, request)
            case "step":
                self._batch_sizes[len(batch.rows)] += 1
                self._talker.step(batch.rows)
            case "codec":
                self._start_audio(requests)

    def _start_audio(self, requests: dict[int, Request]) -> None:
        # A step beside a lone request's first chunk would delay that, and gain nothing.
        urgent = not any(other.frames_sent for other in self.scheduler.running.values())
        taken = {row: request.take_frames() for row, request in requests.items()}
        ending = [row for row, (_, reason) in taken.items() if reason]
        decoding = self._codec.start({row: codes for row, (codes, _) in taken.items()}, ending)
        self._audio = _PendingAudio(decoding, requests, taken, urgent)

    def _deliver_audio(self) -> None:
        pending, self._audio = self._audio, None
        if pending is None:
            return
        with self._failing(pending.requests.values()):
            for row, samples in pending.decoding.audio().items():
                request, (codes, reason) = pending.requests[row], pending.taken[row]
                if not np.isfinite(samples).all():
                    request.finish(not_finite("codec", request.frames_sent - len(codes)))
                if request.finished:  # and another may have its row by now
                    continue
                if isinstance(request, CodecPriming) and request.flushed:
                    request.codec_state = self._codec.state(row)
                request.deliver(codes, samples, reason)


def _batch_limits(engine: Engine, manifest: Manifest) -> BatchLimits:
    limits, gpu, free = manifest.limits, manifest.gpu_limits, engine.pads_freely
    costly_frames = _COSTLY_SAMPLES // manifest.audio.frame_samples
    return BatchLimits(
        rows=limits.max_batch,
        prefill_alone=limits.max_prefill,
        prefill_shared=limits.max_prefill if free else min(limits.max_prefill, _COSTLY_PREFILL),
        codec_frames=gpu.codec_rows * LARGEST_CHUNK if free else costly_frames,
        pads_freely=free,
        prefill_rows=gpu.prefill_rows,
        page_slots=gpu.page_slots,
        shared_pages=gpu.pages - gpu.pages_for(limits.context),
        prefill_pages=gpu.pages_for(limits.context),
    )
