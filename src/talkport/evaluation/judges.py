"""The models that judge speech: a recogniser for its words, and a speaker model for its voice."""

import hashlib
import os
from collections.abc import Iterator
from typing import Any

import numpy as np

from talkport.evaluation.pretrained import AudioModel, loading, quietly, resample
from talkport.runtime.audio.clips import Clip, read_clip
from talkport.runtime.audio.pauses import audible_span
from talkport.runtime.text.languages import language_code
from talkport.types import Array

_LONGEST_CLIP_SECONDS = 60
_VOICE_SECONDS = 1, 30  # the least that a speaker model can pool, and the most that it is given


class Recognizer:
    """Any model of transformers' speech recognition pipeline. It takes the likeliest token."""

    def __init__(self, model: str | os.PathLike[str], *, device: str = "cpu") -> None:
        with loading(model, "recogniser", device) as (place, options):
            from transformers import pipeline

            task = "automatic-speech-recognition"
            self._pipeline = pipeline(task, place, **options, dtype="float32", device=device)
            self._features = self._pipeline.feature_extractor
            self._rate: int = self._features.sampling_rate
        self._heard: dict[tuple[bytes, str | None], str] = {}  # seeds and bundles may agree

    def transcribe(self, audio: Array, sample_rate: int, language: str | None = None) -> str:
        """Without a `language`, Whisper guesses it."""
        audio = resample(audio, sample_rate, self._rate)
        settings = self._settings(language)
        if (key := (hashlib.sha256(audio.tobytes()).digest(), language)) not in self._heard:
            with quietly():
                heard = (self._pipeline(part, **settings)["text"] for part in self._parts(audio))
                self._heard[key] = " ".join(text.strip() for text in heard)
        return self._heard[key]

    def _parts(self, audio: Array) -> Iterator[Array]:
        """Whisper hears 30 s at once, and left to itself it loses a word where that ends.

        So longer audio is cut where it is quietest. Silence is left out, as it would hear thanks.
        """
        window, gap = getattr(self._features, "n_samples", len(audio)), self._rate // 5
        while len(audio) > window:
            first = window // 2
            energy = np.cumsum(np.square(audio[first:window], dtype=np.float64))
            cut = first + int(np.argmin(energy[gap:] - energy[:-gap])) + gap // 2
            part, audio = audio[:cut], audio[cut:]
            yield from [part] if part.any() else []
        yield from [audio] if audio.any() else []

    def _settings(self, language: str | None) -> dict[str, Any]:
        model = self._pipeline.model
        if model.config.model_type != "whisper":
            return {}
        settings = {"num_beams": 1}
        code = language_code(language or "auto")
        if f"<|{code}|>" in (getattr(model.generation_config, "lang_to_id", None) or ()):
            return settings | {"language": code, "task": "transcribe"}
        return settings


class SpeakerModel:
    """Any of transformers' x-vector models. The product of two embeddings is their similarity."""

    def __init__(self, model: str | os.PathLike[str], *, device: str = "cpu") -> None:
        with loading(model, "speaker model", device) as (place, options):
            from transformers import AutoModelForAudioXVector

            self._model = AudioModel(AutoModelForAudioXVector, place, options, device)

    def embed_clip(self, clip: Clip) -> Array:
        rate = self._model.sample_rate
        return self.embed(read_clip(clip, rate, _LONGEST_CLIP_SECONDS * rate), rate)

    def embed(self, audio: Array, sample_rate: int) -> Array:
        """Of length 1."""
        least, most = (seconds * self._model.sample_rate for seconds in _VOICE_SECONDS)
        audio = resample(audio[slice(*audible_span(audio))], sample_rate, self._model.sample_rate)
        embedding = self._model.run(
            np.resize(audio, np.clip(len(audio), least, most)), "embeddings"
        )
        return np.asarray(embedding / np.linalg.norm(embedding))
