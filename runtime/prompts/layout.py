"""The forms that a prompt goes through: `PromptInputs`, then `Tokens`, then a `Prompt`."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple, Protocol

import numpy as np

from talkport.engines.manifest import Layout
from talkport.runtime.voices.voice import Reference
from talkport.types import Array

NO_TEXT = -1
CLOSING_TOKENS = 2  # of trailing text: its end token, and then padding
NO_SPEAKER_TAG = re.compile("(?!)")  # matches nothing


@dataclass(frozen=True)
class PromptInputs:
    """A segment's text and how to say it, all checked. Names are spelled as in the manifest."""

    text: str
    speaker: str | None
    language: str
    instruct: str
    layout: Layout
    reference: Reference | None
    raw: bool = True  # the bare template, with none of what its makers' own application adds
    invents: bool = False  # no voice was given, so any reference is the model's own earlier speech
    cast: frozenset[str] = frozenset()  # the speaker tags of the whole text, as far as it is known


class Position(NamedTuple):
    """The talker's input is the sum of a text token's vector and those of the first few codes."""

    token: int = NO_TEXT
    codes: Sequence[int] = ()
    vector: Array | None = None  # added too


@dataclass(frozen=True)
class Tokens:
    """A prompt as its family lays it out, before embedding."""

    positions: list[Position]
    # Text tokens that are fed as the speech goes: one is added to each of the last `lead`
    # positions, and then one to each step's input. The last one repeats.
    trailing_text: list[int] = field(default_factory=lambda: [NO_TEXT])
    lead: int = 1
    shared: int = 0  # the first positions, which would be the same for any text


@dataclass(frozen=True)
class Prompt:
    """The talker's input for one request."""

    embeds: Array  # float32 [tokens, width]
    codes: Array  # int32 [tokens, codebooks]; -1 where a token has none
    trailing_text: Array  # float32 [tokens, width]; see `Tokens`
    lead: int
    room: int  # the frames that the context holds after it
    seconds: float  # how long it may take to say
    shared: int = 0
    codec_start: int = 0  # frames that the codec goes on from, and its state after them
    codec_state: dict[str, Array] = field(default_factory=dict)
    shared_earlier: tuple[int, ...] = ()  # what `shared` was at a conversation's earlier turns
    scope: bytes = b""  # only prompts of one scope share a prefix
    # float32 [tokens, 3]: each one's position less its slot, which only pictures make differ
    shift: Array = field(default_factory=lambda: np.zeros((1, 3), np.float32))


@dataclass(frozen=True)
class MoreText:
    """Trailing text that arrived after its prompt was built."""

    embeds: Array  # float32 [tokens, width]
    seconds: float  # that it adds to the time which the speech may take
    last: bool = False


class Family(Protocol):
    """All that the runtime needs to know about a model family."""

    speaker_tag: re.Pattern[str]  # how its text says who speaks next
    continues_codec: bool  # whether the codec goes on from a reference's frames too

    def lay_out(self, inputs: PromptInputs) -> Tokens: ...


def texts(tokens: Iterable[int]) -> list[Position]:
    return [Position(token) for token in tokens]


def rows(codes: Iterable[Sequence[int]]) -> list[Position]:
    return [Position(codes=row) for row in codes]
