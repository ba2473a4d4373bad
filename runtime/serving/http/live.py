"""The WebSocket that speaks text while it still arrives. A connection carries one speech."""

import asyncio
import contextlib
from collections.abc import AsyncIterator
from typing import NoReturn

from fastapi import WebSocket, WebSocketDisconnect, status
from starlette.requests import ClientDisconnect
from starlette.websockets import WebSocketState

from talkport.runtime.options import TEXT_TIMEOUT
from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.fields import LiveStart, LiveText, parse_json
from talkport.runtime.serving.http.limits import Limits
from talkport.runtime.serving.http.speaking import SpeechService

_CLOSE_CODES = {429: status.WS_1013_TRY_AGAIN_LATER, 500: status.WS_1011_INTERNAL_ERROR}


class LiveSession:
    """One connection."""

    def __init__(self, socket: WebSocket, service: SpeechService, limits: Limits) -> None:
        self._socket, self._service, self._limits = socket, service, limits
        self._fragments: asyncio.Queue[str | None] = asyncio.Queue()

    async def run(self) -> None:
        with contextlib.suppress(WebSocketDisconnect, ClientDisconnect):
            await self._socket.accept()
            try:
                with self._service.metrics.counting_failure():
                    fields = await self._start()
                done = await self._service.speak(
                    self._text(), fields, self._audio, self._listen, whole=False
                )
            except ApiError as error:
                if self._socket.client_state is WebSocketState.DISCONNECTED:
                    return
                await self._socket.send_json(error.event())
                code = _CLOSE_CODES.get(error.status, status.WS_1008_POLICY_VIOLATION)
                await self._socket.close(code)
            else:
                await self._socket.send_json(done)
                await self._socket.close()

    async def _start(self) -> LiveStart:
        try:
            async with asyncio.timeout(TEXT_TIMEOUT):
                return parse_json(LiveStart, await self._receive())
        except TimeoutError:
            message = f"No speech.start came within {TEXT_TIMEOUT:.0f} s."
            raise ApiError(408, "invalid_request", message) from None

    async def _audio(self, data: bytes) -> None:
        with contextlib.suppress(WebSocketDisconnect):  # `_listen` hears of it too, and cancels
            await self._socket.send_bytes(data)

    async def _text(self) -> AsyncIterator[str]:
        while (fragment := await self._fragments.get()) is not None:
            yield fragment

    async def _listen(self) -> NoReturn:
        characters, ended = 0, False
        while not ended:
            message = parse_json(LiveText, await self._receive())
            self._limits.check_text(characters := characters + len(message.text), "text")
            if message.text:
                self._fragments.put_nowait(message.text)
            ended = message.type == "speech.text.done"
        self._fragments.put_nowait(None)
        await self._receive()
        advice = "A message came after speech.text.done. Open a new connection for each speech."
        raise ApiError(400, "invalid_request", advice)

    async def _receive(self) -> str | bytes:
        message = await self._socket.receive()
        if message["type"] == "websocket.disconnect":
            if message["code"] == status.WS_1009_MESSAGE_TOO_BIG:  # uvicorn has closed it
                raise ApiError(413, "request_too_large", "A message was too large.")
            raise ClientDisconnect
        return message.get("text") or message.get("bytes") or ""
