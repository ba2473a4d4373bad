"""A bundle's vector for each text token, mapped from its file."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np

from talkport.errors import EngineError
from talkport.types import Array


class TextTable:
    def __init__(self, path: Path, guard: AbstractContextManager[None]) -> None:
        self._guard = guard
        vectors = np.load(path, mmap_mode="r")  # [tokens, width]
        self._vectors: Array | None = vectors
        self.vocabulary = len(vectors)

    def lookup(self, tokens: Array) -> Array:
        if (vectors := self._vectors) is None:
            raise EngineError("This model is closed. Load it again.")
        with self._guard:
            return np.asarray(vectors[tokens], np.float32)

    def close(self) -> None:
        """Windows lets nobody delete or replace a file while it is mapped."""
        self._vectors, self._guard = None, nullcontext()
