"""The WebSocket that speaks text while it still arrives. A connection carries one speech."""

import asyncio
import contextlib
from typing import Any, NoReturn

from fastapi import WebSocket, WebSocketDisconnect, status
from starlette.requests import ClientDisconnect
from starlette.websockets import WebSocketState

from talkport import FLUSH
from talkport.runtime.options import TEXT_TIMEOUT
from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.fields import LiveStart, LiveText, parse_json
from talkport.runtime.serving.http.responses import CLOSE_CODES, first_to_end, receive_message
from talkport.runtime.serving.http.seats import Seat
from talkport.runtime.serving.http.speaking import Speaking, SpeechService


class _Cancelled(ClientDisconnect):
    """The client asked for that, and is still there."""


class LiveSession:
    """One connection. It is idle until it starts, and again until it has text."""

    def __init__(self, socket: WebSocket, service: SpeechService) -> None:
        self._socket, self._service, self._settings = socket, service, service.settings
        self._seat: Seat = socket.scope["seat"]

    async def run(self) -> None:
        with contextlib.suppress(WebSocketDisconnect, ClientDisconnect):
            await self._socket.accept()
            try:
                done = await first_to_end(self._speak(), self._until_dismissed())
            except ApiError as error:
                if self._socket.client_state is not WebSocketState.DISCONNECTED:
                    await self._socket.send_json(error.event())
                    await self._socket.close(
                        CLOSE_CODES.get(error.status, status.WS_1008_POLICY_VIOLATION)
                    )
                return
            await self._socket.send_json(done)
            await self._socket.close()

    async def _speak(self) -> dict[str, Any]:
        self._seat.end_job()
        with self._service.metrics.counting_failure():
            speaking = Speaking(await self._start(), self._audio, on_open=self._seat.end_job)
            self._seat.begin_job()
        try:
            done = await self._service.speak(speaking, lambda: self._listen(speaking))
        except _Cancelled:
            done = {"type": "speech.audio.done", "finish_reason": "cancelled"}
        return done | ({"ignored": sorted(set(speaking.ignored))} if speaking.ignored else {})

    async def _until_dismissed(self) -> NoReturn:
        raise await self._seat.dismissal()

    async def _start(self) -> LiveStart:
        try:
            async with asyncio.timeout(TEXT_TIMEOUT):
                message = await receive_message(self._socket)
        except TimeoutError:
            message = f"No speech.start came within {TEXT_TIMEOUT:.0f} s."
            raise ApiError(408, "invalid_request", message) from None
        return parse_json(LiveStart, message, strict=self._settings.strict)

    async def _audio(self, data: bytes) -> None:
        with contextlib.suppress(WebSocketDisconnect):  # `_listen` hears of it too, and cancels
            await self._socket.send_bytes(data)

    async def _listen(self, speaking: Speaking) -> NoReturn:
        characters, begun, ended = 0, False, False
        while True:
            # A misspelt field here would be words left unsaid.
            message = parse_json(LiveText, await receive_message(self._socket), strict=True)
            if message.type == "speech.cancel":
                raise _Cancelled
            if not begun:
                begun = True
                self._seat.begin_job()
            if ended:
                advice = (
                    "A message came after speech.text.done. Open a new connection for each speech."
                )
                raise ApiError(400, "invalid_request", advice)
            self._settings.limits.check_text(characters := characters + len(message.text), "text")
            speaking.push(message.text)
            if ended := message.type == "speech.text.done":
                speaking.push(None)
            elif message.type == "speech.text.flush":
                speaking.push(FLUSH)
