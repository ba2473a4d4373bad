"""The KV cache on a GPU: one pool of pages, which rows take as they grow.

A call is bound to the first pages of the pool, its span. `gather` moves its rows' pages there, and
moves no others unless they are in the way. So a call reads about what its own rows have filled.
"""

import itertools
from collections.abc import Hashable, Iterator, Mapping, Sequence

import numpy as np

from talkport.engines.gpu.cuda import Stream
from talkport.engines.manifest import GpuLimits, TensorSpec
from talkport.errors import EngineError
from talkport.types import Array


class PagePool:
    """A page has a place in each of the cache's tensors. Its owner is a row, or a kept prefix."""

    def __init__(
        self, stream: Stream, tensors: Sequence[TensorSpec], limits: GpuLimits, places: int
    ) -> None:
        self._stream, self._limits = stream, limits
        self._size = tensors[0].bytes(1, 1)
        self._pitch = places * self._size
        self._first = stream.allocate(self._pitch * len(tensors))
        self.addresses = {t.name: self._first + i * self._pitch for i, t in enumerate(tensors)}
        self._places: dict[Hashable, list[int]] = {}  # of each owner's pages, in order
        self._owners: dict[int, Hashable] = {}  # by place
        self._taken = bytearray(places)

    def needed(self, slots: Mapping[int, int]) -> int:
        """The pages that these rows have once they hold so many slots."""
        pages_for, places = self._limits.pages_for, self._places
        return sum(max(pages_for(n), len(places.get(row, ()))) for row, n in slots.items())

    def gather(self, slots: Mapping[int, int], span: int) -> None:
        room = self._room_within(span, slots)
        for row, count in slots.items():
            places = self._places.setdefault(row, [])
            for place in places:
                if place >= span:
                    self._move(place, next(room))
            while len(places) * self._limits.page_slots < count:
                places.append(self._take(next(room), row))

    def rows_within(self, span: int) -> list[int | None]:
        return [row if isinstance(row := self._owners.get(p), int) else None for p in range(span)]

    def describe(self, rows: Sequence[int | None], arrays: Mapping[str, Array]) -> None:
        """Fill the inputs that tell the talker where the pages of a call's `rows` are."""
        lists = [self._places.get(row, ()) for row in rows]
        counts = np.array(list(map(len, lists)))
        places = np.fromiter(itertools.chain.from_iterable(lists), int)
        index = np.repeat(np.arange(len(rows)), counts)
        rank = np.arange(len(places)) - (np.cumsum(counts) - counts)[index]
        table, owners, starts = (arrays[f"page_{name}"] for name in ("table", "rows", "starts"))
        table[:] = [[pages[0] if pages else 0] for pages in lists]
        owners[:], starts[:] = -1, 0
        table[index, rank], owners[places] = places, index
        starts[places] = rank * self._limits.page_slots

    def copy(
        self,
        source: Hashable,
        owner: Hashable,
        slots: int | None = None,
        *,
        out_of_the_way: bool = False,
    ) -> None:
        """`owner`'s pages become copies of those that hold `source`'s first `slots`."""
        self.release(owner)
        originals = self._places[source][: slots and self._limits.pages_for(slots)]
        copies = self._places[owner] = []
        for place in originals:
            lowest = self._lowest_free()
            copies.append(self._take(self._taken.rfind(0) if out_of_the_way else lowest, owner))
            self._copy(place, copies[-1])

    def zero(self, owner: Hashable) -> None:
        for place in self._places.get(owner, ()):
            for address in self.addresses.values():
                self._stream.zero(address + place * self._size, self._size)

    def release(self, owner: Hashable) -> None:
        for place in self._places.pop(owner, ()):
            self._free(place)

    def _room_within(self, span: int, rows: Mapping[int, int]) -> Iterator[int]:
        """Free places, made if need be by moving out pages that are not those of `rows`."""
        others = (place for place in reversed(range(span)) if self._owners[place] not in rows)
        while True:
            if (place := self._lowest_free()) >= span:
                self._move(next(others), place)
            yield self._lowest_free()

    def _lowest_free(self) -> int:
        if (place := self._taken.find(0)) < 0:
            raise EngineError("The KV cache is full. Export with a larger --context.")
        return place

    def _take(self, place: int, owner: Hashable) -> int:
        self._taken[place], self._owners[place] = True, owner
        return place

    def _free(self, place: int) -> None:
        self._taken[place] = False
        del self._owners[place]

    def _move(self, source: int, target: int) -> None:
        self._copy(source, target)
        places = self._places[owner := self._owners[source]]
        places[places.index(source)] = self._take(target, owner)
        self._free(source)

    def _copy(self, source: int, target: int) -> None:
        start, end = (self._first + place * self._size for place in (source, target))
        self._stream.copy_strided(end, start, self._size, self._pitch, len(self.addresses))
