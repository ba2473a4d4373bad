"""talkport as a LiveKit Agents TTS. Each stream is one response, on a connection that is kept."""

import asyncio
import base64
import contextlib
import json
from collections.abc import Mapping
from typing import Any

from livekit.agents import (
    DEFAULT_API_CONNECT_OPTIONS,
    APIConnectionError,
    APIConnectOptions,
    APIError,
    APIStatusError,
    APITimeoutError,
    tts,
    utils,
)
from livekit.agents.voice.io import TimedString
from websockets.asyncio.client import ClientConnection, connect
from websockets.exceptions import ConnectionClosed, InvalidStatus, WebSocketException
from websockets.protocol import State

from talkport.integrations import _realtime

__all__ = ["TTS"]

_SAMPLE_RATE = 24000


class TTS(tts.TTS):
    """Speaks an LLM's tokens as they arrive. Options that are left out are the server's."""

    def __init__(
        self,
        *,
        base_url: str = _realtime.BASE_URL,
        api_key: str | None = None,
        voice: str | None = None,
        speed: float | None = None,
        language: str | None = None,
        instructions: str | None = None,
    ) -> None:
        capabilities = tts.TTSCapabilities(streaming=True, aligned_transcript=True)
        super().__init__(capabilities=capabilities, sample_rate=_SAMPLE_RATE, num_channels=1)
        self._url, self._headers = _realtime.socket_url(base_url), _realtime.headers(api_key)
        self._options = {
            "voice": voice,
            "speed": speed,
            "language": language,
            "instructions": instructions,
        }
        self._pool: utils.ConnectionPool[ClientConnection] = utils.ConnectionPool(
            connect_cb=self._connect, close_cb=ClientConnection.close
        )

    @property
    def provider(self) -> str:
        return "talkport"

    def stream(
        self, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.SynthesizeStream:
        return _Stream(self, conn_options)

    def synthesize(
        self, text: str, *, conn_options: APIConnectOptions = DEFAULT_API_CONNECT_OPTIONS
    ) -> tts.ChunkedStream:
        return self._synthesize_with_stream(text, conn_options=conn_options)

    def prewarm(self) -> None:
        self._pool.prewarm()

    async def aclose(self) -> None:
        await self._pool.aclose()

    async def _connect(self, timeout: float) -> ClientConnection:
        try:
            # Nobody reads between turns, and a full queue would leave pings unanswered.
            return await connect(
                self._url,
                additional_headers=self._headers,
                open_timeout=timeout,
                max_size=None,
                max_queue=None,
            )
        except InvalidStatus as error:
            raise APIStatusError(str(error), status_code=error.response.status_code) from error
        except (OSError, WebSocketException) as error:
            raise APIConnectionError(f"Cannot connect to {self._url}.") from error


class _Stream(tts.SynthesizeStream):
    def __init__(self, owner: TTS, conn_options: APIConnectOptions) -> None:
        super().__init__(tts=owner, conn_options=conn_options)
        self._pool, self._options = owner._pool, owner._options

    async def _run(self, output_emitter: tts.AudioEmitter) -> None:
        name = utils.shortuuid()
        output_emitter.initialize(
            request_id=name,
            sample_rate=_SAMPLE_RATE,
            num_channels=1,
            mime_type="audio/pcm",
            stream=True,
        )
        socket = await self._open_socket()
        self._deadline, self._begun, self._committed = asyncio.timeout(None), False, False
        sending = asyncio.create_task(self._send_text(socket, name))
        receiving = asyncio.create_task(self._receive(socket, name, output_emitter))
        try:
            async with self._deadline:
                for task in asyncio.as_completed([sending, receiving]):
                    await task
        except TimeoutError as error:
            socket.transport.abort()  # which cancels the turn, and leaves a retry a new connection
            raise APITimeoutError(
                f"talkport sent nothing for {self._conn_options.timeout:g} s."
            ) from error
        except ConnectionClosed as error:
            raise APIConnectionError("The connection to talkport was lost.") from error
        except BaseException:  # a barge-in too
            sending.cancel()
            receiving.cancel()
            with contextlib.suppress(ConnectionClosed):
                await socket.send(json.dumps({"type": "response.cancel"}))
            raise
        finally:
            await utils.aio.gracefully_cancel(sending, receiving)
            self._pool.put(socket)

    async def _open_socket(self) -> ClientConnection:
        while True:
            socket: ClientConnection = await self._pool.get(timeout=self._conn_options.timeout)
            if socket.state is State.OPEN:
                return socket
            self._pool.remove(socket)

    async def _send_text(self, socket: ClientConnection, name: str) -> None:
        turn = {"event_id": name, "response": _realtime.response(name, _SAMPLE_RATE, self._options)}
        async for text in self._input_ch:
            if isinstance(text, str):
                self._mark_started()
                if not (self._begun or self._deadline.when()):
                    self._await_server(True)
                await socket.send(
                    json.dumps({"type": "input_text_buffer.append", "text": text} | turn)
                )
            else:
                await socket.send(json.dumps({"type": "input_text_buffer.flush"}))
        self._committed = True
        self._await_server(True)
        await socket.send(json.dumps({"type": "input_text_buffer.commit"} | turn))

    def _await_server(self, owed: bool) -> None:
        """It owes a response's start, and its end once the text is whole. An LLM may pause."""
        if not self._deadline.expired():
            due = asyncio.get_running_loop().time() + self._conn_options.timeout
            self._deadline.reschedule(due if owed else None)

    async def _receive(self, socket: ClientConnection, name: str, output: tts.AudioEmitter) -> None:
        playback = _realtime.Playback(_SAMPLE_RATE)
        while True:
            match (event := json.loads(await socket.recv()))["type"]:
                case "error" if event["error"]["event_id"] == name:
                    raise _api_error(event["error"])
                case "response.created" if _realtime.name_of(event) == name:
                    self._begun = True
                    output.start_segment(segment_id=event["response"]["id"])
                case _ if not self._begun:  # what an interrupted turn left unread
                    pass
                case "response.output_audio.delta" if self._pushed_text:  # no text, no silence
                    playback.add(audio := base64.b64decode(event["delta"]))
                    output.push(audio)
                case "response.output_audio_transcript.delta":
                    start, end = playback.span(event)
                    output.push_timed_transcript(TimedString(event["delta"], start, end))
                    output.flush()
                case "response.done":
                    if error := _realtime.failure_of(event):
                        raise _api_error(error)
                    output.end_segment()
                    return
            if self._begun:
                self._await_server(self._committed)


def _api_error(error: Mapping[str, Any]) -> APIError:
    retryable = error["type"] != "invalid_request_error"
    return APIError(error["message"], body=error, retryable=retryable)
