"""The models that judge speech: a recogniser for its words, and a speaker model for its voice."""

import hashlib
import os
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
        if not audio.any():  # in which Whisper would hear a "Thank you."
            return ""
        if (key := (hashlib.sha256(audio.tobytes()).digest(), language)) not in self._heard:
            with quietly():
                self._heard[key] = self._pipeline(audio, **self._settings(audio, language))["text"]
        return self._heard[key].strip()

    def _settings(self, audio: Array, language: str | None) -> dict[str, Any]:
        model = self._pipeline.model
        if model.config.model_type != "whisper":
            return {}
        # It needs its timestamps to go on after the first 30 s.
        settings = {"num_beams": 1, "return_timestamps": len(audio) > self._features.n_samples}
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
