"""The iterator that callers hold, which any thread may close."""

import threading
from collections.abc import Callable
from typing import Self

from talkport.runtime.live import Cancellation
from talkport.runtime.speech import Chunk, FinishReason
from talkport.runtime.utterance import Course


class Stream:
    """An iterator of `Chunk`s, made from the first `next` on, up to a segment ahead of it.

    `finish_reason` is None until the speech has ended. `close()`, from any thread, cancels it
    within a frame; so do leaving a `with` block and dropping the stream.
    """

    def __init__(self, start: Callable[[Cancellation], Course]) -> None:
        self.finish_reason: FinishReason | None = None
        self._end = Cancellation()
        self._busy = threading.Lock()
        self._course = start(self._end)

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        try:
            with self._busy:
                return self._next_chunk()
        except BaseException:
            self._end.requested = True
            raise
        finally:
            self._release_if_ended()

    def close(self) -> None:
        """Cancel the speech, unless it has already ended, and free its place."""
        if not self._end.requested:
            self.finish_reason = "cancelled"
            self._end.request()
        self._release_if_ended()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()

    def _next_chunk(self) -> Chunk:
        while not self._end.requested:
            chunk, reason = next(self._course)
            if self._end.requested:
                break
            if reason:
                self._end.requested, self.finish_reason = True, reason
            if len(chunk.audio) or len(chunk.codes):
                return chunk
        raise StopIteration

    def _release_if_ended(self) -> None:
        # Never waits: a signal handler may close the stream that its own thread is advancing.
        # Whoever is busy with it comes here afterwards.
        if self._end.requested and self._busy.acquire(blocking=False):
            try:
                self._course.close()
            finally:
                self._busy.release()
