"""The WebSocket `/v1/realtime`, which carries many turns. A bad event never ends it."""

import asyncio
import collections
import contextlib
import functools
import json
from collections.abc import Mapping
from typing import Any, NoReturn

from fastapi import WebSocket, WebSocketDisconnect
from starlette.requests import ClientDisconnect
from starlette.websockets import WebSocketState

from talkport import FLUSH
from talkport.runtime.serving.http.errors import ApiError, api_error
from talkport.runtime.serving.http.fields import read_json
from talkport.runtime.serving.http.realtime.config import RealtimeFields, describe, updated
from talkport.runtime.serving.http.realtime.conversation import (
    Conversation,
    Item,
    Message,
    read_message,
)
from talkport.runtime.serving.http.realtime.turn import Turn, new_id
from talkport.runtime.serving.http.responses import CLOSE_CODES, first_to_end, receive_message
from talkport.runtime.serving.http.seats import Seat
from talkport.runtime.serving.http.speaking import SpeechService

Event = Mapping[str, Any]

_TURNS_AHEAD = 16  # that may wait to be spoken
_NOTHING_TO_SAY = (
    "This server says only the text that it is given, and instructions only set how. "
    "Add a user's message with conversation.item.create, or put one in response.input."
)
_KINDS = {dict: "an object", list: "a list", str: "a text", int | float: "a number"}


