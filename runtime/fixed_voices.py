"""Keeps a model that has no speakers to one voice, from request to request."""

import functools
import threading
from dataclasses import replace

from talkport.runtime.checks.sample_text import TRANSLATIONS, sample_text
from talkport.runtime.model import Model
from talkport.runtime.options import StreamOptions
from talkport.runtime.pipeline import Pipeline
from talkport.runtime.text.languages import language_code
from talkport.runtime.voices.voice import Reference
from talkport.warnings import redirected_warnings, warn

_VOICES_KEPT = 32


class _Once:
    def __init__(self) -> None:
        self.lock, self.done = threading.Lock(), False
        self.voice: Reference | None = None


class FixedVoices:
    """The model speaks a fixed sentence with a fixed seed, and later speech goes on from that.

    So replicas and restarts have the same voice, and no caller's words are in another's prompt.
    """

    def __init__(self) -> None:
        self._once = functools.lru_cache(_VOICES_KEPT)(lambda instruct, language: _Once())

    def find(self, model: Model, text: str | None, options: StreamOptions) -> Reference | None:
        """There is one for each instruction and language. Speakers, or a dialogue, need none."""
        if model.manifest.voices.speakers or model.prompts.family.speaker_tag.search(text or ""):
            return None
        code = language_code(str(options.language or ""))
        if not _takes_language(model):
            options = replace(options, language=None)
        with redirected_warnings(lambda message: None):  # the speech itself gives them
            instruct = model.prompts.inputs(options).instruct
        once = self._once(instruct, language := code if code in TRANSLATIONS else None)
        with once.lock:
            if not once.done:
                once.voice, once.done = _invent(model, instruct, language), True
        return once.voice


def _invent(model: Model, instruct: str, language: str | None) -> Reference | None:
    told = language if _takes_language(model) else None
    options = StreamOptions(instruct=instruct, language=told, layout="whole", seed=0, retry=True)
    with redirected_warnings(lambda message: None):
        list((pipeline := Pipeline(model, sample_text(model.manifest, language), options)).run())
    if (voice := pipeline.segments.reference.invented) is None:
        warn("No default voice could be made, so each request has its own.")
    return voice and replace(voice, language=language or "en")


def _takes_language(model: Model) -> bool:
    return len(model.manifest.voices.languages) > 1
