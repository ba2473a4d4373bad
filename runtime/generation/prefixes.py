"""Keeps the KV cache of what a speaker, an instruction or a cloned voice puts before every text."""

import hashlib

from talkport.engines.interface import Engine
from talkport.engines.manifest import BaseManifest, Manifest
from talkport.runtime.generation.request import Request

_PREFIXES_KEPT = 32


class PrefixStore:
    """The starts of KV caches, by key. Those used longest ago make room for a new one."""

    def __init__(self, engine: Engine, manifest: BaseManifest) -> None:
        self._engine, self._paged = engine, manifest.gpu
        self._pages: dict[bytes, int] = {}  # the latest last

    def __contains__(self, key: bytes) -> bool:
        return key in self._pages

    def load(self, key: bytes, row: int, slots: int) -> None:
        self._pages[key] = self._pages.pop(key)
        self._engine.load_prefix(key, row, slots)

    def save(self, key: bytes, row: int, slots: int) -> None:
        """Unless it is there already, or could never fit."""
        pages = self._paged.pages_for(slots) if self._paged else slots
        if key in self._pages or not 0 < pages <= (most := self._engine.prefix_pages):
            return
        while len(self._pages) >= _PREFIXES_KEPT or sum(self._pages.values()) + pages > most:
            self.drop(next(iter(self._pages)))
        self._engine.save_prefix(key, row, slots)
        self._pages[key] = pages

    def drop(self, key: bytes) -> None:
        self._engine.drop_prefix(key)
        del self._pages[key]


class PrefixCache:
    """The talker's. A prefix is known by its content."""

    def __init__(self, engine: Engine, manifest: Manifest) -> None:
        self._store, self._paged = PrefixStore(engine, manifest), manifest.gpu
        self._missed: dict[int, bytes] = {}  # by row: the key that its request did not find

    def restore(self, row: int, request: Request) -> None:
        """Start a new request after its prefix, or that of an earlier turn, if that is kept."""
        self._missed.pop(row, None)
        for slots in request.prefix_length, *reversed(request.prompt.shared_earlier):
            if (key := _key(request, slots)) in self._store:
                self._store.load(key, row, slots)
                request.position = slots
                return
            self._missed.setdefault(row, key)
        if self._paged:
            # A GPU rounds differently at each shape. So the rest gets the pieces that it will get
            # when the prefix is kept, and a seed gives the same speech then.
            request.piece_end = request.prefix_length + 1

    def keep(self, row: int, request: Request) -> None:
        """For a request whose prompt has been prefilled."""
        if key := self._missed.pop(row, None):
            self._store.save(key, row, request.prefix_length)


def _key(request: Request, slots: int) -> bytes:
    parts = *request.prompt_piece(0, slots), request.shift_at(0, slots)
    return hashlib.sha256(
        request.prompt.scope + b"".join(part.tobytes() for part in parts)
    ).digest()
