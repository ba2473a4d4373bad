"""Requests to any server with OpenAI's speech API."""

import contextlib
import json
import os
import re
from collections.abc import AsyncIterator, Callable
from typing import Any

import httpx2

from talkport.cli.load_test.traffic import Speak
from talkport.errors import BusyError, InputError, TalkportError, first_line

_ROUTE = "/audio/speech"
_DEFAULTS = {"model": "tts-1", "voice": "alloy", "response_format": "pcm"}
_PCM_RATE = 24000  # which bare samples do not state
_UNCOMPRESSED = re.compile(r"pcm|wav|raw|l16|octet-stream|^$", re.IGNORECASE)
_COMPRESSED = {b"ID3": "MP3", b"OggS": "Ogg", b"fLaC": "FLAC"}  # by their first bytes
# Up to the samples. The group is the bytes in a second of them.
_WAV_HEADER = re.compile(rb"RIFF.{4}WAVE.*?fmt .{12}(.{4}).*?data.{4}", re.DOTALL)
# Servers close idle connections after 2 s or more, and a request that met that would fail.
_LIMITS = httpx2.Limits(max_connections=None, max_keepalive_connections=None, keepalive_expiry=1)


@contextlib.asynccontextmanager
async def connect(url: str, key: str | None, fields: dict[str, Any]) -> AsyncIterator[Speak]:
    """`url` is the server's root, its base URL, or the route itself."""
    address, fields = _route(url), _DEFAULTS | fields
    if type(rate := fields.get("sample_rate", _PCM_RATE)) is not int or rate < 1:
        raise InputError(f"sample_rate is {rate!r}, but it must be a whole number above 0.")
    headers = {b"Content-Type": b"application/json"}
    headers |= {b"Authorization": f"Bearer {key}".encode()} if key else {}

    async def speak(text: str, hear: Callable[[float], None]) -> None:
        body = json.dumps(fields | {"input": text})
        try:
            async with client.stream("POST", address, content=body) as response:
                await _check(response)
                await _listen(response, 2 * rate, hear)
        except httpx2.ConnectError as error:
            place = address.netloc.decode()
            raise TalkportError(f"Cannot connect to {place}: {_cause(error)}.") from error
        except httpx2.RequestError as error:
            raise TalkportError(f"The answer broke off: {_cause(error)}.") from error

    # Without the environment's proxy, which would be measured too.
    options: dict[str, Any] = {"limits": _LIMITS, "timeout": None, "trust_env": False}
    async with httpx2.AsyncClient(headers=headers, **options) as client:
        yield speak


def _route(url: str) -> httpx2.URL:
    try:
        given = httpx2.URL(url)
    except httpx2.InvalidURL as error:
        raise InputError(f"--url cannot be used: {first_line(error)}.") from error
    base = given.path.rstrip("/") or "/v1"
    return given.copy_with(path=base.removesuffix(_ROUTE) + _ROUTE)


async def _check(response: httpx2.Response) -> None:
    if (status := response.status_code) != 200:
        await response.aread()
        advice = {
            401: " Give its key as --api-key.",
            404: f" The request went to {response.url.path}. For Triton, give grpc://HOST:PORT.",
        }
        message = f"The server answered {status}: {_reason(response).rstrip('.')}."
        failure = BusyError if status in (429, 503) else TalkportError
        raise failure(message + advice.get(status, ""))


def _reason(response: httpx2.Response) -> str:
    with contextlib.suppress(ValueError, LookupError, TypeError):
        return str(response.json()["error"]["message"])
    return response.text.strip()[:300] or response.reason_phrase


async def _listen(
    response: httpx2.Response, bytes_a_second: int, hear: Callable[[float], None]
) -> None:
    """A WAV's header is not audio, and may come long before any. It outranks the media type."""
    pieces, start = response.aiter_bytes(), b""
    async for piece in pieces:
        start += piece
        if header := _WAV_HEADER.match(start):
            start = start[header.end() :]
            bytes_a_second = int.from_bytes(header[1], "little") or bytes_a_second
            break
        if not b"RIFF".startswith(start[:4]):
            _check_bare(response.headers.get("content-type", ""), start)
            break
    else:
        return
    hear(len(start) / bytes_a_second)
    async for piece in pieces:
        hear(len(piece) / bytes_a_second)


def _check_bare(kind: str, start: bytes) -> None:
    found = next((name for mark, name in _COMPRESSED.items() if start.startswith(mark)), None)
    if found or not _UNCOMPRESSED.search(kind):
        raise TalkportError(
            f"The server sent {found or kind}, but only 16-bit PCM and WAV can be timed. "
            "Try --field response_format=wav."
        )


def _cause(error: BaseException) -> str:
    """The outer errors say only that it failed."""
    while isinstance(inner := error.__cause__ or error.__context__, Exception):
        error = inner
    error = error.exceptions[0] if isinstance(error, ExceptionGroup) else error
    if isinstance(error, ConnectionError) and error.errno:  # which asyncio words as it likes
        return os.strerror(error.errno)
    return first_line(error)
