"""Qwen3-Omni's prompt: the user's turns, then the start of a reply that is fed a token a frame."""

from collections.abc import Sequence
from typing import Any

import msgspec

from talkport.errors import InputError
from talkport.runtime.prompts.layout import NO_SPEAKER_TAG, Position, PromptInputs, Tokens, texts
from talkport.runtime.text.tokenizer import Tokenizer

_READ_ALOUD = "Read this aloud."  # the user's turn, where the caller gives none


class PromptIds(msgspec.Struct, frozen=True, omit_defaults=True):
    """The special ids that the exporter stores in the manifest."""

    # Text tokens.
    turn_start: int
    turn_end: int
    user: int
    assistant: int
    text_pad: int
    text_start: int
    text_end: int
    audio: int
    image: int
    video: int
    # Codes of codebook 0.
    code_pad: int
    code_start: int
    no_think: int
    think_start: int
    think_end: int
    speakers: dict[str, int]
    # The thinker's layers that an audio position has been through.
    hidden_layer: int
    # The text tokens that open and close a thinker's reasoning, and its tool calls.
    unspoken: tuple[tuple[int, int], ...] = ()


class Qwen3Omni:
    """Lays out prompts for Qwen3-Omni."""

    speaker_tag = NO_SPEAKER_TAG
    continues_codec = False

    def __init__(self, ids: dict[str, Any], tokenizer: Tokenizer) -> None:
        self.ids = msgspec.convert(ids, PromptIds)
        self._encode = tokenizer.encode
        self._newline = tokenizer.encode("\n")
        self.closing = [self.ids.text_end, self.ids.text_pad]

    def lay_out(self, inputs: PromptInputs) -> Tokens:
        ids, request = self.ids, self._encode(f"\n{inputs.instruct or _READ_ALOUD}")
        turn = texts([ids.turn_start, ids.user, *request, ids.turn_end, *self._newline])
        words = self._encode(inputs.text) + self.closing
        positions = turn + self.reply_opening(inputs.speaker)
        return Tokens(positions, words, shared=len(positions) - 1)

    def reply_opening(self, speaker: str | None) -> list[Position]:
        ids = self.ids
        assert speaker is not None
        voice = ids.no_think, ids.think_start, ids.think_end, ids.speakers[speaker]
        return [
            *texts([ids.turn_start, ids.assistant, *self._newline]),
            *(Position(ids.text_pad, [code]) for code in voice),
            Position(ids.text_start, [ids.code_pad]),
            Position(codes=[ids.code_start]),
        ]

    def heard(self, conversation: Sequence[int]) -> list[int]:
        """The places in a thinker's prompt that the talker reads: those of the user's turns."""
        ids = self.ids
        opening = [ids.turn_start, ids.assistant, *self._newline]
        if list(conversation[-len(opening) :]) != opening:
            raise InputError(
                "The conversation must end with the opening of the assistant's turn, as a chat "
                "template with add_generation_prompt=True leaves it. Give the reply separately."
            )
        places, role = [], None
        for place, token in enumerate(conversation):
            if token == ids.turn_start:
                role = conversation[place + 1]
            if role == ids.user:
                places.append(place)
        return places
