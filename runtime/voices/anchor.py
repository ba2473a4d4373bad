"""Keeps a text's voices the same from one segment to the next."""

from dataclasses import replace

import numpy as np

from talkport.runtime.prompts.builder import PromptBuilder
from talkport.runtime.prompts.layout import PromptInputs
from talkport.runtime.voices.voice import Reference
from talkport.types import Array

_ANCHOR_SECONDS = 8.0
_FRAMING_TOKENS = 64  # that a family may put around a reference


class VoiceAnchor:
    """With no speaker and no reference, a model invents a voice each time.

    The first segments then become the reference for the others, and get half of the context.
    """

    def __init__(self, prompts: PromptBuilder, inputs: PromptInputs) -> None:
        self._prompts, self._inputs, self._tag = prompts, inputs, ""
        self._anchored = not (inputs.speaker or inputs.reference)
        # The slots for a segment's own text and frames.
        self.room = prompts.embed_inputs(inputs).room // (2 if self._anchored else 1)

    def inputs(self, text: str) -> PromptInputs:
        tag = "" if self._prompts.family.speaker_tag.match(text) else self._tag
        return replace(self._inputs, text=tag + text)

    def note(self, text: str, codes: Array | None) -> None:
        """A segment was spoken. `codes` is None if it was cut."""
        text = self.inputs(text).text
        tags = self._prompts.family.speaker_tag.findall(text)
        self._tag = tags[-1] if tags else ""
        if not self._anchored or codes is None or not len(codes):
            return
        if anchor := self._inputs.reference:
            seconds = len(anchor.codes) * self._prompts.manifest.audio.frame_seconds
            if seconds >= _ANCHOR_SECONDS and all(tag in anchor.text for tag in tags):
                return
            text, codes = f"{anchor.text} {text}", np.concatenate([anchor.codes, codes])
        if len(self._prompts.encode(text)) + len(codes) + _FRAMING_TOKENS <= self.room:
            self._inputs = replace(self._inputs, reference=Reference(text, codes))
