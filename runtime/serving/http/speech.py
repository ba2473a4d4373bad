"""The response to `POST /v1/audio/speech`: audio as it is made, events, or a whole file."""

import asyncio
import base64
import contextlib
import functools

from fastapi import Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from talkport.runtime.serving.http.errors import ApiError, log
from talkport.runtime.serving.http.fields import MEDIA_TYPES, SpeechRequest
from talkport.runtime.serving.http.responses import EVENTS, event, response_start, until_hang_up
from talkport.runtime.serving.http.speaking import Speaking, SpeechService

_LINGER_SECONDS = 2  # a browser discards the events that it has not read when a connection breaks


class SpeechResponse(Response):
    """The status line waits for the first audio, so that any earlier failure gets its own."""

    def __init__(self, service: SpeechService, fields: SpeechRequest, http_version: str) -> None:
        super().__init__()
        self._service, self._fields = service, fields
        self._events, self._whole = fields.stream_format == "sse", _is_whole(fields, http_version)
        self._speaking = Speaking(fields, self._audio, fields.input, self._whole)
        self._started = False

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        hang_up = functools.partial(until_hang_up, receive)
        self._send = send
        try:
            last = await self._service.speak(self._speaking, hang_up)
        except ClientDisconnect:
            return
        except ApiError as error:
            if not self._started:
                raise
            if self._events:
                await self._write(event(error.event()), more=True)
                with contextlib.suppress(TimeoutError, ClientDisconnect):
                    await asyncio.wait_for(hang_up(), _LINGER_SECONDS)
            # Without its last chunk the connection is dropped, which clients take as an error.
            log.warning("Warning: A response was broken off. %s", error)
            return
        await self._write(event(last) if self._events else b"", more=False)

    async def _audio(self, data: bytes) -> None:
        if self._events:
            data = event({"type": "speech.audio.delta", "audio": base64.b64encode(data).decode()})
        await self._write(data, more=True)

    async def _write(self, data: bytes, *, more: bool) -> None:
        if not self._started:
            self._started = True
            kind = EVENTS if self._events else MEDIA_TYPES[self._fields.response_format]
            await self._send(
                response_start(kind, self._speaking.ignored, len(data) if self._whole else None)
            )
        await self._send({"type": "http.response.body", "body": data, "more_body": more})


def _is_whole(fields: SpeechRequest, http_version: str) -> bool:
    if fields.stream_format == "sse":
        if fields.stream is False:
            raise ApiError(400, "invalid_value", "Events are always streamed.", "stream")
        return False
    if http_version == "1.0":  # it has no chunks, so a broken stream would look like a finished one
        return True
    if fields.stream is not None:
        return not fields.stream
    # A streamed FLAC cannot give its length, without which libsndfile does not read it.
    return fields.response_format == "flac" and fields.stream_format is None
