"""From samples to the audio encoder's calls."""

import functools
import hashlib

import numpy as np

from talkport.engines.manifest import ThinkerManifest
from talkport.runtime.chat.conversation import EncoderCall, Media
from talkport.types import Array

_FLOOR, _RANGE = 1e-10, 8  # of a band's power, and the decades that are kept below the clip's peak
_BLOCK = 2000  # mel frames computed at once


class AudioPreprocessor:
    def __init__(self, manifest: ThinkerManifest, mel_filters: Array) -> None:
        graph, self._format, self._filters = manifest.graphs["audio"], manifest.media, mel_filters
        self._token, self.sample_rate = manifest.ids.audio, manifest.media.sample_rate
        self._chunk_frames = graph.inputs[0].sized(1, 1)[-1]
        self._window_chunks, self._window_tokens = graph.largest
        self._chunk_tokens = self._window_tokens // self._window_chunks
        chunk_seconds = self._chunk_frames * self._format.hop / self.sample_rate
        self.tokens_per_second = self._chunk_tokens / chunk_seconds

    def media(self, samples: Array) -> Media:
        mel = self.log_mel(samples)
        whole, rest = divmod(len(mel), self._chunk_frames)
        frames_per_token = -(-self._chunk_frames // self._chunk_tokens)
        places = np.arange(whole * self._chunk_tokens - (-rest // frames_per_token))
        windows = np.split(places, places[self._window_tokens :: self._window_tokens])
        calls = [
            EncoderCall("audio", functools.partial(self._inputs, mel, i, len(window)), window)
            for i, window in enumerate(windows)
        ]
        positions = places[:, None].repeat(3, 1).astype(np.float32)
        digest = hashlib.sha256(mel.data).digest()
        return Media(np.full(len(places), self._token), positions, len(places), calls, digest)

    def log_mel(self, samples: Array) -> Array:
        """float32 [frames, bands], scaled as Whisper's is."""
        size, hop = self._format.fft_size, self._format.hop
        padded = np.pad(samples, size // 2, "reflect")
        frames = np.lib.stride_tricks.sliding_window_view(padded, size)[::hop][:-1]
        window = np.hanning(size + 1)[:-1]
        power = [
            np.abs(np.fft.rfft(frames[i : i + _BLOCK] * window)) ** 2 @ self._filters.T
            for i in range(0, len(frames), _BLOCK)
        ]
        decades = np.log10(np.maximum(np.concatenate(power), _FLOOR))
        return np.asarray((np.maximum(decades, decades.max() - _RANGE) + 4) / 4, np.float32)

    def _inputs(self, mel: Array, window: int, tokens: int) -> dict[str, Array]:
        size = self._window_chunks * self._chunk_frames
        own = mel[window * size :][:size]
        chunks = np.pad(own, ((0, -len(own) % self._chunk_frames), (0, 0)))
        chunks = chunks.reshape(-1, self._chunk_frames, mel.shape[1]).transpose(0, 2, 1)
        return {
            "mel": np.ascontiguousarray(chunks),
            "frames": np.full(len(chunks), min(len(mel), self._chunk_frames), np.int32),
            "kept": np.arange(tokens, dtype=np.int32),
        }
