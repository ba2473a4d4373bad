"""Runs the codec, which turns frames of codes into audio, on some rows of the batch."""

from collections.abc import Collection, Mapping

import numpy as np

from talkport.engines.interface import Engine
from talkport.engines.manifest import Manifest, Role
from talkport.types import Array

_CODEC = ("codec",)
_OPEN = 1 << 40  # the end of an utterance that goes on


class CodecRunner:
    """Decodes each row's frames in order, and tracks how far each row has got."""

    def __init__(self, engine: Engine, manifest: Manifest) -> None:
        self._engine, self._audio, self._longest = engine, manifest.audio, manifest.limits.max_chunk
        self._decoded: dict[int, int] = {}  # frames so far, by row
        self._ends: dict[int, int] = {}

    def prepare(self, longest: int) -> None:
        """Bind the first row's calls now, so that a stream does not stop for each new length."""
        for length in range(1, longest + 1):
            self._engine.bind(_CODEC, [0], length)

    def reset(self, row: int, start: int = 0, state: Mapping[str, Array] | None = None) -> None:
        """With a `state`, the row goes on from the `start` frames that left it."""
        if state:
            self._engine.write_state("codec", row, state)
        else:
            self._engine.clear("codec", row, Role.STATE)
        self._decoded[row], self._ends[row] = start, _OPEN

    def state(self, row: int) -> dict[str, Array]:
        return self._engine.read_state("codec", row)

    def decode_alone(self, row: int, codes: Array, *, last: bool) -> Array:
        return self.decode_all({row: codes}, [row] * last)[row]

    def decode_all(self, chunks: Mapping[int, Array], last: Collection[int]) -> dict[int, Array]:
        """Any number of each row's frames. The `last` rows bring out what was held back, too."""
        chunks = dict(chunks)
        for row in last:
            self._ends[row] = self._decoded[row] + len(chunks[row])
            if self._audio.lookahead_frames:
                chunks[row] = np.pad(chunks[row], ((0, self._audio.lookahead_frames), (0, 0)))
        audio = {row: [np.empty(0, np.float32)] for row in chunks}
        for i in range(0, max(map(len, chunks.values())), self._longest):
            pieces = {row: c[i : i + self._longest] for row, c in chunks.items() if len(c) > i}
            for row, samples in self.decode(pieces).items():
                audio[row].append(samples)
        return {row: np.concatenate(parts) for row, parts in audio.items()}

    def decode(self, chunks: Mapping[int, Array]) -> dict[int, Array]:
        """Each row's next codes int32 [frames, codebooks] to the samples that they complete."""
        call = self._engine.bind(_CODEC, chunks.keys(), max(map(len, chunks.values())))
        arrays, first = call.arrays, call.rows.start
        for name in {"frames", "start", "count", "end"} & arrays.keys():
            arrays[name].fill(0)
        for row, codes in chunks.items():
            arrays["frames"][row - first, : len(codes)] = codes
            arrays["start"][row - first] = self._decoded[row]
            arrays["count"][row - first] = len(codes)
            if "end" in arrays:
                arrays["end"][row - first] = min(self._ends[row], self._decoded[row] + len(codes))
        call.run()
        return {
            row: self._take(row, arrays["audio"][row - first, : len(c)])
            for row, c in chunks.items()
        }

    def _take(self, row: int, frames: Array) -> Array:
        """The part of a row's output [frames, samples] that lies within its utterance."""
        size = self._audio.frame_samples
        start = self._audio.delay_samples - self._decoded[row] * size
        self._decoded[row] += len(frames)
        return frames.flatten()[max(start, 0) : max(start + self._ends[row] * size, 0)]
