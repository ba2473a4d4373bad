"""Keeps the KV cache of what a speaker, an instruction or a cloned voice puts before every text."""

import hashlib

from talkport.engines.interface import Engine
from talkport.engines.manifest import Manifest
from talkport.runtime.generation.request import Request

_PREFIXES_KEPT = 32


class PrefixCache:
    """A prefix is known by its content. Those used longest ago make room for a new one."""

    def __init__(self, engine: Engine, manifest: Manifest) -> None:
        self._engine, self._page_slots = engine, manifest.gpu.page_slots if manifest.gpu else 1
        self._pages: dict[bytes, int] = {}  # the latest last

    def restore(self, row: int, request: Request) -> None:
        """Start a new request after its prefix, if that is kept."""
        if (key := _key(request)) in self._pages:
            self._pages[key] = self._pages.pop(key)
            self._engine.load_prefix(key, row)
            request.position = request.prefix_length

    def keep(self, row: int, request: Request) -> None:
        """For a request whose prompt has been prefilled."""
        pages, most = -(-request.prefix_length // self._page_slots), self._engine.prefix_pages
        if not 0 < pages <= most or (key := _key(request)) in self._pages:
            return
        while len(self._pages) >= _PREFIXES_KEPT or sum(self._pages.values()) + pages > most:
            self._engine.drop_prefix(oldest := next(iter(self._pages)))
            del self._pages[oldest]
        self._engine.save_prefix(key, row, request.prefix_length)
        self._pages[key] = pages


def _key(request: Request) -> bytes:
    embeds, codes = request.prompt_piece(0, request.prefix_length)
    return hashlib.sha256(embeds.tobytes() + codes.tobytes()).digest()
