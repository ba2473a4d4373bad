"""Pushes what an iterable gives into a stream's inbox, only so far ahead of the speech.

asyncio is imported where it is used, so that programs without it start sooner.
"""

import contextlib
import queue
import threading
from collections.abc import AsyncIterable, Iterable
from concurrent.futures import ThreadPoolExecutor

from talkport.errors import InputError
from talkport.runtime.text.inbox import End, Inbox, Item

Source = Iterable[Item | None] | AsyncIterable[Item | None]


def pump(source: Iterable[Item | None], inbox: Inbox) -> None:
    """On a thread, which ends with the stream, as soon as the read that it is in returns."""
    room: queue.SimpleQueue[None] = queue.SimpleQueue()
    inbox.on_room = lambda: room.put(None)

    def read() -> None:
        try:
            for item in source:
                inbox.put(item)
                while inbox.full:
                    room.get()
                if inbox.closed:
                    return
            inbox.put(End.FINISHED)
        except BaseException as error:  # raised again in the reader's thread
            inbox.put(error)

    if not inbox.closed:
        threading.Thread(target=read, daemon=True).start()


def pump_async(source: AsyncIterable[Item | None], inbox: Inbox) -> None:
    """By a task of the running event loop, which is cancelled when the stream ends."""
    import asyncio

    loop, room = asyncio.get_running_loop(), asyncio.Event()
    thread = ThreadPoolExecutor(1, "talkport-pump")  # the loop's own may all be busy

    async def read() -> None:
        try:
            async for item in source:
                await loop.run_in_executor(thread, inbox.put, item)  # which may tokenise it
                while inbox.full:
                    room.clear()
                    await room.wait()
            inbox.put(End.FINISHED)
        except Exception as error:
            inbox.put(error)
        except asyncio.CancelledError:
            inbox.put(InputError("The text's source was cancelled before it ended."))
            raise
        finally:
            thread.shutdown(wait=False)

    def wake() -> None:
        with contextlib.suppress(RuntimeError):  # the loop is closed
            loop.call_soon_threadsafe(task.cancel if inbox.closed else room.set)

    task = loop.create_task(read())
    inbox.on_room = wake
    wake()  # it may have been closed already
