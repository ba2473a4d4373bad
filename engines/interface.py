"""The small interface between the frame loop and a back end.

An engine owns every buffer. STATE and CACHE buffers have one row for each request and last
between calls. All others hold only the rows of the latest call, starting at index 0.
Engines are not thread-safe.
"""

from collections.abc import Collection, Mapping
from typing import Protocol

from talkport.engines.manifest import Role
from talkport.types import Array


class Call(Protocol):
    """Some graphs, bound to a span of rows and one length."""

    rows: range
    # HOST buffers by name: fill the inputs, run, and copy the outputs before the next call.
    arrays: Mapping[str, Array]

    def run(self) -> None: ...

    def read(self, name: str) -> Array:
        """A copy of any buffer, such as the logits. Too slow for every frame on a device."""


class Engine(Protocol):
    pads_freely: bool  # whether idle rows and a few more tokens add next to nothing to a call

    @property
    def seconds(self) -> Mapping[str, float]:
        """Time spent in each graph since loading, or in each group that runs as one."""

    def bind(self, graphs: tuple[str, ...], rows: Collection[int], length: int) -> Call:
        """A call that runs `graphs` in order.

        It covers `rows` and may cover others too, which the caller must mark as idle. For the
        codec it may also be longer than `length`.
        """

    def clear(self, graph: str, row: int, role: Role) -> None:
        """Zero one row of a graph's STATE or CACHE buffers."""

    def read_state(self, graph: str, row: int) -> dict[str, Array]:
        """Copies of one row of a graph's STATE buffers."""

    def write_state(self, graph: str, row: int, state: Mapping[str, Array]) -> None: ...

    def close(self) -> None: ...
