"""A released name that `tests/test_public_surface.py` pins. Nothing in talkport uses it."""

import inspect
from typing import Any

from talkport.runtime.model import Model
from talkport.runtime.options import SpeechOptions
from talkport.runtime.pipeline import Pipeline
from talkport.runtime.text.feed import Text


class Narrator(Model):
    """A `Model` that starts its own pipelines."""

    def narrate(self, text: Text, **options: Any) -> Pipeline:
        return Pipeline.for_text(self, text, SpeechOptions(**options))


*_positional, _ = inspect.signature(Narrator.narrate).parameters.values()
_options = inspect.signature(SpeechOptions).parameters.values()
Narrator.narrate.__signature__ = inspect.Signature([*_positional, *_options])  # type: ignore[attr-defined]
