"""From a request's fields to encoded audio, for HTTP and the WebSocket alike."""

import asyncio
import functools
from collections.abc import Awaitable, Callable, Coroutine, Iterable
from dataclasses import dataclass
from typing import Any

from talkport.engines.errors import redirected_warnings, refusing_ignored_options
from talkport.runtime.async_stream import AsyncStream, Text
from talkport.runtime.audio.encoder import AudioEncoder
from talkport.runtime.audio.files import check_sample_rate
from talkport.runtime.narrator import Narrator
from talkport.runtime.playhead import Playhead
from talkport.runtime.serving.http.errors import ApiError, api_error, log
from talkport.runtime.serving.http.fields import SpeechFields
from talkport.runtime.serving.http.metrics import Metrics
from talkport.runtime.serving.http.voices import Voices
from talkport.runtime.serving.metrics import Outcome
from talkport.runtime.stream import Stream

_PCM_RATE = 24000  # bare samples do not say their rate, and OpenAI's clients assume this one

Deliver = Callable[[bytes], Awaitable[None]]


@dataclass(frozen=True)
class Speaker:
    narrator: Narrator
    voices: Voices
    metrics: Metrics

    async def speak(
        self, text: Text, fields: SpeechFields, deliver: Deliver, *, whole: bool
    ) -> dict[str, Any]:
        """Deliver the audio, and return the event that ends it. Cancelling this stops the speech.

        Nothing is delivered before the request has been checked and has got a row. Speech that
        fails or is cut raises `ApiError`, and its audio is left without the format's ending.
        """
        outcome: Outcome = "cancelled"
        try:
            done = await self._speak(text, fields, deliver, whole)
            outcome = "finished"
            return done
        except Exception as error:
            refusal = api_error(error)
            outcome = refusal.outcome
            raise refusal from None
        finally:
            self.metrics.note_outcome(outcome)

    async def _speak(
        self, text: Text, fields: SpeechFields, deliver: Deliver, whole: bool
    ) -> dict[str, Any]:
        playhead, route = Playhead(), "speech" if isinstance(text, str) else "live"
        seed, seconds, cuts = None, 0.0, list[str]()

        def start(source: str | Iterable[str]) -> Stream:
            nonlocal seed
            options = fields.narrate_options() | self.voices.narrate_options(fields.voice)
            with refusing_ignored_options(), redirected_warnings(_warn_once):
                narration = self.narrator.narrate(source, **options)
            seed = narration.seed
            return Stream(narration.play)

        encoder = await asyncio.to_thread(self._encoder, fields, whole)
        try:
            # Once it is speaking, the library warns only of words left unsaid, which may happen
            # even if the finish reason is "stop".
            with redirected_warnings(cuts.append):
                async with AsyncStream(start, text) as stream:
                    async for chunk in stream:
                        if len(chunk.audio):
                            data = await asyncio.to_thread(encoder.encode, chunk.audio)
                            seconds += (length := len(chunk.audio) / chunk.sample_rate)
                            self.metrics.deliver(playhead, route, length)
                            if data:
                                await deliver(data)
                    reason = stream.finish_reason
            if cuts or reason not in ("stop", "max_frames"):
                raise ApiError(500, "speech_cut", cuts[0] if cuts else "The speech was cut.")
            if data := await asyncio.to_thread(encoder.finish):
                await deliver(data)
        finally:
            asyncio.get_running_loop().run_in_executor(None, encoder.finish)
        done = {"type": "speech.audio.done", "finish_reason": reason}
        return done | {"seed": seed, "seconds": seconds}

    def _encoder(self, fields: SpeechFields, whole: bool) -> AudioEncoder:
        suffix, rate = f".{fields.response_format}", fields.sample_rate
        check_sample_rate(suffix, rate)
        if fields.response_format == "pcm":
            rate = rate or _PCM_RATE
        return AudioEncoder(suffix, self.narrator.manifest.audio.sample_rate, rate, whole=whole)


async def until_first_ends(*jobs: Coroutine[Any, Any, None]) -> None:
    """Run them together. The first to end, or to raise, cancels the others."""
    tasks = [asyncio.create_task(job) for job in jobs]
    try:
        await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
    finally:
        for task in tasks:
            task.cancel()
        results = await asyncio.gather(*tasks, return_exceptions=True)
    for result in results:
        if isinstance(result, Exception):
            raise result


@functools.lru_cache(maxsize=32)
def _warn_once(message: str) -> None:
    log.warning("Warning: %s", message)
