"""Higgs Audio v2's prompt: Llama 3 turns, in which a reference is an earlier exchange."""

import re
from typing import Any

import msgspec
import numpy as np

from talkport.runtime.prompts.layout import Position, PromptInputs, Tokens, rows, texts
from talkport.runtime.text.tokenizer import Tokenizer
from talkport.types import Array

SPEAKER_TAG = re.compile(r"\[SPEAKER\d+\]")
_TASK = "Generate audio following instruction."


class PromptIds(msgspec.Struct, frozen=True):
    """The special ids that the exporter stores in the manifest."""

    # Text tokens.
    text_start: int
    role_start: int
    role_end: int
    turn_end: int
    scene_start: int
    scene_end: int
    audio_start: int
    audio_end: int
    # Codes of every codebook.
    code_start: int
    code_end: int
    codebooks: int


class Higgs:
    """Lays out prompts for Higgs Audio v2."""

    speaker_tag = SPEAKER_TAG

    def __init__(self, ids: dict[str, Any], tokenizer: Tokenizer) -> None:
        self._ids = msgspec.convert(ids, PromptIds)
        self._encode = tokenizer.encode

    def lay_out(self, inputs: PromptInputs) -> Tokens:
        ids, positions = self._ids, texts([self._ids.text_start, *self._system(inputs.instruct)])
        if voice := inputs.reference:
            positions += self._request(voice.text) + rows(self._delayed(voice.codes).tolist())
            positions += texts([ids.audio_end, ids.turn_end])
        request = self._request(inputs.text) + rows([[ids.code_start] * ids.codebooks])
        return Tokens(positions + request, shared=len(positions))

    def _open(self, role: str, content: str = "") -> list[int]:
        ids = self._ids
        return [ids.role_start, *self._encode(role), ids.role_end, *self._encode(f"\n\n{content}")]

    def _system(self, scene: str) -> list[int]:
        ids = self._ids
        if not scene:
            return [*self._open("system", _TASK), ids.turn_end]
        described = ids.scene_start, *self._encode(f"\n{scene.strip()}\n"), ids.scene_end
        return [*self._open("system", f"{_TASK}\n\n"), *described, ids.turn_end]

    def _request(self, text: str) -> list[Position]:
        asked = self._open("user", text.strip())
        return texts([*asked, self._ids.turn_end, *self._open("assistant"), self._ids.audio_start])

    def _delayed(self, frames: Array) -> Array:
        """Between a row of starts and one of ends, with codebook k shifted down by k rows."""
        codebooks = frames.shape[1]
        markers = self._ids.code_start, self._ids.code_end
        columns = [
            np.pad(frames[:, k], (1 + k, codebooks - k), constant_values=markers)
            for k in range(codebooks)
        ]
        return np.stack(columns, 1)