class RealtimeSession:
    """One connection. Its turns are spoken one after another."""

    def __init__(self, socket: WebSocket, service: SpeechService) -> None:
        self._socket, self._service = socket, service
        self._seat: Seat = socket.scope["seat"]
        self._id, self._fields = new_id("sess"), RealtimeFields(response_format="pcm")
        self._conversation = Conversation()
        self._turns: collections.deque[Turn] = collections.deque()  # the first is being spoken
        self._open: Turn | None = None  # whose text is still arriving
        self._open_settings: Event = {}
        self._turn_added = asyncio.Event()
        self._handlers = {  # with the fields that each takes
            "session.update": (self._update, "session"),
            "conversation.item.create": (self._create_item, "item previous_item_id"),
            "conversation.item.retrieve": (self._retrieve_item, "item_id"),
            "conversation.item.delete": (self._delete_item, "item_id"),
            "conversation.item.truncate": (self._truncate, "item_id content_index audio_end_ms"),
            "response.create": (self._respond, "response"),
            "response.cancel": (self._cancel, "response_id"),
            "input_text_buffer.append": (self._append, "text response"),
            "input_text_buffer.flush": (self._flush, "text response"),
            "input_text_buffer.commit": (self._commit, "text response"),
        }

    async def run(self) -> None:
        with contextlib.suppress(WebSocketDisconnect, ClientDisconnect, ApiError):
            offered = self._socket.scope.get("subprotocols", ())
            await self._socket.accept("realtime" if "realtime" in offered else None)
            self._seat.end_job()
            await self._emit("session.created", session=self._describe())
            why = await first_to_end(self._listen(), self._speak(), self._seat.dismissal())
            await self._socket.close(CLOSE_CODES[why.status], str(why))

    async def _listen(self) -> NoReturn:
        while True:
            message, event = await receive_message(self._socket), {}
            try:
                await self._handle(event := read_json(message))
            except Exception as error:
                cause = {"event_id": event.get("event_id")}
                await self._emit("error", error=api_error(error).fields | cause)

    async def _handle(self, event: Event) -> None:
        if (kind := str(event.get("type"))) not in self._handlers:
            advice = f"This server only speaks, and takes: {', '.join(self._handlers)}."
            raise ApiError(400, "invalid_event", advice, "type")
        handle, names = self._handlers[kind]
        taken = "type", "event_id", *names.split()
        for name, value in event.items():
            if name not in taken and value is not None:  # it might be words left unsaid
                advice = f"{kind} has no field {name[:60]!a}. These are taken: {', '.join(taken)}."
                raise ApiError(400, "unknown_parameter", advice, name)
        await handle(event)

    async def _speak(self) -> NoReturn:
        while True:
            await self._turn_added.wait()
            self._turn_added.clear()
            while self._turns:
                turn = self._turns[0]
                await turn.run(self._service, functools.partial(self._announce, turn))
                self._turns.popleft()
                self._seat.end_job()

    async def _emit(self, kind: str, **fields: Any) -> None:
        if self._socket.application_state is WebSocketState.CONNECTED:
            with contextlib.suppress(WebSocketDisconnect):  # `_listen` hears of it too
                await self._socket.send_text(
                    json.dumps({"type": kind, "event_id": new_id("event"), **fields})
                )

    async def _announce(self, item: Item, kind: str) -> None:
        if item in self._conversation.items:
            before = self._conversation.id_before(item)
            await self._emit(kind, item=item.describe(), previous_item_id=before)

    def _describe(self) -> dict[str, Any]:
        model = self._service.tts.name
        kind = {"id": self._id, "object": "realtime.session", "type": "realtime", "model": model}
        speech = {"instructions": self._fields.instructions, "audio": describe(self._fields)}
        return kind | speech | {"output_modalities": ["audio"]}

    async def _update(self, event: Event) -> None:
        fields = self._overridden(_field(event, "session", dict))
        self._seat.begin_job(refusable=False)  # or the next turn would have the wrong voice
        try:
            ignored = await self._service.check(fields)
        finally:
            self._seat.end_job()
        self._fields = fields
        await self._emit("session.updated", session=self._describe(), ignored=sorted(set(ignored)))

    async def _create_item(self, event: Event) -> None:
        item = read_message(_field(event, "item", dict))
        if item.pending:
            waiting = sum(len(other.text) + 1 for other in self._conversation.pending)
            self._check_text(waiting + len(item.text))
        self._conversation.add(item, event.get("previous_item_id"))
        await self._announce(item, "conversation.item.added")
        await self._announce(item, "conversation.item.done")

    async def _retrieve_item(self, event: Event) -> None:
        await self._emit("conversation.item.retrieved", item=self._item(event).describe())

    async def _delete_item(self, event: Event) -> None:
        self._conversation.items.remove(item := self._item(event))
        await self._emit("conversation.item.deleted", item_id=item.item_id)

    async def _truncate(self, event: Event) -> None:
        turn, end = self._item(event), _field(event, "audio_end_ms", int | float)
        if not isinstance(turn, Turn) or event.get("content_index"):
            message = "Only a response's audio can be truncated, at the content_index 0."
            raise ApiError(400, "invalid_value", message, "item_id")
        turn.truncate(end)
        place = {"item_id": turn.item_id, "content_index": 0, "audio_end_ms": round(end)}
        await self._emit("conversation.item.truncated", **place, transcript=turn.text)

    def _item(self, event: Event) -> Item:
        return self._conversation.find(_field(event, "item_id", str), "item_id")

    async def _respond(self, event: Event) -> None:
        given = _field(event, "response", dict, {})
        items: list[Item] = [*self._conversation.pending]
        if given.get("input") is not None:
            items = list(map(self._conversation.read_input, _field(given, "input", list)))
        if not (items := [item for item in items if item.role != "system"]):
            raise ApiError(400, "invalid_value", _NOTHING_TO_SAY, "response.input")
        texts = {item: item.text for item in set(items)}  # it may refer to one many times
        self._check_text(sum(len(texts[item]) for item in items))
        self._begin(given | {"input": None}, "\n\n".join(map(texts.__getitem__, items)))
        for item in items:
            if isinstance(item, Message):
                item.pending = False

    async def _cancel(self, event: Event) -> None:
        """Without a response's id, all that have not ended."""
        name = event.get("response_id")
        turns = [turn for turn in self._turns if name in (None, turn.id)]
        if self._open and name in (None, self._open.id):
            self._open = None
        elif not turns:
            raise ApiError(400, "response_cancel_not_active", "There is no response to cancel.")
        for turn in turns:
            turn.cancel()

    async def _append(self, event: Event) -> None:
        self._write(event, _field(event, "text", str))

    async def _flush(self, event: Event) -> None:
        if (text := _field(event, "text", str, "")) or self._open:
            self._write(event, text).add(FLUSH)

    async def _commit(self, event: Event) -> None:
        self._write(event, _field(event, "text", str, "")).add(None)
        self._open = None

    def _write(self, event: Event, text: str) -> Turn:
        """To the open turn, which it opens if need be."""
        given = _field(event, "response", dict, {})
        self._check_text(len(text) + (self._open.characters if self._open else 0))
        if not self._open:
            self._open, self._open_settings = self._begin(given, None), given
        elif given and given != self._open_settings:
            message = "The open turn began with another response object. Commit that turn first."
            raise ApiError(400, "invalid_value", message, "response")
        self._open.add(text)
        return self._open

    def _begin(self, given: Event, text: str | None) -> Turn:
        self._check_text(len(text or ""))
        if len(self._turns) > _TURNS_AHEAD:
            raise ApiError(429, "server_busy", f"{_TURNS_AHEAD} responses are waiting already.")
        if (conversation := given.get("conversation")) not in (None, "auto", "none"):
            message = "conversation must be auto or none."
            raise ApiError(400, "invalid_value", message, "response.conversation")
        turn = Turn(self._overridden(given), self._emit, text, given.get("metadata"))
        try:
            self._seat.begin_job()
        except ApiError as error:
            if error.code != "server_busy":
                raise
            turn.refusal = error  # of all its text, or a later piece might be spoken alone
            self._seat.begin_job(refusable=False)
        self._turns.append(turn)
        if conversation != "none":
            self._conversation.add(turn)
        self._turn_added.set()
        return turn

    def _overridden(self, given: Event) -> RealtimeFields:
        return updated(self._fields, given, strict=self._service.settings.strict)

    def _check_text(self, characters: int) -> None:
        self._service.settings.limits.check_text(characters, "text")


def _field(event: Event, name: str, kind: Any, default: Any = None) -> Any:
    value = default if event.get(name) is None else event[name]
    if not isinstance(value, kind):
        raise ApiError(400, "invalid_value", f"{name} must be {_KINDS[kind]}.", name)
    return value
