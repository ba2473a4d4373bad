"""Streams for asyncio: all that blocks happens on a thread of the stream's own.

asyncio is imported where it is used, so that programs without it start sooner.
"""

import contextvars
from collections.abc import AsyncIterable, Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Self

from talkport.runtime.results import Chunk, FinishReason
from talkport.runtime.stream import Stream
from talkport.runtime.text.feed import Text
from talkport.runtime.text.inbox import Inbox

AsyncText = str | Iterable[str] | AsyncIterable[str]


class AsyncStream:
    """An asynchronous iterator of `Chunk`s. Bad input raises at the first.

    `finish_reason` is None until the speech has ended. `close()`, from any thread, cancels it
    within a frame; so do leaving an `async with` block, cancelling the task that awaits a chunk,
    and dropping the stream.
    """

    def __init__(self, start: Callable[[Text], Stream], text: AsyncText) -> None:
        import asyncio

        self._text: Text = (
            Inbox(text, asyncio.get_running_loop()) if isinstance(text, AsyncIterable) else text
        )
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
        return next(self._stream, None)
