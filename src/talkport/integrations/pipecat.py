"""talkport as a pipecat TTS service. Each audio context is one response, on one connection.

The server takes text for one response at a time, so a `TTSSpeakFrame` within an LLM's turn ends
that turn's response. The rest of the turn is a further response of the same context.
"""

import asyncio
import base64
import contextlib
import itertools
import json
from collections.abc import AsyncGenerator, Mapping
from dataclasses import dataclass, field
from typing import Any

from pipecat.frames.frames import EndFrame, Frame, TTSAudioRawFrame
from pipecat.processors.frame_processor import FrameProcessorSetup
from pipecat.services.settings import TTSSettings
from pipecat.services.tts_service import TextAggregationMode, WebsocketTTSService
from pipecat.utils.types import NOT_GIVEN, NotGiven
from websockets.asyncio.client import ClientConnection
from websockets.exceptions import ConnectionClosed, WebSocketException

from talkport.integrations import _realtime
from talkport.runtime.spacing import space_after, words

__all__ = ["TalkportTTSService"]

# The server says when a response ends, so this only has to outlast a wait for a row.
_LONGEST_SILENCE = 60.0  # seconds


@dataclass
class _Settings(TTSSettings):
    speed: float | NotGiven | None = field(default_factory=lambda: NOT_GIVEN)
    instructions: str | NotGiven | None = field(default_factory=lambda: NOT_GIVEN)


@dataclass
class _Context:
    id: str
    playback: _realtime.Playback
    settings: dict[str, Any]  # of its responses, as they were when it began
    text: str = ""
    responses: int = 0  # that have not ended
    response_id: str | None = None


