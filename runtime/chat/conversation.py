"""A conversation as the thinker reads it: tokens, their positions, and the media behind some.

A token has a position in time, height and width. For text all three are alike, and count up. A
picture's tokens share few positions, so from there on a token's position is shifted from its slot.
"""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from talkport.types import Array

Encode = Callable[[str, Mapping[str, Array]], Mapping[str, Array]]


@dataclass(frozen=True, eq=False)
class EncoderCall:
    graph: str
    inputs: Callable[[], Mapping[str, Array]]  # made when needed, as they are large
    places: Array  # the tokens that it gives the vectors of, in ascending order

    def at(self, places: Array) -> Self:
        """With its tokens moved to these places."""
        return replace(self, places=places[self.places])


@dataclass(frozen=True, eq=False)
class Media:
    """The tokens that stand for one attachment."""

    tokens: Array
    positions: Array  # float32 [tokens, 3], from 0
    span: float  # the position of whatever follows
    calls: Sequence[EncoderCall]
    digest: bytes  # of all that decides its vectors
    in_order_for_talker: bool = False  # the talker counts its tokens as it does text

    def __len__(self) -> int:
        return len(self.tokens)


@dataclass(frozen=True, eq=False)
class Conversation:
    tokens: Array  # int64 [tokens]
    keys: Array  # int64 [tokens]: equal for tokens whose vectors are
    shift: Array  # float32 [tokens + 1, 3]; the last is for all of the reply
    media: Mapping[int, Media]  # by the place of its first token

    @classmethod
    def join(cls, parts: Iterable[int | Media]) -> Self:
        tokens: list[int] = []
        media = {}
        for part in parts:
            if isinstance(part, Media):
                media[len(tokens)] = part
            tokens += part.tokens.tolist() if isinstance(part, Media) else [part]
        keys = np.array(tokens, np.int64)
        for start, piece in media.items():
            noise = hashlib.shake_128(piece.digest).digest(8 * len(piece))
            keys[start : start + len(piece)] = np.frombuffer(noise, np.int64)
        return cls(np.array(tokens, np.int64), keys, shifts(len(tokens), media), media)

    @property
    def calls(self) -> list[EncoderCall]:
        return [
            call.at(np.arange(start, start + len(piece)))
            for start, piece in self.media.items()
            for call in piece.calls
        ]

    @property
    def encoded(self) -> Array:
        """bool [tokens]: those whose vectors come from an encoder."""
        mask = np.zeros(len(self.tokens), bool)
        for call in self.calls:
            mask[call.places] = True
        return mask


def shifts(count: int, media: Mapping[int, Media]) -> Array:
    """Each token's position less its slot, and then that of the tokens which are yet to come."""
    slots = np.arange(count + 1, dtype=np.float32)[:, None]
    positions = slots.repeat(3, 1)
    for start, piece in media.items():
        first, end = positions[start, 0], start + len(piece)
        positions[start:end] = first + piece.positions
        positions[end:] = first + piece.span + slots[: count + 1 - end]
    positions[count] = positions[:count].max(initial=-1) + 1
    return np.asarray(positions - slots)


def turn_ends(tokens: Array, stops: Sequence[int]) -> list[int]:
    """The place after each turn. No message can spell the tokens that end one."""
    return [int(place) + 1 for place in np.flatnonzero(np.isin(tokens, stops))]


class Reader:
    """Makes the thinker's inputs from start to end, and encodes media only as they are reached."""

    def __init__(
        self,
        conversation: Conversation,
        embed: Callable[[Array], Array],
        encode: Encode,
        deep_layers: int,
    ) -> None:
        self._conversation, self._embed, self._encode = conversation, embed, encode
        self._calls, self._deep_layers = conversation.calls, deep_layers
        self._features: dict[EncoderCall, Array] = {}  # of calls that are partly read

    def read(self, start: int, stop: int) -> dict[str, Array]:
        embeds = self._embed(self._conversation.tokens[start:stop])
        vectors = np.zeros((len(embeds), 1 + self._deep_layers, embeds.shape[1]), np.float32)
        vectors[:, 0] = embeds
        for call in self._calls:
            first, last = np.searchsorted(call.places, [start, stop])
            if first == last:
                continue
            if (features := self._features.pop(call, None)) is None:
                features = self._encode(call.graph, call.inputs())["features"]
            vectors[call.places[first:last] - start, : features.shape[1]] = features[first:last]
            if last < len(call.places):
                self._features[call] = features
        shift = self._conversation.shift[start : start + len(embeds)]
        return {"embeds": vectors[:, 0], "deep": vectors[:, 1:], "shift": shift}
