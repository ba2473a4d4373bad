"""Runs a bundle's graphs on a GPU. A call is one upload, its launches, one download, one wait.

Caches are updated in place. Any other output that feeds an input is written beside it and copied
over, since a GPU runs nodes in no fixed order. This also makes a launch safe to repeat, as ONNX
Runtime does before it captures one.
"""

import functools
import time
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np

from talkport.engines.bundle import Bundle
from talkport.engines.gpu.cuda import Device
from talkport.engines.gpu.profiles import round_up
from talkport.engines.manifest import GraphSpec, Role, TensorSpec
from talkport.types import Array

ALIGNMENT = 256

Enqueue = Callable[[], None]


@dataclass(frozen=True, eq=False)
class Binding:
    """One graph at one shape."""

    graph: str
    batch: int
    length: int
    addresses: Mapping[str, int]  # by tensor name
    frequent: bool  # worth a CUDA graph; prefill, with its many lengths and rows, is not


class Backend(Protocol):
    """What executes single graphs: TensorRT or ONNX Runtime."""

    def prepare(self, binding: Binding) -> Enqueue: ...

    def accelerate(self, bindings: Sequence[Binding], enqueue: Enqueue) -> Enqueue:
        """A cheaper way to queue a frequent call that has just run once."""


class GpuEngine:
    pads_freely = True

    def __init__(
        self, bundle: Bundle, index: int, backend: Callable[[Bundle, Device], Backend]
    ) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._graphs, self._limits = bundle.manifest.graphs, bundle.manifest.limits
        self._calls: dict[tuple[tuple[str, ...], range, int], GpuCall] = {}
        self._device: Device = Device(index)
        self._closed = False
        try:
            self._device.gpu.check_precision(bundle.manifest.precision)
            self._allocate()
            self._backend = backend(bundle, self._device)
        except BaseException:
            self.close()
            raise

    def bind(self, graphs: tuple[str, ...], rows: Collection[int], length: int) -> "GpuCall":
        prefill = length > 1 and "codec" not in graphs
        if prefill:
            span = range(min(rows), max(rows) + 1)
        else:
            span = range(round_up(max(rows) + 1, self._limits.max_batch))
            length = round_up(length, self._limits.max_chunk)
        key = graphs, span, length
        if (call := self._calls.get(key)) is None:
            self._device.make_current()
            call = self._calls[key] = self._make_call(*key, frequent=not prefill)
        return call

    def clear(self, graph: str, row: int, role: Role) -> None:
        self._device.make_current()
        for spec in self._graphs[graph].inputs:
            if spec.role is role:
                size = spec.bytes(1, 1)
                self._device.zero(self._resident[spec.name] + row * size, size)

    def read_state(self, graph: str, row: int) -> dict[str, Array]:
        self._device.make_current()
        state = {s.name: np.empty(s.sized(1, 1), s.dtype) for s in self._graphs[graph].state}
        for name, array in state.items():
            self._device.download(array, self._resident[name] + row * array.nbytes)
        self._device.synchronize()
        return state

    def write_state(self, graph: str, row: int, state: Mapping[str, Array]) -> None:
        self._device.make_current()
        for spec in self._graphs[graph].state:
            self._device.upload(
                self._resident[spec.name] + row * spec.bytes(1, 1), state[spec.name]
            )
        self._device.synchronize()

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._calls.clear()
            self._device.close()

    def _allocate(self) -> None:
        limits, graphs = self._limits, self._graphs.values()
        specs = {spec.name: spec for graph in graphs for spec in graph.tensors}.values()
        self._resident = {
            spec.name: self._device.allocate(spec.bytes(limits.max_batch, 1))
            for spec in specs
            if not _travels(spec) and not _in_place(spec)
        }
        largest_calls = (1, limits.max_prefill), (limits.max_batch, limits.max_chunk)
        size = max(_pack(filter(_travels, specs), *shape)[1] for shape in largest_calls)
        self._pinned = self._device.allocate_pinned(size)
        self._mirror = self._device.allocate(size)  # the same bytes on the device

    def _make_call(
        self, names: tuple[str, ...], rows: range, length: int, *, frequent: bool
    ) -> "GpuCall":
        device, batch = self._device, len(rows)
        graphs = [self._graphs[name] for name in names]
        inputs, outputs = _host_tensors(graphs)
        offsets, end = _pack(inputs + outputs, batch, length)
        middle = offsets[outputs[0].name]

        def address(spec: TensorSpec, name: str) -> int:
            if name in offsets:
                return self._mirror + offsets[name]
            own_rows = spec.role.per_row and name == spec.buffer
            return self._resident[name] + own_rows * rows.start * spec.bytes(1, length)

        work: list[Enqueue] = [
            functools.partial(device.upload, self._mirror, self._pinned[:middle])
        ]
        bindings: list[Binding] = []
        places: dict[str, tuple[TensorSpec, int]] = {}
        for name, graph in zip(names, graphs, strict=True):
            at = {s.name: address(s, s.buffer if _in_place(s) else s.name) for s in graph.tensors}
            own_length = length if any("length" in s.shape for s in graph.inputs) else 1
            bindings.append(Binding(name, batch, own_length, at, frequent))
            launch = self._backend.prepare(bindings[-1])
            copies = [
                functools.partial(device.copy, at[s.feeds], at[s.name], s.bytes(batch, length))
                for s in graph.outputs
                if s.feeds and not _in_place(s)
            ]
            work += [launch, *copies] * graph.repeats
            places |= {s.name: (s, at[s.name]) for s in graph.tensors}
        results = self._pinned[middle:end]
        work.append(functools.partial(device.download, results, self._mirror + middle))

        def host_view(spec: TensorSpec) -> Array:
            data = self._pinned[offsets[spec.name] :][: spec.bytes(batch, length)]
            return data.view(spec.dtype).reshape(spec.sized(batch, length))

        def read(name: str) -> Array:
            spec, place = places[name]
            result = np.empty(spec.sized(batch, length), spec.dtype)
            device.download(result, place)
            device.synchronize()
            return result

        def enqueue() -> None:
            for step in work:
                step()

        return GpuCall(
            rows=rows,
            arrays={spec.name: host_view(spec) for spec in inputs + outputs},
            read=read,
            device=device,
            enqueue=enqueue,
            accelerate=functools.partial(self._backend.accelerate, bindings) if frequent else None,
            seconds=self.seconds,
            label="+".join(names),
        )


