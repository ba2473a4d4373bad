"""A byte-level BPE tokenizer that is ready as soon as its file is read.

The `tokenizers` library takes a second to build a real vocabulary, and cannot store the result.
Here it only normalises the text and cuts it into words, and merges are found in a sorted array.
docs/formats.md describes the file.
"""

import bisect
import functools
import heapq
import json
from pathlib import Path
from typing import Self

import numpy as np
import safetensors

from talkport.runtime.text.tags import Tags
from talkport.runtime.text.tokenizer import NO_TAGS, Tokenizer
from talkport.types import Array

_END = " "  # marks a word's last symbol; a byte-level vocabulary spells a space otherwise
_MERGED = -1
_CACHED_WORDS, _LONGEST_CACHED = 4096, 256


class PackedTokenizer(Tokenizer):
    def __init__(self, definition: str, merges: Array, tags: Tags = NO_TAGS) -> None:
        """`merges` is int32 [merges, 4]: left, right, rank and result, in ascending order."""
        fields = json.loads(definition)
        self._vocabulary: dict[str, int] = fields["model"]["vocab"]
        alphabet = [token for token in self._vocabulary if len(token) == 1]
        self._symbols = alphabet + [symbol + _END for symbol in alphabet]
        # Version 1 of the library tells where words end in no other way.
        ids = {symbol: i for i, symbol in enumerate(self._symbols)}
        fields["model"] = {"type": "BPE", "vocab": ids, "merges": [], "end_of_word_suffix": _END}
        super().__init__(json.dumps(fields), tags)
        # A memoryview gives plain ints, several times as fast as an array gives its scalars.
        left, right, ranks, results = merges.T
        self._pairs = memoryview(left.astype(np.int64) << 32 | right)
        self._ranks, self._results = memoryview(ranks), memoryview(results)
        self._encode_cached = functools.lru_cache(_CACHED_WORDS)(self._encode_word)

    @classmethod
    def read(cls, path: Path, tags: Tags = NO_TAGS) -> Self:
        """A bad file is a ValueError."""
        try:
            with safetensors.safe_open(path, "np") as file:
                return cls(file.metadata()["definition"], file.get_tensor("merges"), tags)
        except (safetensors.SafetensorError, LookupError, TypeError) as error:
            raise ValueError(f"{path.name}: {error}") from error

    def _encode_plain(self, text: str) -> list[int]:
        tokens: list[int] = []
        symbols = [self._symbols[i] for i in super()._encode_plain(text)]
        for word in "".join(symbols).split(_END)[:-1]:
            encode = self._encode_cached if len(word) <= _LONGEST_CACHED else self._encode_word
            tokens += encode(word)
        return tokens

    def _encode_word(self, word: str) -> list[int]:
        """Applies the merge of the lowest rank, leftmost first, until none is left."""
        if word in self._vocabulary:  # one symbol, or a word that `ignore_merges` keeps whole
            return [self._vocabulary[word]]
        tokens = [self._vocabulary[symbol] for symbol in word]
        before, after = list(range(-1, len(word))), list(range(1, len(word) + 1))
        offers: list[tuple[int, int, int, int]] = []  # rank, place, the pair, the result

        def pair_at(i: int) -> int:
            """Negative if there is none."""
            return tokens[i] << 32 | tokens[after[i]] if i >= 0 and after[i] < len(word) else -1

        def offer(i: int) -> None:
            row = bisect.bisect_left(self._pairs, pair := pair_at(i))
            if row < len(self._pairs) and self._pairs[row] == pair:
                heapq.heappush(offers, (self._ranks[row], i, pair, self._results[row]))

        for i in range(len(word) - 1):
            offer(i)
        while offers:
            _, i, pair, result = heapq.heappop(offers)
            if pair_at(i) == pair:  # or else one of the two has merged since
                tokens[i], tokens[after[i]] = result, _MERGED
                after[i] = after[after[i]]
                before[after[i]] = i
                offer(before[i])
                offer(i)
        return [token for token in tokens if token != _MERGED]
