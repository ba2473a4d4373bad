"""Keeps a text's voices the same from one segment to the next."""

from dataclasses import replace

import numpy as np

from talkport.engines.engine import Array
from talkport.runtime.families import ANY_SPEAKER_TAG
from talkport.runtime.families.script import Script
from talkport.runtime.prompt import Prompter
from talkport.runtime.voice import Reference

_ANCHOR_SECONDS = 8.0
_FRAMING_TOKENS = 64  # that a family may put around a reference


class Continuity:
    """With no speaker and no reference, a model invents a voice each time.

    The first segments then become the reference for the others, and get half of the context.
    """

    def __init__(self, prompter: Prompter, script: Script) -> None:
        self._prompter, self._script, self._tag = prompter, script, ""
        self._anchored = not (script.speaker or script.reference)
        # The slots for a segment's own text and frames.
        self.room = prompter.embed_script(script).room // (2 if self._anchored else 1)

    def script(self, text: str) -> Script:
        tag = "" if ANY_SPEAKER_TAG.match(text) else self._tag
        return replace(self._script, text=tag + text)

    def note(self, text: str, codes: Array | None) -> None:
        """A segment was spoken. `codes` is None if it was cut."""
        text = self.script(text).text
        tags = ANY_SPEAKER_TAG.findall(text)
        self._tag = tags[-1] if tags else ""
        if not self._anchored or codes is None or not len(codes):
            return
        if anchor := self._script.reference:
            seconds = len(anchor.codes) * self._prompter.manifest.audio.frame_seconds
            if seconds >= _ANCHOR_SECONDS and all(tag in anchor.text for tag in tags):
                return
            text, codes = f"{anchor.text} {text}", np.concatenate([anchor.codes, codes])
        if len(self._prompter.encode(text)) + len(codes) + _FRAMING_TOKENS <= self.room:
            self._script = replace(self._script, reference=Reference(text, codes))
