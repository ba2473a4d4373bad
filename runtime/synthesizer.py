"""`load`, `speak` and `stream`."""

import os
from collections.abc import AsyncIterable, Iterable
from pathlib import Path
from typing import Any, Self, TypedDict, Unpack

from talkport.runtime.async_stream import AsyncStream
from talkport.runtime.audio.clips import Clip
from talkport.runtime.narrator import Narrator
from talkport.runtime.sampling import Sampling
from talkport.runtime.scheduler import MAX_QUEUE
from talkport.runtime.settings import TEXT_TIMEOUT
from talkport.runtime.speech import Speech
from talkport.runtime.stream import Stream
from talkport.runtime.utterance import joined
from talkport.runtime.voice import Voice


class SpeechOptions(TypedDict, total=False):
    """The keyword arguments of `Synthesizer.speak` and `Synthesizer.stream`."""

    speaker: str | None
    language: str | None
    instruct: str | None
    voice: Voice | str | os.PathLike[str] | None
    ref_audio: Clip | None
    ref_text: str | None
    layout: str | None
    sampling: Sampling | None
    max_frames: int | None
    raw: bool
    text_timeout: float


def load(
    bundle: str | os.PathLike[str],
    *,
    threads: int | None = None,
    device: int | None = None,
    max_queue: int = MAX_QUEUE,
) -> "Synthesizer":
    """Open a bundle.

    Args:
        threads: For a CPU bundle. The default is one for each physical core that it may use.
        device: For a GPU bundle: which GPU, counted from 0.
        max_queue: How many requests may wait for a row. One more raises `BusyError`.
    """
    return Synthesizer(Narrator(Path(bundle), threads, device, max_queue))


class Synthesizer:
    """A loaded bundle, made by `talkport.load`. It is safe to call from many threads."""

    def __init__(self, narrator: Narrator) -> None:
        self._narrator, self._manifest = narrator, narrator.manifest

    @property
    def sample_rate(self) -> int:
        return self._manifest.audio.sample_rate

    @property
    def speakers(self) -> tuple[str, ...]:
        return self._manifest.voices.speakers

    @property
    def languages(self) -> tuple[str, ...]:
        return self._manifest.voices.languages

    def speak(self, text: str | Iterable[str], **options: Unpack[SpeechOptions]) -> Speech:
        """All of the speech, with the options of `stream`. A segment that runs away is redone."""
        narration = self._narrator.narrate(text, **options)
        whole = joined([segment.chunk for segment in narration.record()], self._manifest)
        return Speech(**vars(whole), finish_reason=narration.finish_reason)

    def stream(self, text: str | Iterable[str], **options: Unpack[SpeechOptions]) -> Stream:
        """Speech in chunks, as it is made. Bad input raises here, before any of it.

        Args:
            text: Of any length. Fragments, cut anywhere, are spoken while they still arrive, and
                are read on another thread.
            speaker: One of `speakers`, in any case.
            language: One of `languages`, in any case. By default the model goes by the text.
            instruct: The model's free-text control: how to speak, the scene, or the user's turn.
            voice: What `clone` made, or the path that it was saved to.
            ref_audio, ref_text: What `clone` takes, in place of a voice.
            layout: "whole" shows the model a segment's text first. "streamed" gives it a token
                with each frame, so the first audio does not wait for the rest.
            sampling: The seed and sampling settings.
            max_frames: Replaces the limit that is otherwise derived from the text.
            raw: Add nothing to the model: no clean-up, splitting, padding, trimming or retries.
            text_timeout: The seconds to wait for the next fragment before ending the speech.
        """
        return Stream(self._narrator.narrate(text, **options).play)

    def stream_async(
        self, text: str | Iterable[str] | AsyncIterable[str], **options: Unpack[SpeechOptions]
    ) -> AsyncStream:
        """`stream` for asyncio. Nothing in it blocks the event loop."""
        return AsyncStream(lambda source: self.stream(source, **options), text)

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
            hidden_states: The thinker's [tokens, width] for `conversation`, if that holds audio.
        """
        options = hidden_states, speaker, sampling, max_frames, text_timeout
        return Stream(self._narrator.reply(conversation, reply, *options).play)

    def clone(self, clip: Clip, text: str | None = None, *, raw: bool = False) -> Voice:
        """The voice of a clip.

        Args:
            clip: A WAV, FLAC, MP3 or Ogg file, or `(samples, sample_rate)`.
            text: What the clip says. Only Qwen3-TTS can do without it, by its speaker vector.
        """
        return self._narrator.clone(clip, text, raw)

    def close(self) -> None:
        """Free the model's memory. Open streams fail, even those that wait for text."""
        self._narrator.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
