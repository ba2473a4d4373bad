"""The `Synthesizer` that `talkport.load` returns."""

import contextlib
import inspect
import os
import re
from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any, Concatenate, ParamSpec, Protocol, Self, TypeVar

from talkport.engines.bundle import Parts
from talkport.engines.manifest import Manifest
from talkport.errors import InputError
from talkport.runtime.audio.clips import Clip
from talkport.runtime.chat.messages import Find, read_file
from talkport.runtime.chat.model import Thinker
from talkport.runtime.chat.reply import ReplyPrompt
from talkport.runtime.chat.stream import Chat
from talkport.runtime.fixed_voices import FixedVoices
from talkport.runtime.generation.loop import Status
from talkport.runtime.model import Model
from talkport.runtime.options import (
    TEXT_TIMEOUT,
    Sampling,
    SpeakOptions,
    SpeechOptions,
    StreamOptions,
)
from talkport.runtime.pipeline import Pipeline
from talkport.runtime.results import NO_TALKER, NO_THINKER, Segment, Speech, join_chunks
from talkport.runtime.segment_queue import NOT_KEPT
from talkport.runtime.store import Project
from talkport.runtime.stream import AsyncStream, Stream
from talkport.runtime.text.checks import check_text
from talkport.runtime.text.inbox import FLUSH
from talkport.runtime.voices.voice import Voice
from talkport.warnings import warn

Fragments = Iterable[str] | AsyncIterable[str]
Text = TypeVar("Text", contravariant=True)
Result = TypeVar("Result", covariant=True)
Options = ParamSpec("Options")


class _Speaks(Protocol[Text, Options, Result]):
    """A bound method that takes a text and options."""

    def __call__(
        self, text: Text = ..., *args: Options.args, **kwargs: Options.kwargs
    ) -> Result: ...


def _typed_as(
    options: Callable[Options, object],
) -> Callable[[Callable[Concatenate[Any, Text, ...], Result]], _Speaks[Text, Options, Result]]:
    """Lets notebooks, editors and type checkers see a dataclass's fields behind `**options`."""

    def spell_out(method: Any) -> Any:
        signature = inspect.signature(method)
        *named, _ = signature.parameters.values()
        fields = inspect.signature(options).parameters.values()
        method.__signature__ = signature.replace(parameters=[*named, *fields])
        return method

    return spell_out


