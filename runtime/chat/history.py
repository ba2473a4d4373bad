"""Keeps finished conversations' KV caches, so that a next turn computes only what is new."""

import hashlib
from dataclasses import dataclass

import numpy as np

from talkport.engines.interface import Engine
from talkport.engines.manifest import ThinkerManifest
from talkport.runtime.chat.request import TextRequest
from talkport.runtime.generation.prefixes import PrefixStore
from talkport.types import Array


@dataclass(frozen=True)
class _Kept:
    contents: Array
    asked: int  # the slots before its reply
    states: list[Array]


class History:
    def __init__(self, engine: Engine, manifest: ThinkerManifest) -> None:
        self._store = PrefixStore(engine, manifest)
        self._kept: dict[bytes, _Kept] = {}

    def restore(self, row: int, request: TextRequest) -> None:
        """Start it after the longest beginning that it shares with one that is kept."""
        contents = request.contents()[:-1]  # the last token is read for its logits
        shared = {key: _shared(kept.contents, contents) for key, kept in self._kept.items()}
        if slots := max(shared.values(), default=0):
            # The latest, or the few tokens that all begin with would keep the oldest from going.
            key = max(reversed(shared), key=shared.__getitem__)
            self._store.load(key, row, slots)
            request.position = request.cached = slots
            if states := self._kept[key].states:
                request.states += [
                    np.concatenate(states)[: request.conversation.encoded[:slots].sum()]
                ]

    def keep(self, row: int, request: TextRequest) -> None:
        """For one that has finished. It takes the place of its own earlier turns."""
        if isinstance(request.outcome, BaseException) or request.position <= request.cached:
            return
        contents = request.contents()[: request.position]
        for key, kept in self._kept.items():
            if _shared(kept.contents, contents) >= kept.asked:
                self._store.drop(key)
        key = hashlib.sha256(contents.tobytes()).digest()
        self._store.save(key, row, request.position)
        asked = min(len(request.conversation.tokens), request.position)
        self._kept[key] = _Kept(contents, asked, request.states)
        self._kept = {key: kept for key, kept in self._kept.items() if key in self._store}


def _shared(a: Array, b: Array) -> int:
    length = min(len(a), len(b))
    return int(np.append((a[:length] != b[:length]).any(1), True).argmax())
