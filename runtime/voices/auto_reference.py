"""Keeps a text's voices the same from one segment to the next."""

from dataclasses import replace

import numpy as np

from talkport.runtime.prompts.builder import PromptBuilder
from talkport.runtime.prompts.layout import Prompt, PromptInputs
from talkport.runtime.voices.voice import Reference
from talkport.types import Array

_REFERENCE_SECONDS = 8.0
_FRAMING_TOKENS = 64  # that a family may put around a reference


class AutoReference:
    """With no speaker and no reference, a model invents a voice each time.

    The first segments then become the reference for the others, and get half of the context.
    """

    def __init__(self, prompts: PromptBuilder, inputs: PromptInputs) -> None:
        self._prompts, self._inputs, self._tag = prompts, inputs, ""
        self.manifest = prompts.manifest
        self._invents = not (inputs.speaker or inputs.reference)
        # The slots for a segment's own text and frames.
        self.room = prompts.embed_inputs(inputs).room // (2 if self._invents else 1)

    @property
    def is_wanted(self) -> bool:
        """The model must invent a voice, and has not yet."""
        return self._invents and not self._inputs.reference

    @property
    def invented(self) -> Reference | None:
        return self._inputs.reference if self._invents else None

    def prompt(self, text: str) -> Prompt:
        return self._prompts.embed_inputs(self.inputs(text))

    def inputs(self, text: str) -> PromptInputs:
        tag = "" if self._prompts.family.speaker_tag.match(text) else self._tag
        return replace(self._inputs, text=tag + text)

    def listens_to(self, text: str) -> bool:
        """Whether this segment's speech may become part of the reference."""
        if not (self._invents and (reference := self._inputs.reference)):
            return self._invents
        text = self.inputs(text).text
        seconds = len(reference.codes) * self.manifest.audio.frame_seconds
        tags = self._prompts.family.speaker_tag.findall(text)
        wanting = seconds < _REFERENCE_SECONDS or any(tag not in reference.text for tag in tags)
        return wanting and self._fits(f"{reference.text} {text}", len(reference.codes))

    def recall(self, reference: Reference) -> None:
        """Go on from what an earlier run heard."""
        if self._invents:
            self._inputs = replace(self._inputs, reference=reference)

    def note(self, text: str, codes: Array | None) -> None:
        """A segment was spoken. `codes` is None if it was cut."""
        text = self.inputs(text).text
        tags = self._prompts.family.speaker_tag.findall(text)
        self._tag = tags[-1] if tags else ""
        if codes is None or not len(codes) or not self.listens_to(text):
            return
        if reference := self._inputs.reference:
            text, codes = f"{reference.text} {text}", np.concatenate([reference.codes, codes])
        if self._fits(text, len(codes)):
            self._inputs = replace(self._inputs, reference=Reference(text, codes))

    def _fits(self, text: str, frames: int) -> bool:
        return len(self._prompts.encode(text)) + frames + _FRAMING_TOKENS <= self.room
