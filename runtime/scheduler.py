"""Shares one engine between any number of callers: its own thread batches their tasks."""

import os
import queue
import threading
import weakref
from collections.abc import Mapping
from dataclasses import dataclass

from talkport.engines.engine import Array, Engine
from talkport.engines.errors import BusyError, EngineError
from talkport.engines.manifest import Manifest
from talkport.runtime.batcher import Batcher
from talkport.runtime.speech import Chunk, FinishReason
from talkport.runtime.task import Priming, Task

MAX_QUEUE = 1024


@dataclass(frozen=True)
class Load:
    rows_held: int
    queued: int
    batch_sizes: Mapping[int, int]  # how many steps have run at each


class Scheduler:
    """Owns the engine, and closes it when it is closed or dropped."""

    def __init__(self, engine: Engine, manifest: Manifest, max_queue: int = MAX_QUEUE) -> None:
        self._worker = _Worker(engine, manifest)
        self._max_batch, self._max_queue = manifest.limits.max_batch, max_queue
        self._admitting = threading.Lock()
        # Device memory is not the garbage collector's, and compiled kernels are saved on closing.
        self.close = weakref.finalize(self, self._worker.stop)
        self.check_open = self._worker.check_open  # holding this does not keep the scheduler alive

    def submit(self, task: Task) -> None:
        """Speech that has begun is never refused a place for its next segment."""
        self.check_open()
        with self._admitting:
            full = self._wanted() >= self._max_batch + self._max_queue
            if full and not task.playhead.started:
                raise BusyError(
                    f"All {self._max_batch} rows are in use, and the queue of {self._max_queue} "
                    "is full. Try again shortly."
                )
            self._worker.add(task)
        self.check_open()  # or it may have come too late to be told

    def receive(self, task: Task) -> tuple[Chunk, FinishReason | None] | None:
        """Wait for a task's next message, and raise it if it is an error."""
        self.check_open()
        if isinstance(message := task.outbox.get(), BaseException):
            raise message
        return message

    def wake(self) -> None:
        """A task has new words, or was cancelled. Safe in a signal handler or a finaliser."""
        self._worker.inbox.put(None)

    def prime_codec(self, codes: Array) -> dict[str, Array]:
        """The codec's state after `codes`."""
        self.submit(task := Priming(codes))
        self.receive(task)
        return task.state

    def load(self) -> Load:
        held, batcher = len(self._worker.batcher.rows), self._worker.batcher
        return Load(held, max(self._wanted() - self._max_batch, 0), dict(batcher.batch_sizes))

    def _wanted(self) -> int:
        return sum(not task.cancelled for task in self._worker.tasks.copy())


class _Worker:
    """Apart from the scheduler, so that its thread does not keep a dropped one alive."""

    def __init__(self, engine: Engine, manifest: Manifest) -> None:
        self.tasks: set[Task] = set()  # waiting or in a row
        self.batcher = Batcher(engine, manifest, on_leave=self.tasks.discard)
        self.inbox: queue.SimpleQueue[Task | None] = queue.SimpleQueue()
        self._stopping = False
        self._engine = engine
        self._process = os.getpid()
        self._thread = threading.Thread(target=self._work, name="talkport", daemon=True)
        self._thread.start()

    def add(self, task: Task) -> None:
        self.tasks.add(task)
        self.inbox.put(task)

    def check_open(self) -> None:
        if self._process != os.getpid():
            raise EngineError(
                "This model was loaded before the process forked, and its threads did not come "
                "along. Load it in the process that uses it."
            )
        if self._stopping:
            raise _closed()

    def stop(self) -> None:
        if self._process != os.getpid():
            return
        self._stopping = True
        self.inbox.put(None)
        if self._thread is not threading.current_thread():  # the collector may run on any
            self._thread.join()

    def _work(self) -> None:
        try:
            while not self._stopping:
                self._take_mail(wait=not self.batcher.run_next())
        finally:
            self._stopping = True
            self._take_mail(wait=False)
            self.batcher.fail_all(_closed)
            self._engine.close()

    def _take_mail(self, *, wait: bool) -> None:
        while wait or not self.inbox.empty():
            if task := self.inbox.get():
                self.batcher.add(task)
            wait = False


def _closed() -> EngineError:
    return EngineError("This model is closed. Load it again.")
