"""What a request gives back."""

import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from talkport.engines.manifest import AudioFormat
from talkport.runtime.audio.files import audio_file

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


@dataclass(frozen=True, eq=False, kw_only=True)
class Chunk:
    """A stretch of speech: mono `audio` [samples] in [-1, 1], and `codes` [frames, codebooks]."""

    audio: NDArray[np.float32]
    sample_rate: int
    codes: NDArray[np.int32]


@dataclass(frozen=True, eq=False, kw_only=True)
class Speech(Chunk):
    """A whole utterance, and why it ended."""

    finish_reason: FinishReason

    def save(self, path: str | os.PathLike[str], *, sample_rate: int | None = None) -> None:
        """Write a .wav, .flac, .mp3, .opus or raw .pcm file. It appears whole or not at all."""
        with audio_file(Path(path), self.sample_rate, sample_rate) as write:
            write(self.audio)


def join_chunks(chunks: Sequence[Chunk], audio: AudioFormat) -> Chunk:
    """There may be none."""
    no_codes = np.empty((0, audio.codebooks), np.int32)
    return Chunk(
        audio=np.concatenate([np.empty(0, np.float32), *(chunk.audio for chunk in chunks)]),
        sample_rate=audio.sample_rate,
        codes=np.concatenate([no_codes, *(chunk.codes for chunk in chunks)]),
    )
