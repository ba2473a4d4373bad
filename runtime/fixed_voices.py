"""Keeps a model that has no speakers to one voice, from request to request."""

import functools
import threading

from talkport.runtime.checks.sample_text import sample_text
from talkport.runtime.model import Model
from talkport.runtime.options import StreamOptions
from talkport.runtime.pipeline import Pipeline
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
        self._once = functools.lru_cache(_VOICES_KEPT)(lambda instruct: _Once())

    def find(self, model: Model, text: str | None, options: StreamOptions) -> Reference | None:
        """There is one for each instruction. A model with speakers, or a dialogue, gets none."""
        if model.manifest.voices.speakers or model.prompts.family.speaker_tag.search(text or ""):
            return None
        with redirected_warnings(lambda message: None):  # the speech itself gives them
            once = self._once(instruct := model.prompts.inputs(options).instruct)
        with once.lock:
            if not once.done:
                once.voice, once.done = _invent(model, instruct), True
        return once.voice


def _invent(model: Model, instruct: str) -> Reference | None:
    options = StreamOptions(instruct=instruct, layout="whole", seed=0, retry=True)
    with redirected_warnings(lambda message: None):
        list((pipeline := Pipeline(model, sample_text(model.manifest), options)).run())
    if (voice := pipeline.segments.reference.invented) is None:
        warn("No default voice could be made, so each request has its own.")
    return voice
