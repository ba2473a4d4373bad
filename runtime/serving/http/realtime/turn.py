"""One response: its text as it arrives, its events, and which words had been heard by when."""

import asyncio
import base64
import itertools
import math
import secrets
from collections.abc import Awaitable, Callable
from dataclasses import replace
from typing import Any, NoReturn

from starlette.requests import ClientDisconnect

from talkport import Segment
from talkport.runtime.serving.http.errors import ApiError
from talkport.runtime.serving.http.realtime.config import RealtimeFields, describe
from talkport.runtime.serving.http.speaking import Speaking, SpeechService
from talkport.runtime.spacing import space_after, words
from talkport.runtime.text.checks import ROOMY

Emit = Callable[..., Awaitable[None]]  # takes an event's type and its fields


def new_id(kind: str) -> str:
    return f"{kind}_{secrets.token_hex(10)}"


def describe_item(
    name: str, role: str, status: str, content: list[dict[str, str]]
) -> dict[str, Any]:
    kind = {"object": "realtime.item", "type": "message", "role": role}
    return {"id": name, **kind, "status": status, "content": content}


class Turn:
    """Its text is whole if it is given at the start."""

    role = "assistant"

    def __init__(self, fields: RealtimeFields, emit: Emit, text: str | None, metadata: Any) -> None:
        self.id, self.item_id = new_id("resp"), new_id("item")
        self.characters = len(text or "")
        self.refusal: ApiError | None = None  # with which it fails in its turn
        self._fields, self._emit, self._metadata = fields, emit, metadata
        self._cancelled = asyncio.Event()
        self._speaking = Speaking(fields, self._audio, text, on_sentence=self._sentence)
        self._sentences: list[Segment] = []
        self._status, self._heard = "in_progress", math.inf  # seconds, after a truncation
        self._place = {"response_id": self.id, "output_index": 0}
        self._part = self._place | {"item_id": self.item_id, "content_index": 0}

    def add(self, fragment: str | None) -> None:
        """None ends the text."""
        self.characters += len(fragment or "")
        self._speaking.push(fragment)

    def cancel(self) -> None:
        self._cancelled.set()

    @property
    def text(self) -> str:
        """Sentences are timed exactly. Within one, the words are taken to come at an even pace."""
        spoken = [*self._sentences, self._as_far_as_spoken(self._speaking.open_segment)]
        heard = ""
        for sentence in spoken:
            heard = (heard + space_after(heard) + _until(sentence, self._heard)).strip()
        return heard

    def truncate(self, milliseconds: float) -> None:
        made = math.ceil(1000 * self._speaking.open_segment.end)
        if not 0 <= milliseconds <= made:
            message = f"audio_end_ms is {milliseconds}, but this item's audio lasts {made} ms."
            raise ApiError(400, "invalid_value", message, "audio_end_ms")
        self._heard = milliseconds / 1000

    def describe(self) -> dict[str, Any]:
        begun = self._status != "in_progress" or self.text
        content = [{"type": "output_audio", "transcript": self.text}] if begun else []
        return describe_item(self.item_id, self.role, self._status, content)

    async def run(self, service: SpeechService, announce: Callable[[str], Awaitable[None]]) -> None:
        """`announce` sends an event about its item, if that is in the conversation."""
        emit = self._emit
        await emit("response.created", response=self._response("in_progress", []))
        await emit("response.output_item.added", **self._place, item=self.describe())
        await announce("conversation.item.added")
        await emit(
            "response.content_part.added", **self._part, part={"type": "audio", "transcript": ""}
        )
        status, details = "completed", dict[str, Any]()
        try:
            if self.refusal:
                service.metrics.note_outcome(self.refusal.outcome)
                raise self.refusal
            done = await service.speak(self._speaking, self._until_cancelled)
            if done["finish_reason"] == "max_frames":
                status, details = "incomplete", {"reason": "max_output_tokens"}
        except ClientDisconnect:
            status, details = "cancelled", {"reason": "client_cancelled"}
        except ApiError as error:
            status, details = "failed", {"error": error.fields}
        if (unfinished := self._speaking.open_segment).text:
            await self._sentence(self._as_far_as_spoken(unfinished))
        self._status = "completed" if status == "completed" else "incomplete"
        transcript, item = self.text, self.describe()
        await emit("response.output_audio.done", **self._part)
        await emit("response.output_audio_transcript.done", **self._part, transcript=transcript)
        await emit(
            "response.content_part.done",
            **self._part,
            part={"type": "audio", "transcript": transcript},
        )
        await emit("response.output_item.done", **self._place, item=item)
        await announce("conversation.item.done")
        ending = {
            "status_details": {"type": status} | details if details else None,
            "usage": self._speaking.usage,
        }
        response, ignored = self._response(status, [item]) | ending, set(self._speaking.ignored)
        await emit("response.done", response=response, ignored=sorted(ignored))

    def _as_far_as_spoken(self, unfinished: Segment) -> Segment:
        """Its audio has not ended, so its pace is taken to be that of the sentences before it."""
        if not unfinished.text:  # and its speed may be one that was refused
            return unfinished
        allowed = sum(ROOMY.seconds(sentence.text) for sentence in self._sentences)
        pace = unfinished.start / allowed if allowed else 0.5 / self._fields.speed
        likely_end = unfinished.start + pace * ROOMY.seconds(unfinished.text)
        return replace(unfinished, text=_until(replace(unfinished, end=likely_end), unfinished.end))

    async def _until_cancelled(self) -> NoReturn:
        await self._cancelled.wait()
        raise ClientDisconnect

    async def _audio(self, data: bytes) -> None:
        await self._emit(
            "response.output_audio.delta", **self._part, delta=base64.b64encode(data).decode()
        )

    async def _sentence(self, sentence: Segment) -> None:
        self._speaking.open_segment = Segment("", sentence.end, sentence.end)
        if sentence.text:
            text = space_after(self._sentences[-1].text if self._sentences else "") + sentence.text
            self._sentences.append(sentence)
            times = {
                "audio_start_ms": round(1000 * sentence.start),
                "audio_end_ms": round(1000 * sentence.end),
            }
            await self._emit(
                "response.output_audio_transcript.delta", **self._part, delta=text, **times
            )

    def _response(self, status: str, output: list[dict[str, Any]]) -> dict[str, Any]:
        fields = {"id": self.id, "object": "realtime.response", "status": status, "output": output}
        audio = {"output_modalities": ["audio"], "audio": describe(self._fields)}
        return fields | audio | {"metadata": self._metadata}


def _until(segment: Segment, seconds: float) -> str:
    """The words of it that have been said in full."""
    if seconds + 1e-3 >= segment.end:  # times are sent in whole milliseconds
        return segment.text
    if seconds <= segment.start:
        return ""
    said = len(segment.text) * (seconds - segment.start) / (segment.end - segment.start)
    ends = itertools.accumulate(map(len, words(segment.text)))
    return segment.text[: max((end for end in ends if end <= said), default=0)]