class Synthesizer:
    """A loaded bundle, made by `talkport.load`. It is safe to call from many threads."""

    def __init__(
        self, parts: Parts, threads: int | None, device: int | None, max_queue: int, max_wait: float
    ) -> None:
        self._talker: Model | None = None
        self._thinker: Thinker | None = None
        with contextlib.ExitStack() as on_failure:
            on_failure.callback(self.close)
            if parts.speech:
                self._talker = Model(parts.speech, threads, device, max_queue)
            if parts.thinker:
                self._thinker = Thinker(parts.thinker, self._talker, threads, device, max_queue)
            on_failure.pop_all()
        for part in self._parts:
            part.worker.max_wait = max_wait
        self._bundles = parts.present
        self._fixed_voices = FixedVoices()
        self.name = parts.main.manifest.source.name
        self.can_speak, self.can_chat = bool(parts.speech), bool(parts.thinker)

    @property
    def _parts(self) -> list[Model | Thinker]:
        return [part for part in (self._talker, self._thinker) if part]

    @property
    def _model(self) -> Model:
        if self._talker is None:
            raise InputError(NO_TALKER)
        return self._talker

    @property
    def manifest(self) -> Manifest:
        """What the bundle says of its speech: its limits, its audio and its voices."""
        return self._model.manifest

    @property
    def sample_rate(self) -> int:
        return self.manifest.audio.sample_rate

    @property
    def speakers(self) -> tuple[str, ...]:
        return self.manifest.voices.speakers if self._talker else ()

    @property
    def languages(self) -> tuple[str, ...]:
        return self.manifest.voices.languages if self._talker else ()

    @property
    def speaker_tag(self) -> re.Pattern[str]:
        """Matches the tags by which a dialogue says who speaks next, if the model has any."""
        return self._model.prompts.family.speaker_tag

    @_typed_as(StreamOptions)
    def open(self, text: str | Fragments | None = None, **options: Any) -> Stream:
        """A stream of speech for the text that is pushed into it, or else for `text`.

        It has the options of `stream`, and these:

        Args:
            retry: Each chunk is a whole segment, which is tried again if it is cut.
            look_ahead: Later segments take all the rows at once, and not only spare time.
            by_sentence: Each sentence is a segment.
            fixed_voice: A model that would invent a voice has the same one in every such stream.
            project: An open `Project`, which keeps each segment. It implies `retry`.
        """
        return self._open(None if text is None else _text(text), StreamOptions(**options))

    @_typed_as(SpeakOptions)
    def speak(self, text: str | Iterable[str], **options: Any) -> Speech:
        """All of the speech. A segment that is cut is tried again.

        It has the options of `stream`, and this:

        Args:
            aligner: A `talkport.Aligner`, which gives the speech its `words`.
        """
        given = vars(SpeakOptions(**options))
        aligner, source, read = given.pop("aligner"), _text(text), list[str]()
        whole = StreamOptions(**given, retry=True, look_ahead=True)
        with self._open(_noting(source, read) if aligner else source, whole) as stream:
            chunks, segments, start = list(stream), [], 0
        for chunk in chunks:
            segments += [Segment.of(chunk, start)] if chunk.text else []
            start += len(chunk.audio)
        assert stream.finish_reason
        manner = {"language": whole.language, "plain": whole.plain or whole.raw}
        cut = stream.finish_reason != "stop"
        return Speech(
            **vars(join_chunks(chunks, self.manifest.audio)),
            finish_reason=stream.finish_reason,
            seed=stream.seed,
            segments=tuple(segments),
            words=aligner.words(chunks, "".join(read), **manner, cut=cut) if aligner else (),
        )

    @_typed_as(SpeechOptions)
    def stream(self, text: str | Iterable[str], **options: Any) -> Stream:
        """Speech in chunks, as it is made. Bad input raises here, before any of it.

        Args:
            text: Of any length. Fragments, cut anywhere, are spoken while they still arrive, and
                are read on another thread. `talkport.FLUSH` among them ends a segment at once.
            speaker: One of `speakers`, in any case.
            language: One of `languages`, or a code. By default the model goes by the text.
            instruct: The model's free-text control: how to speak, the scene, or the user's turn.
            voice: What `clone` made, the path that it was saved to, or a speaker.
            ref_audio, ref_text: What `clone` takes, in place of a voice.
            layout: "whole" shows the model a segment's text first. "streamed" gives it a token
                with each frame, so the first audio does not wait for the rest.
            sampling: The seed and sampling settings. `seed` alone can be given directly.
            max_frames: Replaces the limit that is otherwise derived from the text.
            speed: From 0.25 to 4. The pitch stays as it is.
            plain: The text has no Markdown or other markup, so its marks are left in.
            pronounce: Words or phrases, and what to say in their place.
            pauses: Obey marks such as [pause 500ms].
            normalize: Spell out numbers, dates, times, money and units, in the `language`.
            fresh_voice: A model that invents its voice does so anew for each segment.
            raw: Add nothing to the model: no clean-up, splitting, padding, trimming or retries.
            text_timeout: The seconds to wait for the next fragment before ending the speech.
        """
        return self._open(_text(text), _speech_options(options), skip_empty=True)

    @_typed_as(SpeechOptions)
    def stream_async(self, text: str | Fragments, **options: Any) -> AsyncStream:
        """`stream` for asyncio. Nothing in it blocks, so bad input raises at the first chunk."""
        return AsyncStream(
            lambda: self._open(_text(text), _speech_options(options), skip_empty=True)
        )

    def stream_reply(
        self,
        conversation: Any,
        reply: Iterable[Any],
        *,
        hidden_states: Any = None,
        speaker: str | None = None,
        sampling: Sampling | None = None,
        max_frames: int | None = None,
        text_timeout: float = TEXT_TIMEOUT,
    ) -> Stream:
        """For Qwen3-Omni: speak a thinker's reply while its tokens still arrive.

        Args:
            conversation: The token ids of the thinker's prompt, ending in the open reply.
            reply: Token ids, singly or several at a time. It is read on another thread.
            hidden_states: The thinker's [tokens, width] for `conversation`, if that holds media.
        """
        model = self._model
        options = StreamOptions(
            sampling=sampling, max_frames=max_frames, text_timeout=text_timeout, raw=True
        )
        prompt = ReplyPrompt(model.prompts, model.bridge, conversation, speaker)
        embedded = prompt.with_callers_states(hidden_states)
        if isinstance(reply, str | bytes) or not isinstance(reply, Iterable):
            raise InputError(f"The reply must be token ids, not {type(reply).__name__}.")
        pipeline = Pipeline(model, None, options, reply=lambda: embedded)
        return Stream(pipeline, prompt.read_reply(reply), skip_empty=True)

    def chat(
        self,
        messages: str | Sequence[Mapping[str, Any]],
        *,
        speaker: str | None = None,
        speech: bool | None = None,
        audio_in_video: bool = True,
        sampling: Sampling | None = None,
        max_tokens: int | None = None,
        max_frames: int | None = None,
        read_media: Find = read_file,
        tools: Sequence[Mapping[str, Any]] | None = None,
        tool_choice: str = "auto",
        parallel_tool_calls: bool = True,
        stop: str | Sequence[str] | None = None,
        prompt_cache_key: str | None = None,
    ) -> Chat:
        """For Qwen3-Omni with its thinker: the reply's text and audio, as they are made.

        Args:
            messages: A question, or a conversation in OpenAI's or transformers' form. Media are
                paths, bytes, data URLs, PIL images or `(samples, sample_rate)`.
            speech: Whether to speak the reply. By default, if the bundle has a talker.
            audio_in_video: Whether the model hears a video's sound.
            sampling: Its temperature, top-k and top-p are for the text. Its seed and `greedy` are
                for the speech too.
            read_media: Gives the bytes for a medium's name. By default, it is a file's path.
            tools: The functions that the model may call, in OpenAI's form.
            tool_choice: "auto", or "none" to keep the tools from the model.
            parallel_tool_calls: If false, the reply ends with its first call.
            stop: The reply ends before the first of these texts.
            prompt_cache_key: Only chats with the same one share their computed turns.
        """
        if self._thinker is None:
            raise InputError(NO_THINKER)
        if speech and not self._talker:
            raise InputError(NO_TALKER)
        return self._thinker.chat(
            messages,
            SpeechOptions(speaker=speaker, sampling=sampling, max_frames=max_frames),
            speech=speech is None or speech,
            audio_in_video=audio_in_video,
            max_tokens=max_tokens,
            find=read_media,
            tools=tools,
            tool_choice=tool_choice,
            parallel_tool_calls=parallel_tool_calls,
            stop=stop,
            prompt_cache_key=prompt_cache_key,
        )

    def clone(self, clip: Clip, text: str | None = None, *, raw: bool = False) -> Voice:
        """The voice of a clip.

        Args:
            clip: An audio or video file, as a path, bytes or an open file; or `(samples, rate)`.
            text: What the clip says. Only Qwen3-TTS can do without it, by its speaker vector.
        """
        return self._model.clone(clip, text, raw=raw)

    def load_voice(self, path: str | os.PathLike[str]) -> Voice:
        """A saved voice, which is checked against this model."""
        return self._model.cloner.load(Path(path))

    def count_tokens(self, text: str) -> int:
        return len(self._model.prompts.encode(check_text(text, "text")))

    def status(self) -> Status:
        """For health checks and metrics. The figures are the talker's, if there is one."""
        first, *others = (part.worker.status() for part in self._parts)
        intact = not any(bundle.overwritten for bundle in self._bundles)
        return replace(first, healthy=intact and all(each.healthy for each in (first, *others)))

    def close(self) -> None:
        """Free the model's memory. Open streams fail, even those that wait for text."""
        for part in reversed(self._parts):
            part.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _open(
        self, text: str | Fragments | None, options: StreamOptions, *, skip_empty: bool = False
    ) -> Stream:
        model, whole = self._model, text if isinstance(text, str) else None
        options = options.with_speaker_for_voice(self.speakers)
        source = None if isinstance(text, str) else text
        if options.project is not None:
            if not isinstance(options.project, Project):
                raise InputError(
                    f"project is {options.project!r}, but it must be a talkport.Project."
                )
            if source is not None:
                raise InputError(NOT_KEPT)
            options = replace(options, retry=True)
        voice, cloning = model.find_voice(options), model.manifest.cloning
        if not voice and options.fixed_voice and not options.fresh_voice:
            voice = self._fixed_voices.find(model, whole, options)
        elif not voice and cloning and cloning.has_speaker_vector:
            warn("This model is made for cloning. With no voice or clip, its voice is arbitrary.")
        return Stream(Pipeline(model, whole, options, voice), source, skip_empty=skip_empty)


def _speech_options(given: dict[str, Any]) -> StreamOptions:
    return StreamOptions(**vars(SpeechOptions(**given)))


def _text(given: Any) -> str | Fragments:
    live = isinstance(given, Iterable | AsyncIterable) and not isinstance(given, str | bytes)
    return given if live else check_text(given, "text")


def _noting(text: str | Fragments, read: list[str]) -> str | Fragments:
    """The same text. `read` gets each of its fragments as that passes."""

    def note(fragment: str) -> str:
        if isinstance(fragment, str):  # anything else is skipped or refused by the stream
            read.append("\n\n" if fragment is FLUSH else fragment)
        return fragment

    if isinstance(text, str):
        return note(text)
    return map(note, text) if isinstance(text, Iterable) else text