class TalkportTTSService(WebsocketTTSService):
    """Speaks an LLM's tokens as they arrive. Options that are left out are the server's.

    Further arguments are those of `WebsocketTTSService`.
    """

    Settings = _Settings
    _websocket: ClientConnection | None

    def __init__(
        self,
        *,
        base_url: str = _realtime.BASE_URL,
        api_key: str | None = None,
        voice: str | None = None,
        speed: float | None = None,
        language: str | None = None,
        instructions: str | None = None,
        **kwargs: Any,
    ) -> None:
        options: dict[str, Any] = {"model": None, "voice": voice, "language": language}
        settings = _Settings(speed=speed, instructions=instructions, **options)
        if given := kwargs.pop("settings", None):
            settings.apply_update(given)
        kwargs.setdefault("text_aggregation_mode", TextAggregationMode.TOKEN)
        kwargs.setdefault("stop_frame_timeout_s", _LONGEST_SILENCE)
        super().__init__(
            settings=settings,
            push_text_frames=False,
            push_start_frame=True,
            push_stop_frames=True,
            append_trailing_space=True,
            **kwargs,
        )
        self._url, self._headers = _realtime.socket_url(base_url), _realtime.headers(api_key)
        self._receiving: asyncio.Task[None] | None = None
        self._contexts: dict[str, _Context] = {}
        self._writing: _Context | None = None  # whose text the server is taking
        self._speaking: _Context | None = None  # whose audio the server is sending
        self._failed: set[str] = set()  # contexts, until they have been played

    def can_generate_metrics(self) -> bool:
        return True

    async def setup(self, setup: FrameProcessorSetup) -> None:
        await super().setup(setup)
        await self._connect()

    async def stop(self, frame: EndFrame) -> None:
        await self.flush_audio()
        await super().stop(frame)

    async def run_tts(self, text: str, context_id: str) -> AsyncGenerator[Frame | None, None]:
        settings = _realtime.response(context_id, self.sample_rate, vars(self._settings))
        new = _Context(context_id, _realtime.Playback(self.sample_rate), settings)
        if (context := self._contexts.setdefault(context_id, new)) is not self._writing:
            await self.flush_audio()
            await self._connect()
            self._writing = context
            context.responses += 1
        context.text += text
        await self._send_text(context, "append", text=text)
        await self.start_tts_usage_metrics(text)
        if context_id != self._turn_context_id:  # text outside any turn has nothing to end it
            await self.flush_audio()
        yield None

    async def flush_audio(self, context_id: str | None = None) -> None:
        if (context := self._writing) and context_id in (None, context.id):
            self._writing = None
            await self._release_words(context)
            if not await self._send_text(context, "commit"):
                context.responses -= 1
            await self._end_if_spoken(context)
        elif context_id and context_id not in self._contexts:  # an unusable service gets no text
            await self.remove_audio_context(context_id)

    async def on_audio_context_interrupted(self, context_id: str) -> None:
        await self.stop_all_metrics()
        await self._abandon(context_id)

    async def on_audio_context_completed(self, context_id: str) -> None:
        if (context := self._contexts.get(context_id)) and context is not self._writing:
            await self._fail(
                context, f"talkport sent nothing for {self._stop_frame_timeout_s:g} s."
            )
        await self._abandon(context_id)

    async def _apply_force_complete(self, context_id: str) -> None:
        """pipecat would take the rest of a failed turn's text for spoken."""
        if context_id in self._failed or context_id in self._contexts:  # or it has timed out
            others = self._tts_contexts.keys() - {context_id}
            self._aggregated_frame_sequencer.clear(keep_contexts=others)
        else:
            await super()._apply_force_complete(context_id)

    async def _connect(self) -> None:
        if not self._receiving or self._receiving.done():
            await super()._connect()
            await self._connect_websocket()
            if self._websocket:
                self._receiving = self.create_task(self._receive_task_handler(self._report_error))

    async def _disconnect(self) -> None:
        await super()._disconnect()
        if self._receiving:
            await self.cancel_task(self._receiving)
            self._receiving = None
        await self._disconnect_websocket()

    async def _connect_websocket(self) -> None:
        try:
            self._websocket = await self._websocket_connect(
                self._url, additional_headers=self._headers, max_size=None
            )
        except (OSError, WebSocketException) as error:
            await self.push_error(f"Cannot connect to {self._url}: {error}", exception=error)
            await self._call_event_handler("on_connection_error", str(error))
        else:
            await self._call_event_handler("on_connected")

    async def _disconnect_websocket(self) -> None:
        socket, self._websocket = self._websocket, None
        self._contexts, self._writing, self._speaking = {}, None, None
        if socket:
            await socket.close()
            await self._call_event_handler("on_disconnected")

    async def _receive_messages(self) -> None:
        assert self._websocket
        try:
            async for message in self._websocket:
                await self._handle(json.loads(message))
        except ConnectionClosed:
            for context in list(self._contexts.values()):
                await self._fail(context, "The connection to talkport was lost.")
            raise

    async def _handle(self, event: Mapping[str, Any]) -> None:
        match event["type"], self._speaking:
            case "error", _:
                kind, _, name = (event["error"]["event_id"] or "").partition(" ")
                if refused := self._contexts.get(name):
                    await self._fail(refused, event["error"]["message"])
                    refused.responses -= kind == "commit"  # no response will come of it
                    await self._end_if_spoken(refused)
            case "response.created", _:
                self._speaking = self._contexts.get(_realtime.name_of(event))
                if self._speaking:
                    self._speaking.response_id = event["response"]["id"]
                else:  # it was interrupted before it had an id
                    await self._send(type="response.cancel", response_id=event["response"]["id"])
            case "response.output_audio.delta", _Context() as context:
                context.playback.add(audio := base64.b64decode(event["delta"]))
                frame = TTSAudioRawFrame(audio, self.sample_rate, 1, context_id=context.id)
                await self.append_to_audio_context(context.id, frame)
            case "response.output_audio_transcript.delta", _Context() as context:
                await self._time_words(context, event["delta"], *context.playback.span(event))
            case "response.done", _Context() as context:
                self._speaking = None
                context.responses -= 1
                if error := _realtime.failure_of(event):
                    await self._fail(context, error["message"])
                await self._end_if_spoken(context)

    async def _time_words(self, context: _Context, sentence: str, start: float, end: float) -> None:
        """A word counts as heard at its end, if the sentence is said at an even pace."""
        if context.text.rstrip().endswith(sentence.strip()):
            await self._release_words(context)
        pace, unspaced = (end - start) / len(sentence), not space_after(sentence)
        ends = list(itertools.accumulate(map(len, words(sentence))))
        # pipecat puts a space at every cut or at none, so cut only where that is right.
        cuts = [at for at in ends[:-1] if sentence[at].isspace() != unspaced]
        spans = itertools.pairwise([0, *cuts, len(sentence)])
        times = [(sentence[first:last].strip(), start + pace * last) for first, last in spans]
        await self.add_word_timestamps(times, context.id, includes_inter_frame_spaces=unspaced)

    async def _release_words(self, context: _Context) -> None:
        """pipecat would hold back the last sentence's words until it saw the next one begin."""
        frames = await self._aggregated_frame_sequencer.finalize(context.id)
        await self._push_sequencer_frames(frames, context.id)

    async def _end_if_spoken(self, context: _Context) -> None:
        spoken = context is not self._writing and context.responses <= 0
        if spoken and context.id in self._contexts:
            del self._contexts[context.id]
            await self.remove_audio_context(context.id)

    async def _abandon(self, context_id: str) -> None:
        if context := self._contexts.pop(context_id, None):
            if context is self._writing:  # or the next turn's text would join it
                self._writing = None
                await self._send_text(context, "commit")
            if context is self._speaking:
                self._speaking = None
                await self._send(type="response.cancel", response_id=context.response_id)
        self._failed.discard(context_id)

    async def _fail(self, context: _Context, message: str) -> None:
        """Each of a turn's tokens may be refused, and once is enough to say so."""
        if context.id not in self._failed:
            self._failed.add(context.id)
            await self.push_error(message)

    async def _send_text(self, context: _Context, kind: str, **fields: Any) -> bool:
        fields |= {"event_id": f"{kind} {context.id}", "response": context.settings}
        if not (sent := await self._send(type=f"input_text_buffer.{kind}", **fields)):
            await self._fail(context, "There is no connection to talkport.")
        return sent

    async def _send(self, **event: Any) -> bool:
        if self._websocket:
            with contextlib.suppress(ConnectionClosed):  # the receiving task reconnects
                await self._websocket.send(json.dumps(event))
                return True
        return False
