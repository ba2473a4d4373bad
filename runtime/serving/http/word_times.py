"""The response to a speech request with `word_times`: the whole file and its words, as JSON."""

import asyncio
import base64
import contextlib
import functools
import json
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from fastapi import Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from talkport import Chunk
from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.fields import SpeechRequest
from talkport.runtime.serving.http.responses import first_to_end, response_start, until_hang_up
from talkport.runtime.serving.http.speaking import Speaking, SpeechService

# Requests that waited for the aligner on the loop's own threads would starve the streams of them.
_ALIGNING = ThreadPoolExecutor(1, "talkport-aligner")


class TimedSpeechResponse(Response):
    def __init__(self, service: SpeechService, fields: SpeechRequest) -> None:
        super().__init__()
        if service.settings.aligner is None:
            message = "This server does not time words. Start it with --word-times."
            raise ApiError(400, "invalid_value", message, "word_times")
        if fields.stream or fields.stream_format == "sse":
            message = "Words are timed only in a whole response. Do not ask for a stream."
            raise ApiError(400, "invalid_value", message, "word_times")
        self._service, self._fields, self._aligner = service, fields, service.settings.aligner
        self._audio, self._chunks = bytearray(), list[Chunk]()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        fields, hang_up = self._fields, functools.partial(until_hang_up, receive)
        speaking = Speaking(fields, self._keep, fields.input, True, on_chunk=self._chunks.append)
        with contextlib.suppress(ClientDisconnect):
            done = await self._service.speak(speaking, hang_up)
            body = await first_to_end(self._reply(done), hang_up())
            await send(response_start("application/json", speaking.ignored, len(body)))
            await send({"type": "http.response.body", "body": body})

    async def _keep(self, audio: bytes) -> None:
        self._audio += audio

    async def _reply(self, done: dict[str, Any]) -> bytes:
        return await asyncio.get_running_loop().run_in_executor(_ALIGNING, self._json, done)

    def _json(self, done: dict[str, Any]) -> bytes:
        fields, options = self._fields, self._fields.options()
        words = self._aligner.words(
            self._chunks,
            fields.input,
            language=options["language"] or self._service.voices.persona(fields.voice).language,
            plain=options["plain"],
            cut=done["finish_reason"] != "stop",
        )
        reply = {name: value for name, value in done.items() if name != "type"}
        reply["words"] = [{"word": w.text, "start": w.start, "end": w.end} for w in words]
        return json.dumps(reply | {"audio": base64.b64encode(self._audio).decode()}).encode()
