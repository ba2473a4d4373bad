"""Streams for asyncio: all that blocks happens on a thread of the stream's own.

asyncio is imported where it is used, so that programs without it start sooner.
"""

import contextvars
from collections.abc import AsyncIterable, Callable, Coroutine, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, Generic, Self, TypeVar

from talkport.runtime.speech import Chunk, FinishReason
from talkport.runtime.stream import Stream

T = TypeVar("T")
R = TypeVar("R")
Text = str | Iterable[str] | AsyncIterable[str]


class AsyncStream:
    """An asynchronous iterator of `Chunk`s. Bad input raises at the first.

    `finish_reason` is None until the speech has ended. `close()`, from any thread, cancels it
    within a frame; so do leaving an `async with` block, cancelling the task that awaits a chunk,
    and dropping the stream.
    """

    def __init__(self, start: Callable[[str | Iterable[str]], Stream], text: Text) -> None:
        self._text = Blocking(text) if isinstance(text, AsyncIterable) else text
        self._start, self._context = start, contextvars.copy_context()
        self._stream: Stream | None = None
        self._closed = self._failed = False
        self._thread = ThreadPoolExecutor(1, "talkport-stream")

    @property
    def finish_reason(self) -> FinishReason | None:
        if self._stream is None:
            return "cancelled" if self._closed and not self._failed else None
        return self._stream.finish_reason

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        import asyncio

        try:
            chunk = await asyncio.wrap_future(self._submit())
        except BaseException as error:
            self._failed |= isinstance(error, Exception) and not self._closed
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
        if isinstance(self._text, Blocking):
            self._text.close()
        self._thread.shutdown(wait=False)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        if hasattr(self, "_thread"):  # not if it was made outside an event loop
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
            self._stream = self._start(self._text)
        if self._closed:  # while it was starting
            self._stream.close()
        try:
            return next(self._stream, None)
        except Exception:
            if self._closed:  # which broke its text off
                return None
            raise


class Blocking(Generic[T]):
    """For another thread to read what the running event loop gives."""

    def __init__(self, source: AsyncIterable[T]) -> None:
        import asyncio

        self._source, self._loop = source, asyncio.get_running_loop()
        self._pieces: asyncio.Queue[T | Exception] = asyncio.Queue(1)
        self._running: dict[str, Future[Any]] = {}
        self._closed = False

    def __iter__(self) -> Iterator[T]:
        # One task reads all of it, since a source may hold things that belong to a task.
        self._run("pump", self._pump())
        try:
            while not isinstance(piece := self._run("get", self._pieces.get()).result(), Exception):
                yield piece
            if not isinstance(piece, StopAsyncIteration):
                raise piece
        finally:
            self.close()

    def close(self) -> None:
        """Cancel the source, and whoever waits for it."""
        self._closed = True
        for future in list(self._running.values()):
            future.cancel()

    def _run(self, name: str, work: Coroutine[Any, Any, R]) -> Future[R]:
        import asyncio

        self._running[name] = future = asyncio.run_coroutine_threadsafe(work, self._loop)
        if self._closed:
            future.cancel()
        return future

    async def _pump(self) -> None:
        try:
            async for piece in self._source:
                await self._pieces.put(piece)
        except Exception as error:
            await self._pieces.put(error)
        else:
            await self._pieces.put(StopAsyncIteration())
