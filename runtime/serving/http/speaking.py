"""From a request's fields to encoded audio, for HTTP and the WebSockets alike."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable, Coroutine, Iterator
from dataclasses import dataclass, field
from typing import Any, NoReturn, TypeVar

from talkport import Chunk, InputError, Segment, Stream, Synthesizer
from talkport.runtime.audio.clock import PlaybackClock
from talkport.runtime.audio.encoder import AudioEncoder
from talkport.runtime.audio.files import check_sample_rate
from talkport.runtime.options import SpeechOptions
from talkport.runtime.serving.http.errors import ApiError, warn_once
from talkport.runtime.serving.http.fields import SpeechFields
from talkport.runtime.serving.http.metrics import Metrics
from talkport.runtime.serving.http.responses import first_to_end, in_thread_to_end
from talkport.runtime.serving.http.settings import Settings
from talkport.runtime.serving.http.voices import Voices, is_default_voice
from talkport.runtime.text.checks import BUDGET
from talkport.runtime.text.cleaning import clean
from talkport.runtime.text.languages import language_name
from talkport.types import Array
from talkport.warnings import ignore, noting_ignored_options, redirected_warnings

T = TypeVar("T")

# Bare samples do not say their rate, and these are what their clients assume.
_USUAL_RATES = {"pcm": 24000, "mulaw": 8000, "alaw": 8000}
_SHORT_CHUNK = 4096  # samples
_NOTHING_TO_SAY = "..."  # which gives a short silence, where the library refuses a blank text


@dataclass
class Speaking:
    """One speech: its text, where it goes, and how far it has got."""

    fields: SpeechFields
    deliver: Callable[[bytes], Awaitable[None]]
    text: str | None = None  # None: it is pushed
    whole: bool = False  # nothing is delivered before the end, so a runaway can be tried again
    on_sentence: Callable[[Segment], Awaitable[None]] | None = None
    on_open: Callable[[], None] = lambda: None  # it is ready for text
    on_chunk: Callable[[Chunk], None] = lambda chunk: None
    ignored: list[str] = field(default_factory=list)  # fields that have no meaning here
    stream: Stream | None = None
    blank_allowed = False  # and nothing but blanks has been pushed
    backlog: list[str | None] = field(default_factory=list)  # pushed before there is a stream
    open_segment = Segment("", 0, 0)
    tokens = frames = 0

    def push(self, fragment: str | None) -> None:
        """None ends the text."""
        self.backlog.append(fragment)
        self.pass_on()

    def pass_on(self) -> None:
        if self.stream:
            backlog, self.backlog = self.backlog, []
            for fragment in backlog:
                if fragment is None:
                    self.stream.add_text(_NOTHING_TO_SAY * self.blank_allowed)
                    self.stream.finish()
                else:
                    self.blank_allowed = self.blank_allowed and not clean(fragment)
                    self.stream.add_text(fragment)

    @property
    def usage(self) -> dict[str, int]:
        total = self.tokens + self.frames
        return {"input_tokens": self.tokens, "output_tokens": self.frames, "total_tokens": total}


class SpeechService:
    """What the routes share. A default or an alias that could not be spoken raises at the start."""

    def __init__(self, tts: Synthesizer, metrics: Metrics, settings: Settings) -> None:
        self.tts, self.metrics, self.settings = tts, metrics, settings
        self.voices = Voices(tts, settings)
        self.cloning = asyncio.Lock()  # one at a time, to leave threads and memory for speech
        for name in None, *settings.aliases:
            with noting_ignored_options(None), redirected_warnings(warn_once):
                self._open("Hello.", SpeechFields(voice=name))

    async def check(self, fields: SpeechFields) -> list[str]:
        """Raises what a speech with these fields would, or names those that it would ignore."""
        with self._noting(ignored := fields.unknown):
            await self._prepare(fields, lambda: self._open("Hello.", fields))
        return ignored

    async def speak(
        self, speaking: Speaking, watch_client: Callable[[], Coroutine[Any, Any, NoReturn]]
    ) -> dict[str, Any]:
        """Deliver the audio, and return the event that ends it.

        `watch_client` stops the speech by raising: `ClientDisconnect` if the client has left.
        Nothing is delivered before the request has been checked and has got a row. Speech that
        fails or is cut raises `ApiError`. Unless it is `whole`, a cut one is delivered first.
        """
        # The stream's warnings are in its `cuts`.
        with self.metrics.counting_failure(), redirected_warnings(lambda message: None):
            done = await first_to_end(self._speak(speaking), watch_client())
        self.metrics.note_outcome("finished")
        return done

    async def _speak(self, speaking: Speaking) -> dict[str, Any]:
        clock, route = PlaybackClock(), "live" if speaking.text is None else "speech"
        encoder, stream = await self._prepare(speaking.fields, lambda: self._start(speaking))
        try:
            speaking.stream, speaking.blank_allowed = stream, not self.settings.strict
            speaking.pass_on()
            speaking.on_open()
            async for chunk in stream:
                data = await _encode(encoder, chunk.audio)
                speaking.on_chunk(chunk)
                segment = self._advance(speaking, chunk)
                self.metrics.deliver(clock, route, chunk.duration)
                if data:
                    await speaking.deliver(data)
                if segment and speaking.on_sentence:
                    await speaking.on_sentence(segment)
            data = await asyncio.to_thread(encoder.finish)
            if data and not (stream.cuts and speaking.whole):
                await speaking.deliver(data)
            if stream.cuts:
                raise ApiError(500, "speech_cut", stream.cuts[0])
        finally:
            stream.cancel()
            asyncio.get_running_loop().run_in_executor(None, encoder.discard)
        ending = {"finish_reason": stream.finish_reason, "seed": stream.seed}
        totals = {"seconds": speaking.open_segment.end, "usage": speaking.usage}
        return {"type": "speech.audio.done"} | ending | totals

    async def _prepare(self, fields: SpeechFields, work: Callable[[], T]) -> T:
        async with self.cloning if fields.ref_audio else contextlib.nullcontext():
            return await in_thread_to_end(work)

    def _advance(self, speaking: Speaking, chunk: Chunk) -> Segment | None:
        """The segment that this chunk ends, if it does. One that `max_frames` cut stays open."""
        start, end = speaking.open_segment.start, speaking.open_segment.end + chunk.duration
        speaking.open_segment = segment = Segment(chunk.text, start, end)
        speaking.frames += len(chunk.codes)
        self._check_length(speaking.fields, end)
        if not chunk.ends_segment:
            return None
        speaking.tokens += self.tts.count_tokens(chunk.text)
        if speaking.stream and speaking.stream.finish_reason == "max_frames":
            return None
        speaking.open_segment = Segment("", end, end)
        return segment

    def _check_length(self, fields: SpeechFields, seconds: float) -> None:
        """Pronunciations and pause marks may not make more of a text than its limit allows."""
        longest = BUDGET.letter * self.settings.limits.text / min(fields.speed or 1, 1)
        if seconds > longest and (fields.pronounce or fields.pauses):
            raise InputError(f"With pronounce or pauses, a speech may last up to {longest:,.0f} s.")

    def _start(self, speaking: Speaking) -> tuple[AudioEncoder, Stream]:
        text, fields = speaking.text, speaking.fields
        if not (text is None or self.settings.strict or clean(text)):
            text = _NOTHING_TO_SAY
        form, rate = fields.response_format, fields.sample_rate
        check_sample_rate(f".{form}", rate)
        speaking.ignored += fields.unknown
        with self._noting(speaking.ignored):
            by_sentence = bool(speaking.on_sentence)
            stream = self._open(text, fields, retry=speaking.whole, by_sentence=by_sentence)
        rates = self.tts.sample_rate, rate or _USUAL_RATES.get(form)
        return AudioEncoder(f".{form}", *rates, whole=speaking.whole), stream

    @contextlib.contextmanager
    def _noting(self, ignored: list[str]) -> Iterator[None]:
        with (
            noting_ignored_options(None if self.settings.strict else ignored),
            redirected_warnings(warn_once),
        ):
            yield

    def _open(self, text: str | None, fields: SpeechFields, **manner: Any) -> Stream:
        persona = self.voices.persona(fields.voice)
        given = fields.options() | self._voice(fields, persona.voice)
        given["instruct"] = given["instruct"] or persona.instructions
        given["language"] = self._known_language(given) or persona.language
        options = vars(SpeechOptions.from_flat(given))
        return self.tts.open(text, **options, **manner, fixed_voice=True)

    def _voice(self, fields: SpeechFields, name: str | None) -> dict[str, Any]:
        """A clip goes before OpenAI's names, since its clients must send one."""
        self.voices.check_task(fields.task_type)
        if not fields.ref_audio:
            if fields.ref_text:
                message = "There is a ref_text, but no ref_audio for it to be the transcript of."
                raise ApiError(400, "missing_parameter", message, "ref_audio")
            return self.voices.options(name)
        if not is_default_voice(fields.voice):
            message = "There is both a voice and a ref_audio. Give the clip with the voice default."
            raise ApiError(400, "invalid_value", message, "voice")
        return {"voice": self.voices.of_ref_audio(fields.ref_audio, fields.ref_text)}

    def _known_language(self, given: dict[str, Any]) -> str | None:
        """Numbers are never spelled in another language than was asked for."""
        language: str | None = given["language"]
        if language is None or self.settings.strict or given["normalize"]:
            return language
        known = self.tts.languages
        # A model that takes no language may still have a default voice for it.
        if known == ("auto",) or language_name(language).strip().casefold() in known:
            return language
        ignore("This model does not know a language that was asked for", "it", "language")
        return None


async def _encode(encoder: AudioEncoder, audio: Array) -> bytes:
    """A first chunk is short, and would take longer to hand to a thread than to encode."""
    if len(audio) > _SHORT_CHUNK:
        return await asyncio.to_thread(encoder.encode, audio)
    return encoder.encode(audio) if len(audio) else b""