@dataclass
class GpuCall:
    rows: range
    arrays: Mapping[str, Array]
    read: Callable[[str], Array]
    device: Device
    enqueue: Enqueue
    accelerate: Callable[[Enqueue], Enqueue] | None
    seconds: dict[str, float]
    label: str

    def run(self) -> None:
        start = time.perf_counter()
        self.device.make_current()
        self.enqueue()
        self.device.synchronize()
        if self.accelerate:  # that run was the warm-up that a capture needs
            self.enqueue, self.accelerate = self.accelerate(self.enqueue), None
        self.seconds[self.label] += time.perf_counter() - start


def row_bytes(graphs: Iterable[GraphSpec]) -> int:
    """The device memory that each stream holds."""
    specs = [spec for graph in graphs for spec in graph.tensors]
    return sum(spec.bytes(1, 1) for spec in specs if spec.role.per_row and not _in_place(spec))


def _travels(spec: TensorSpec) -> bool:
    return spec.role is Role.HOST and not spec.feeds


def _in_place(spec: TensorSpec) -> bool:
    return spec.role is Role.CACHE and spec.feeds is not None


def _host_tensors(graphs: list[GraphSpec]) -> tuple[list[TensorSpec], list[TensorSpec]]:
    """What the host writes, and what it reads."""
    outputs = {s.name: s for graph in graphs for s in graph.outputs if _travels(s)}
    inputs = {s.name: s for graph in graphs for s in graph.inputs if _travels(s)}
    return [s for s in inputs.values() if s.name not in outputs], list(outputs.values())


def _pack(specs: Iterable[TensorSpec], batch: int, length: int) -> tuple[dict[str, int], int]:
    """Aligned offsets for tensors laid end to end, and their whole size."""
    offsets, end = {}, 0
    for spec in specs:
        offsets[spec.name] = end
        end += spec.bytes(batch, length)
        end += -end % ALIGNMENT
    return offsets, end
