"""The WebSocket `/v1/realtime`, which carries many turns. A bad event never ends it."""

import asyncio
import collections
import contextlib
import json
from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from fastapi import WebSocket, WebSocketDisconnect, status
from starlette.requests import ClientDisconnect
from starlette.websockets import WebSocketState

from talkport import FLUSH
from talkport.runtime.serving.http.errors import ApiError, api_error
from talkport.runtime.serving.http.fields import read_json
from talkport.runtime.serving.http.realtime.config import RealtimeFields, describe, text_of, updated
from talkport.runtime.serving.http.realtime.turn import Turn, new_id
from talkport.runtime.serving.http.responses import first_to_end, receive_message
from talkport.runtime.serving.http.speaking import SpeechService

Event = Mapping[str, Any]

_TURNS_AHEAD, _TURNS_KEPT = 16, 64  # that may wait to be spoken, and that may still be truncated
_POLL_SECONDS = 0.1


class RealtimeSession:
    """One connection. Its turns are spoken one after another."""

    def __init__(
        self, socket: WebSocket, service: SpeechService, draining: Callable[[], bool]
    ) -> None:
        self._socket, self._service, self._draining = socket, service, draining
        self._id, self._fields = new_id("sess"), RealtimeFields(response_format="pcm")
        self._unspoken: dict[str, str] = {}  # the texts of items, by id
        self._turns: collections.deque[Turn] = collections.deque()  # the first is being spoken
        self._recent: collections.deque[Turn] = collections.deque(maxlen=_TURNS_KEPT)
        self._open: Turn | None = None  # whose text is still arriving
        self._turn_added = asyncio.Event()
        self._handlers = {
            "session.update": self._update,
            "conversation.item.create": self._create_item,
            "conversation.item.delete": self._delete_item,
            "conversation.item.truncate": self._truncate,
            "response.create": self._respond,
            "response.cancel": self._cancel,
            "input_text_buffer.append": self._append,
            "input_text_buffer.flush": self._flush,
            "input_text_buffer.commit": self._commit,
        }

    async def run(self) -> None:
        with contextlib.suppress(WebSocketDisconnect, ClientDisconnect, ApiError):
            offered = self._socket.scope.get("subprotocols", ())
            await self._socket.accept("realtime" if "realtime" in offered else None)
            await self._emit("session.created", session=self._describe())
            await first_to_end(self._listen(), self._speak_until_drained())
            await self._socket.close(status.WS_1012_SERVICE_RESTART)

    async def _listen(self) -> NoReturn:
        while True:
            message, event = await receive_message(self._socket), {}
            try:
                event = read_json(message)
                if not (handle := self._handlers.get(str(event.get("type")))):
                    advice = f"This server only speaks, and takes: {', '.join(self._handlers)}."
                    raise ApiError(400, "invalid_event", advice, "type")
                await handle(event)
            except Exception as error:
                cause = {"event_id": event.get("event_id")}
                await self._emit("error", error=api_error(error).fields | cause)

    async def _speak_until_drained(self) -> None:
        while self._turns or not self._draining():
            if self._turns:
                await self._turns[0].run(self._service)
                self._turns.popleft()
            else:
                self._turn_added.clear()
                with contextlib.suppress(TimeoutError):
                    await asyncio.wait_for(self._turn_added.wait(), _POLL_SECONDS)

    async def _emit(self, kind: str, **fields: Any) -> None:
        if self._socket.application_state is WebSocketState.CONNECTED:
            with contextlib.suppress(WebSocketDisconnect):  # `_listen` hears of it too
                await self._socket.send_text(
                    json.dumps({"type": kind, "event_id": new_id("event"), **fields})
                )

    def _describe(self) -> dict[str, Any]:
        model = self._service.tts.name
        kind = {"id": self._id, "object": "realtime.session", "type": "realtime", "model": model}
        speech = {"instructions": self._fields.instructions, "audio": describe(self._fields)}
        return kind | speech | {"output_modalities": ["audio"]}

    async def _update(self, event: Event) -> None:
        fields = self._overridden(_field(event, "session", dict))
        ignored = await asyncio.to_thread(self._service.check, fields)
        self._fields = fields
        await self._emit("session.updated", session=self._describe(), ignored=sorted(set(ignored)))

    async def _create_item(self, event: Event) -> None:
        given = _field(event, "item", dict)
        text, name = text_of(given), str(given.get("id") or new_id("item"))[:64]
        self._check_text(sum(len(earlier) + 1 for earlier in self._unspoken.values()) + len(text))
        self._unspoken[name] = text
        item = given | {"id": name, "object": "realtime.item", "status": "completed"}
        await self._emit("conversation.item.added", item=item)
        await self._emit("conversation.item.done", item=item)

    async def _delete_item(self, event: Event) -> None:
        self._unspoken.pop(name := _field(event, "item_id", str), None)
        await self._emit("conversation.item.deleted", item_id=name)

    async def _truncate(self, event: Event) -> None:
        name, end = _field(event, "item_id", str), _field(event, "audio_end_ms", int)
        if not (turn := next((turn for turn in self._recent if turn.item_id == name), None)):
            raise ApiError(400, "invalid_value", "No recent response has that item.", "item_id")
        place = {"item_id": name, "content_index": 0, "audio_end_ms": end}
        await self._emit(
            "conversation.item.truncated", **place, transcript=turn.heard_by(end / 1000)
        )

    async def _respond(self, event: Event) -> None:
        given = _field(event, "response", dict, {})
        if given.get("input") is not None:
            self._begin(given, "\n\n".join(map(text_of, _field(given, "input", list))))
        else:
            self._begin(given, "\n\n".join(self._unspoken.values()))
            self._unspoken.clear()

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
        text = _field(event, "text", str)
        self._check_text(len(text) + (self._open.characters if self._open else 0))
        self._open = self._open or self._begin(_field(event, "response", dict, {}), None)
        self._open.add(text)

    async def _flush(self, event: Event) -> None:
        if self._open:
            self._open.add(FLUSH)

    async def _commit(self, event: Event) -> None:
        turn, self._open = (
            self._open or self._begin(_field(event, "response", dict, {}), None),
            None,
        )
        turn.add(None)

    def _begin(self, given: Event, text: str | None) -> Turn:
        self._check_text(len(text or ""))
        if self._draining():
            raise ApiError(503, "shutting_down", "The server is shutting down.")
        if len(self._turns) > _TURNS_AHEAD:
            raise ApiError(429, "server_busy", f"{_TURNS_AHEAD} responses are waiting already.")
        turn = Turn(self._overridden(given), self._emit, text, given.get("metadata"))
        self._turns.append(turn)
        self._recent.append(turn)
        self._turn_added.set()
        return turn

    def _overridden(self, given: Event) -> RealtimeFields:
        return updated(self._fields, given, strict=self._service.settings.strict)

    def _check_text(self, characters: int) -> None:
        self._service.settings.limits.check_text(characters, "text")


def _field(event: Event, name: str, kind: type, default: Any = None) -> Any:
    value = default if event.get(name) is None else event[name]
    if not isinstance(value, kind):
        wanted = {dict: "an object", list: "a list", str: "a text", int: "a whole number"}[kind]
        raise ApiError(400, "invalid_value", f"{name} must be {wanted}.", name)
    return value
