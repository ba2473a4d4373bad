"""Keeps finished conversations' KV caches, so that a next turn computes only what is new.

Only whole turns are reused, and never a request's last. Otherwise the count of reused tokens, or
the time that they save, would let a caller spell out another's conversation, token by token.
"""

import hashlib
from dataclasses import dataclass

import numpy as np

from talkport.engines.interface import Engine
from talkport.engines.manifest import ThinkerManifest
from talkport.runtime.chat.conversation import turn_ends
from talkport.runtime.chat.request import TextRequest
from talkport.runtime.generation.prefixes import PrefixStore
from talkport.types import Array


@dataclass(frozen=True)
class _Kept:
    scope: bytes
    contents: Array
    ends: list[int]  # of its turns, of its prompt and of its reply
    asked: int  # the slots before its reply
    states: list[Array]


class History:
    def __init__(self, engine: Engine, manifest: ThinkerManifest) -> None:
        self._store = PrefixStore(engine, manifest)
        self._kept: dict[bytes, _Kept] = {}

    def restore(self, row: int, request: TextRequest) -> None:
        """Start it after the most earlier turns that it shares with one that is kept."""
        *_, earlier, _ = 0, 0, *turn_ends(request.conversation.tokens, request.stops)
        shared = {
            key: max(end for end in self._kept[key].ends if end <= slots)
            for key, slots in self._shared(request, request.contents()[:earlier]).items()
        }
        if slots := max(shared.values(), default=0):
            # The latest, or a system's turn that all begin with would keep the oldest from going.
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
        for key, slots in self._shared(request, contents).items():
            if slots >= self._kept[key].asked:
                self._store.drop(key)
        key = hashlib.sha256(request.scope + contents.tobytes()).digest()
        self._store.save(key, row, request.position)
        asked = min(len(request.conversation.tokens), request.position)
        ends = [0, *turn_ends(request.conversation.tokens, request.stops)]
        ends += [asked, len(contents)] if request.tokens else []  # a prefill may stop anywhere
        self._kept[key] = _Kept(request.scope, contents, ends, asked, request.states)
        self._kept = {key: kept for key, kept in self._kept.items() if key in self._store}

    def _shared(self, request: TextRequest, contents: Array) -> dict[bytes, int]:
        """How many slots each of its scope's conversations has in common with these."""
        ours = ((key, kept) for key, kept in self._kept.items() if kept.scope == request.scope)
        return {key: _common_start(kept.contents, contents) for key, kept in ours}


def _common_start(a: Array, b: Array) -> int:
    length = min(len(a), len(b))
    return int(np.append((a[:length] != b[:length]).any(1), True).argmax())
