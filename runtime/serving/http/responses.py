"""What the responses that are written as they are made have in common."""

import asyncio
import contextlib
import json
import urllib.parse
from collections.abc import Callable, Coroutine, Iterable
from typing import Any, NoReturn, TypeVar

from fastapi import WebSocket, status
from starlette.requests import ClientDisconnect
from starlette.types import Message, Receive

from talkport.runtime.reader import in_thread
from talkport.runtime.serving.http.errors import ApiError

EVENTS = "text/event-stream"
IGNORED = "x-talkport-ignored"
CLOSE_CODES = {  # of a WebSocket, by an error's status
    429: status.WS_1013_TRY_AGAIN_LATER,
    500: status.WS_1011_INTERNAL_ERROR,
    503: status.WS_1012_SERVICE_RESTART,
}
_MOST_NAMED = 32

T = TypeVar("T")


def response_start(media_type: str, ignored: Iterable[str], length: int | None = None) -> Message:
    """`ignored` are the request's fields that had no meaning here."""
    headers = [(b"content-type", media_type.encode()), (b"x-accel-buffering", b"no")]  # for nginx
    if names := sorted({urllib.parse.quote(name[:40], errors="replace") for name in ignored}):
        headers.append((IGNORED.encode(), ", ".join(names[:_MOST_NAMED]).encode()))
    if length is not None:
        headers.append((b"content-length", b"%d" % length))
    return {"type": "http.response.start", "status": 200, "headers": headers}


def event(fields: dict[str, Any]) -> bytes:
    return f"data: {json.dumps(fields)}\n\n".encode()


async def until_hang_up(receive: Receive) -> NoReturn:
    while (await receive())["type"] != "http.disconnect":
        pass
    raise ClientDisconnect


async def receive_message(socket: WebSocket) -> str | bytes:
    message = await socket.receive()
    if message["type"] == "websocket.disconnect":
        if message["code"] == status.WS_1009_MESSAGE_TOO_BIG:  # uvicorn has closed it
            raise ApiError(413, "request_too_large", "A message was too large.")
        raise ClientDisconnect
    return message.get("text") or message.get("bytes") or ""


async def in_thread_to_end(function: Callable[[], T]) -> T:
    """A thread cannot be stopped, so a cancelled caller waits for it, and keeps what it holds."""
    work = asyncio.create_task(in_thread(function))
    try:
        return await asyncio.shield(work)
    finally:
        while not work.done():
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.wait([work])
        work.exception()  # or asyncio would log one that nobody is left to hear of


async def first_to_end(*jobs: Coroutine[Any, Any, T]) -> T:
    """Run them together. The first to return, or to raise, cancels the others."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        ended, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    return min(ended, key=tasks.index).result()
