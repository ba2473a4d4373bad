"""A graph's STATE tensors on a GPU.

A GPU runs nodes in no fixed order, so a launch cannot update its state in place. It reads one side
of a pair of buffers and writes the other, and the next launch goes the other way. Rows that run
together again are therefore never copied. A row that is in a call's way waits in a third buffer.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from talkport.engines.gpu.cuda import Stream
from talkport.engines.manifest import TensorSpec
from talkport.types import Array

_WAITING = 2  # the buffer after the two sides, which has a place for every row
Place = tuple[int, int]  # a buffer, and an index in it


class StateBuffers:
    def __init__(self, stream: Stream, tensors: Sequence[TensorSpec], rows: int, batch: int):
        """Of the `rows`, a call has at most `batch`."""
        self._stream, self._tensors = stream, tensors
        self.addresses = [
            {tensor.name: stream.allocate(tensor.bytes(count, 1)) for tensor in tensors}
            for count in (batch, batch, rows)
        ]
        self._places: dict[int, Place] = {}  # a row that has none is all zeros

    def side_of(self, rows: Collection[int]) -> int:
        """The one that most of them are on."""
        buffers = [self._places[row][0] for row in rows if row in self._places]
        return int(buffers.count(1) > buffers.count(0))

    def order(self, rows: Collection[int], side: int, batch: int) -> list[int | None]:
        """An index for each row, which is the one that it has where that is possible."""
        order: list[int | None] = [None] * batch
        others = []
        for row in rows:
            buffer, index = self._places.get(row, (_WAITING, 0))
            if buffer == side and index < batch:
                order[index] = row
            else:
                others.append(row)
        rest = iter(others)
        return [next(rest, None) if row is None else row for row in order]

    def step(self, order: Sequence[int | None], side: int) -> None:
        """Before a launch that reads `side`: put its rows there. From now on they are opposite."""
        wanted = {row: (side, index) for index, row in enumerate(order) if row is not None}
        for row, place in self._places.items():
            if place[0] != _WAITING and place[1] < len(order) and place != wanted.get(row):
                self._move(row, (_WAITING, row))
        for row, place in wanted.items():
            if row not in self._places:
                for address, size in self._spans(place):
                    self._stream.zero(address, size)
            elif self._places[row] != place:
                self._move(row, place)
            self._places[row] = 1 - side, place[1]

    def clear(self, row: int) -> None:
        self._places.pop(row, None)

    def read(self, row: int) -> dict[str, Array]:
        state = {t.name: np.zeros(t.sized(1, 1), t.dtype) for t in self._tensors}
        if place := self._places.get(row):
            for array, (address, _) in zip(state.values(), self._spans(place), strict=True):
                self._stream.download(array, address)
            self._stream.synchronize()
        return state

    def write(self, row: int, state: Mapping[str, Array]) -> None:
        self._places[row] = place = _WAITING, row
        for tensor, (address, _) in zip(self._tensors, self._spans(place), strict=True):
            self._stream.upload(address, state[tensor.name])
        self._stream.synchronize()

    def _move(self, row: int, target: Place) -> None:
        pairs = zip(self._spans(self._places[row]), self._spans(target), strict=True)
        for (source, size), (address, _) in pairs:
            self._stream.copy(address, source, size)
        self._places[row] = target

    def _spans(self, place: Place) -> Iterator[tuple[int, int]]:
        """The address and size of a row in each tensor."""
        for tensor in self._tensors:
            size = tensor.bytes(1, 1)
            yield self.addresses[place[0]][tensor.name] + place[1] * size, size
