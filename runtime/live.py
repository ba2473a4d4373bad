"""Reads a source that may block, such as a language model's output, on a thread of its own.

A stream can then go on speaking what it has, wait with a timeout, and be cancelled meanwhile.
"""

import queue
import threading
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

T = TypeVar("T")

_READ_AHEAD = 256  # pieces
_POLL_SECONDS = 0.02


@dataclass
class Cancellation:
    """A plain flag: a signal handler could deadlock on an Event's lock."""

    requested: bool = False
    wake: Callable[[], None] | None = None  # whoever works on it, and may be asleep

    def request(self) -> None:
        self.requested = True
        if self.wake:
            self.wake()


class Arrivals(Generic[T]):
    def __init__(self, source: Iterable[T], timeout: float, check: Callable[[], None]) -> None:
        """A source that is waited for in vain for `timeout` seconds counts as ended.

        `check` is called now and then during a wait, and raises if there is no use in it any more.
        """
        self.ended = self.timed_out = False
        self._timeout, self._check = timeout, check
        self._queue: queue.Queue[T | BaseException] = queue.Queue(_READ_AHEAD)
        self._reader = threading.Thread(target=self._read, args=[source], daemon=True)

    def take(self, cancellation: Cancellation) -> T | None:
        """The next piece, or None if there is no more to wait for. Raises the source's errors."""
        if self._reader.ident is None:
            self._reader.start()
        deadline = time.monotonic() + self._timeout
        while not (self.ended or cancellation.requested):
            try:
                piece = self._queue.get(timeout=_POLL_SECONDS)
            except queue.Empty:
                self._check()
                self.ended = self.timed_out = time.monotonic() > deadline
                continue
            if not isinstance(piece, BaseException):
                return piece
            self.ended = True
            if not isinstance(piece, StopIteration):
                raise piece
        return None

    def close(self) -> None:
        """The source is dropped once the read in progress returns."""
        self.ended = True

    def _read(self, source: Iterable[T]) -> None:
        try:
            for piece in source:
                if not self._put(piece):
                    return
        except BaseException as error:  # raised again in the caller's thread
            self._put(error)
        else:
            self._put(StopIteration())

    def _put(self, piece: T | BaseException) -> bool:
        while not self.ended:
            try:
                self._queue.put(piece, timeout=10 * _POLL_SECONDS)
            except queue.Full:
                continue
            return True
        return False
