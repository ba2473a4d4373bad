"""Keeps the KV cache of what a speaker, an instruction or a cloned voice puts before every text."""

import hashlib

from talkport.engines.interface import Engine
from talkport.engines.manifest import Manifest
from talkport.runtime.generation.request import Request

_PREFIXES_KEPT = 32


class PrefixCache:
    """A prefix is known by its content. Those used longest ago make room for a new one."""

    def __init__(self, engine: Engine, manifest: Manifest) -> None:
        self._engine, self._paged = engine, manifest.gpu
        self._pages: dict[bytes, int] = {}  # the latest last
        self._missed: dict[int, bytes] = {}  # by row: the key that its request did not find

    def restore(self, row: int, request: Request) -> None:
        """Start a new request after its prefix, if that is kept."""
        if (key := _key(request)) in self._pages:
            self._pages[key] = self._pages.pop(key)
            self._engine.load_prefix(key, row)
            request.position = request.prefix_length
            self._missed.pop(row, None)
            return
        self._missed[row] = key
        if self._paged:
            # A GPU rounds differently at each shape. So the rest gets the pieces that it will get
            # when the prefix is kept, and a seed gives the same speech then.
            request.piece_end = request.prefix_length + 1

    def keep(self, row: int, request: Request) -> None:
        """For a request whose prompt has been prefilled."""
        slots, most = request.prefix_length, self._engine.prefix_pages
        pages = self._paged.pages_for(slots) if self._paged else slots
        key = self._missed.pop(row, None)
        if key is None or key in self._pages or not 0 < pages <= most:
            return
        while len(self._pages) >= _PREFIXES_KEPT or sum(self._pages.values()) + pages > most:
            self._engine.drop_prefix(oldest := next(iter(self._pages)))
            del self._pages[oldest]
        self._engine.save_prefix(key, row, slots)
        self._pages[key] = pages


def _key(request: Request) -> bytes:
    embeds, codes = request.prompt_piece(0, request.prefix_length)
    return hashlib.sha256(embeds.tobytes() + codes.tobytes()).digest()
