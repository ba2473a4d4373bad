"""What a request gives back."""

import base64
import io
import os
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import BinaryIO, Literal, Protocol, Self, runtime_checkable

import numpy as np
from numpy.typing import NDArray

from talkport.engines.manifest import AudioFormat
from talkport.errors import InputError
from talkport.runtime.audio.files import (
    SUFFIXES,
    audio_file,
    audio_writer,
    check_sample_rate,
    pcm16,
)
from talkport.runtime.audio.pauses import audible_span
from talkport.runtime.spacing import space_after

FinishReason = Literal[
    "stop", "max_frames", "budget", "context", "early_stop", "timeout", "cancelled"
]
# The reasons that mean something was left unsaid, each with its cause and cure.
CUT_SHORT: dict[FinishReason | None, str] = {
    "budget": "it ran far longer than its text should take. Try another seed",
    "context": "the bundle's context is full. Shorten the text or export with a larger --context",
    "early_stop": "the model stopped before it had read all of its text. Try another seed",
    "timeout": "no more text came in time. End the text, or allow a longer text_timeout",
}
NO_TALKER = "This bundle has no talker, so it only writes text."
NO_THINKER = "This bundle has no thinker, so it cannot chat. Export Qwen3-Omni with --thinker."


@dataclass(frozen=True, eq=False, kw_only=True)
class Chunk:
    """A stretch of speech: mono `audio` [samples] in [-1, 1], and `codes` [frames, codebooks]."""

    audio: NDArray[np.float32]
    sample_rate: int
    codes: NDArray[np.int32]
    text: str = ""  # of its segment, as far as that has arrived
    ends_segment: bool = False

    @property
    def duration(self) -> float:
        """In seconds."""
        return len(self.audio) / self.sample_rate

    @property
    def pcm(self) -> bytes:
        """The audio as signed 16-bit little-endian samples."""
        return pcm16(self.audio).tobytes()


@dataclass(frozen=True)
class Segment:
    """A text that was spoken in one go, and the seconds at which its sound starts and ends."""

    text: str
    start: float
    end: float

    @classmethod
    def of(cls, chunk: Chunk, start: int) -> Self:
        """`chunk` is all of it, and starts at that sample."""
        first, last = ((start + n) / chunk.sample_rate for n in audible_span(chunk.audio))
        return cls(chunk.text, first, last)


@dataclass(frozen=True)
class Word:
    """As it was written, with its punctuation, and the seconds at which it starts and ends."""

    text: str
    start: float
    end: float

    def later(self, seconds: float) -> Self:
        return type(self)(self.text, self.start + seconds, self.end + seconds)


@runtime_checkable
class Aligns(Protocol):
    """A `talkport.Aligner`. That needs torch, so the runtime is only ever handed one."""

    def words(
        self, speech: Iterable[Chunk], text: str, *, language: str | None, plain: bool, cut: bool
    ) -> tuple[Word, ...]: ...


@dataclass(frozen=True, eq=False, kw_only=True)
class Speech(Chunk):
    """A whole utterance, and why it ended."""

    finish_reason: FinishReason
    seed: int  # which gives the same speech again
    segments: tuple[Segment, ...] = ()
    words: tuple[Word, ...] = ()  # if it was spoken with an aligner

    def save(
        self,
        path: str | os.PathLike[str] | BinaryIO,
        *,
        sample_rate: int | None = None,
        format: str = "wav",
    ) -> None:
        """Write a file in the format that its name gives, whole or not at all.

        An open binary file or a buffer gets `format` instead, such as "mp3".
        """
        if isinstance(path, str | os.PathLike):
            with audio_file(Path(path), self.sample_rate, sample_rate) as write:
                write(self.audio)
            return
        if (suffix := f".{format.lower().lstrip('.')}") not in SUFFIXES:
            raise InputError(f"Unknown format {format!r}. Choose from: {', '.join(SUFFIXES)}.")
        check_sample_rate(suffix, sample_rate)
        encoded = io.BytesIO()  # a header is filled in last, and the caller's file may not seek
        with audio_writer(encoded, suffix, self.sample_rate, sample_rate) as write:
            write(self.audio)
        path.write(encoded.getvalue())

    def _repr_html_(self) -> str:
        """A notebook shows this player."""
        self.save(file := io.BytesIO())
        data = base64.b64encode(file.getvalue()).decode()
        return f'<audio controls src="data:audio/wav;base64,{data}"></audio>'


def join_chunks(chunks: Sequence[Chunk], audio: AudioFormat) -> Chunk:
    """There may be none."""
    no_codes = np.empty((0, audio.codebooks), np.int32)
    texts = [chunk.text for chunk in chunks if chunk.ends_segment and chunk.text]
    return Chunk(
        audio=np.concatenate([np.empty(0, np.float32), *(chunk.audio for chunk in chunks)]),
        sample_rate=audio.sample_rate,
        codes=np.concatenate([no_codes, *(chunk.codes for chunk in chunks)]),
        text="".join([*(text + space_after(text) for text in texts[:-1]), *texts[-1:]]),
        ends_segment=True,
    )
