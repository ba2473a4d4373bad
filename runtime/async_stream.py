"""Streams for asyncio: all that blocks happens on a thread of the stream's own."""

import asyncio
import contextlib
import contextvars
from collections.abc import AsyncIterable, Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self, TypeVar

from talkport.runtime.speech import Chunk, FinishReason
from talkport.runtime.stream import Stream

T = TypeVar("T")


class AsyncStream:
    """An asynchronous iterator of `Chunk`s. Bad input raises at the first.

    `finish_reason` is None until the speech has ended. `close()`, from any thread, cancels it
    within a frame; so do leaving an `async with` block, cancelling the task that awaits a chunk,
    and dropping the stream.
    """

    def __init__(self, start: Callable[[], Stream]) -> None:
        self._start, self._context = start, contextvars.copy_context()
        self._stream: Stream | None = None
        self._closed = False
        self._thread = ThreadPoolExecutor(1, "talkport-stream")

    @property
    def finish_reason(self) -> FinishReason | None:
        if self._stream is None:
            return "cancelled" if self._closed else None
        return self._stream.finish_reason

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        try:
            chunk = await asyncio.wrap_future(self._submit())
        except BaseException:
            self.close()
            raise
        if chunk is None:
            self.close()
            raise StopAsyncIteration
        return chunk

    def close(self) -> None:
        """Cancel the speech, unless it has already ended. This does not wait."""
        self._closed = True
        if self._stream:
            self._stream.close()
        self._thread.shutdown(wait=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def _submit(self) -> Future[Chunk | None]:
        try:
            return self._thread.submit(self._context.run, self._next)
        except RuntimeError:
            if self._closed:
                raise StopAsyncIteration from None
            raise

    def _next(self) -> Chunk | None:
        if self._stream is None:
            self._stream = self._start()
        if self._closed:  # while it was starting
            self._stream.close()
        return next(self._stream, None)


def blocking(source: AsyncIterable[T]) -> Iterator[T]:
    """For another thread to read what the running event loop gives."""
    loop = asyncio.get_running_loop()
    pieces: asyncio.Queue[T | Exception] = asyncio.Queue(1)

    # One task reads all of it, since a source may hold things that belong to a task.
    async def pump() -> None:
        try:
            async for piece in source:
                await pieces.put(piece)
        except Exception as error:
            await pieces.put(error)
        else:
            await pieces.put(StopAsyncIteration())

    def read() -> Iterator[T]:
        pumping = asyncio.run_coroutine_threadsafe(pump(), loop)
        try:
            while True:
                piece = asyncio.run_coroutine_threadsafe(pieces.get(), loop).result()
                if isinstance(piece, StopAsyncIteration):
                    return
                if isinstance(piece, Exception):
                    raise piece
                yield piece
        finally:
            with contextlib.suppress(RuntimeError):  # the loop is gone, and its tasks with it
                pumping.cancel()

    return read()
