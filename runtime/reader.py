"""How every stream is read and let go of. asyncio is imported where it is used, as in `pump`."""

import abc
import contextvars
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Generic, Self, TypeVar

T = TypeVar("T")


async def in_thread(function: Callable[[], T], thread: ThreadPoolExecutor | None = None) -> T:
    """Like `asyncio.to_thread`, for a wait that may be too long for the loop's few threads."""
    import asyncio

    thread = thread or ThreadPoolExecutor(1, "talkport-reader")  # it ends when it is dropped
    return await asyncio.wrap_future(thread.submit(contextvars.copy_context().run, function))


class Reader(abc.ABC, Generic[T]):
    """Read by `for`, or by `async for`, which never blocks the event loop.

    Leaving a `with` block closes it. So do dropping it, and cancelling the task that awaits it.
    """

    _thread: ThreadPoolExecutor | None = None

    @abc.abstractmethod
    def __next__(self) -> T: ...

    @abc.abstractmethod
    def close(self) -> None:
        """Cancel it, unless it has ended. It takes no lock, so a signal handler may call it."""

    async def __anext__(self) -> T:
        self._thread = self._thread or ThreadPoolExecutor(1, "talkport-reader")
        try:
            if (item := await in_thread(lambda: next(self, None), self._thread)) is None:
                raise StopAsyncIteration
        except BaseException:
            self._thread = None
            self.close()
            raise
        return item

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *exception: object) -> None:
        self.close()

    def __del__(self) -> None:
        self.close()
