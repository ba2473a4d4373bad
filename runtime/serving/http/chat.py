"""OpenAI's chat completions, whole or as events. Media come in the request; nothing is fetched."""

import asyncio
import base64
import collections
import contextlib
import itertools
import json
import secrets
import time
from collections.abc import Mapping
from typing import Any

from fastapi import Request, Response
from starlette.requests import ClientDisconnect
from starlette.types import Receive, Scope, Send

from talkport import Chat, Reply, Sampling, Synthesizer
from talkport.errors import InputError
from talkport.runtime.audio.encoder import AudioEncoder
from talkport.runtime.reader import in_thread
from talkport.runtime.results import CUT_SHORT, NO_THINKER
from talkport.runtime.serving.http.chat_fields import AudioFields, ChatRequest
from talkport.runtime.serving.http.errors import ApiError, api_error
from talkport.runtime.serving.http.fields import parse_json
from talkport.runtime.serving.http.limits import limited
from talkport.runtime.serving.http.responses import (
    EVENTS,
    event,
    first_to_end,
    in_thread_to_end,
    response_start,
    until_hang_up,
)
from talkport.runtime.serving.http.settings import Settings
from talkport.runtime.serving.http.voices import Voices, is_default_voice
from talkport.warnings import noting_ignored_options, redirected_warnings

_UPLOAD = "upload:"
_TRANSCRIPTS_KEPT, _TRANSCRIPT_SECONDS = 1024, 3600
_PREPARING = 2  # requests whose media are decoded at once
# Three samples are eight base64 characters, so that clients may join the pieces before decoding.
_WHOLE_BYTES = 6


class ChatService:
    """What the route's requests share."""

    def __init__(self, tts: Synthesizer, voices: Voices | None, settings: Settings) -> None:
        self._voices = voices
        self.tts, self._limits, self.strict = tts, settings.limits, settings.strict
        self.preparing = asyncio.Semaphore(_PREPARING)
        # By id. A client refers to a spoken reply by that alone in the turns that follow.
        self._transcripts: collections.OrderedDict[str, str] = collections.OrderedDict()

    async def respond(self, request: Request) -> Response:
        if not self.tts.can_chat:
            raise InputError(NO_THINKER)
        request, uploads = limited(request, self._limits.upload), {}
        if request.headers.get("content-type", "").lower().startswith("multipart/form-data"):
            async with request.form(max_files=64, max_part_size=self._limits.upload) as form:
                for name, part in form.multi_items():
                    if name in uploads:
                        raise InputError(f"The form has two fields {name[:60]!a}. Rename one.")
                    uploads[name] = part.encode() if isinstance(part, str) else await part.read()
            if (body := uploads.pop("request", None)) is None:
                message = "A form must have the request's JSON in its field `request`."
                raise ApiError(400, "missing_parameter", message, "request")
        else:
            body = await request.body()
        fields = parse_json(ChatRequest, body, strict=self.strict)
        fields.messages = list(map(self._with_transcript, fields.messages))
        return _ChatResponse(self, fields, uploads)

    def speaker(self, name: str | None) -> str | None:
        """Who a voice's name stands for, which may be an alias or the default."""
        name = self._voices.persona(name).voice if self._voices else name
        return None if is_default_voice(name) else name

    def remember(self, audio_id: str, transcript: str) -> None:
        self._transcripts[audio_id] = transcript
        if len(self._transcripts) > _TRANSCRIPTS_KEPT:
            self._transcripts.popitem(last=False)

    def _with_transcript(self, message: Any) -> Any:
        match message:
            case {"role": "assistant", "audio": dict(audio)} if not message.get("content"):
                text = audio.get("transcript") or self._transcripts.get(str(audio.get("id")))
                if not (text or message.get("tool_calls")):
                    advice = "This server no longer has that audio. Send its text as the content."
                    raise ApiError(400, "invalid_value", advice, "messages")
                return message | {"content": text}
        return message


class _ChatResponse(Response):
    """A stream's status line waits for the first token, so that an earlier failure gets its own."""

    def __init__(self, service: ChatService, fields: ChatRequest, uploads: Mapping[str, bytes]):
        super().__init__()
        self._service, self._fields, self._uploads = service, fields, uploads
        self._tts, self._audio = service.tts, fields.audio or AudioFields()
        name, now = secrets.token_hex(12), int(time.time())
        self._header = {"id": f"chatcmpl-{name}", "created": now, "model": self._tts.name}
        self._audio_id, self._expiry = f"audio_{name}", now + _TRANSCRIPT_SECONDS
        self._started, self._ignored = False, fields.unknown
        self._unused, self._chats = set(uploads), contextlib.ExitStack()

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        self._send = send
        try:
            reply = self._stream() if self._fields.stream else self._whole()
            with self._chats:
                await first_to_end(reply, until_hang_up(receive))
        except ClientDisconnect:
            pass
        except Exception as error:
            if not self._started:
                raise
            await self._write(event({"error": api_error(error).fields}), more=False)

    async def _whole(self) -> None:
        reply = await self._finish(await self._open())
        message = reply.message | {"refusal": None}
        if reply.speech:
            encoder = self._encoder(self._audio.format, whole=True)
            await asyncio.to_thread(encoder.encode, reply.speech.audio)
            data = base64.b64encode(await asyncio.to_thread(encoder.finish)).decode()
            audio = {"id": self._audio_id, "expires_at": self._expiry, "data": data}
            message["audio"] = audio | {"transcript": reply.speech.text}
        choice = {"index": 0, "message": message, "finish_reason": _finish_reason(reply)}
        fields = {"object": "chat.completion", "choices": [choice], "usage": _usage(reply)}
        body, self._started = json.dumps(self._header | fields).encode(), True
        await self._send(response_start("application/json", self._ignored, len(body)))
        await self._write(body, more=False)

    async def _stream(self) -> None:
        fields, held, calls = self._fields, b"", itertools.count()
        form = self._audio.format if "format" in self._audio.model_fields_set else "pcm16"
        chat = await self._open()
        encoder = self._encoder(form, whole=False) if fields.wants_speech else None
        async for chunk in chat:
            if chunk.text:
                spoken = {"audio": {"transcript": chunk.text}}
                await self._delta({"content": chunk.text} | (spoken if chunk.spoken else {}))
            elif call := chunk.tool_call:
                await self._delta({"tool_calls": [{"index": next(calls)} | call.as_dict()]})
            elif encoder:
                held += await asyncio.to_thread(encoder.encode, chunk.audio)
                whole = len(held) - len(held) % _WHOLE_BYTES
                await self._sound(held[:whole])
                held = held[whole:]
        reply = await self._finish(chat)
        if encoder:
            await self._sound(held + await asyncio.to_thread(encoder.finish))
            await self._delta({"audio": {"expires_at": self._expiry}})
        await self._delta({}, _finish_reason(reply))
        if fields.stream_options.include_usage:
            await self._chunk({"choices": [], "usage": _usage(reply)})
        await self._write(b"data: [DONE]\n\n", more=False)

    async def _open(self) -> Chat:
        async with self._service.preparing if self._fields.has_media else contextlib.nullcontext():
            chat = await in_thread_to_end(lambda: self._chats.enter_context(self._start()))
        if self._unused:
            name = min(self._unused)[:60]
            raise InputError(
                f"No message uses the form's field {name!a}. Cite it as {_UPLOAD}NAME."
            )
        return chat

    def _start(self) -> Chat:
        fields = self._fields
        given = fields.model_dump(include={"seed", "temperature", "top_k", "top_p", "greedy"})
        speaker = self._service.speaker(fields.speaker) if fields.wants_speech else None
        ignored = None if self._service.strict else self._ignored
        with noting_ignored_options(ignored), redirected_warnings(lambda message: None):
            return self._tts.chat(
                fields.messages,
                speaker=speaker,
                sampling=Sampling(**given),
                speech=fields.wants_speech,
                audio_in_video=fields.audio_in_video,
                max_tokens=fields.max_completion_tokens or fields.max_tokens,
                read_media=self._find,
                tools=fields.tools,
                tool_choice=fields.tool_choice,
                parallel_tool_calls=fields.parallel_tool_calls,
                stop=fields.stop,
                prompt_cache_key=fields.prompt_cache_key or fields.user,
            )

    def _find(self, name: str) -> bytes:
        if not name.startswith(_UPLOAD) or name.removeprefix(_UPLOAD) not in self._uploads:
            raise InputError(
                f"This server reads no files and fetches no URLs, such as {name[:60]!a}. "
                f"Give a data URL, or {_UPLOAD}NAME for the field NAME of a form."
            )
        self._unused.discard(name.removeprefix(_UPLOAD))
        return self._uploads[name.removeprefix(_UPLOAD)]

    async def _finish(self, chat: Chat) -> Reply:
        reply = await in_thread(chat.result)
        if reply.speech:
            self._service.remember(self._audio_id, reply.text)
        return reply

    def _encoder(self, form: str, *, whole: bool) -> AudioEncoder:
        rate = self._tts.sample_rate
        return AudioEncoder(f".{form.removesuffix('16')}", rate, None, whole=whole)

    async def _sound(self, data: bytes) -> None:
        if data:
            await self._delta({"audio": {"data": base64.b64encode(data).decode()}})

    async def _delta(self, delta: dict[str, Any], finish_reason: str | None = None) -> None:
        if not self._started:  # clients join the texts of all deltas, so these are sent once
            delta = {"role": "assistant"} | delta
            if self._fields.wants_speech:
                delta["audio"] = {"id": self._audio_id} | delta.get("audio", {})
        await self._chunk(
            {"choices": [{"index": 0, "delta": delta, "finish_reason": finish_reason}]}
        )

    async def _chunk(self, fields: dict[str, Any]) -> None:
        await self._write(event(self._header | {"object": "chat.completion.chunk"} | fields))

    async def _write(self, data: bytes, *, more: bool = True) -> None:
        if not self._started:
            self._started = True
            await self._send(response_start(EVENTS, self._ignored))
        await self._send({"type": "http.response.body", "body": data, "more_body": more})


def _finish_reason(reply: Reply) -> str:
    if reply.finish_reason == "tool_calls":  # they are whole, whatever became of the speech
        return "tool_calls"
    speech_cut = reply.speech and reply.speech.finish_reason in CUT_SHORT
    return "stop" if reply.finish_reason == "stop" and not speech_cut else "length"


def _usage(reply: Reply) -> dict[str, Any]:
    return {
        "prompt_tokens": reply.prompt_tokens,
        "completion_tokens": len(reply.tokens),
        "total_tokens": reply.prompt_tokens + len(reply.tokens),
        "prompt_tokens_details": {"cached_tokens": reply.cached_tokens},
    }
