"""Runs a bundle's graphs on a GPU.

A call has only the rows that it is asked for, padded to a bucket, and about as many pages of the
KV cache as they have filled. Which rows of the batch those are makes no difference to its cost.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from talkport.engines.bundle import BaseBundle
from talkport.engines.gpu.backend import Backend, Shape
from talkport.engines.gpu.cuda import Device
from talkport.engines.gpu.lane import Lane, Plan
from talkport.engines.gpu.pages import PagePool
from talkport.engines.gpu.profiles import largest_calls, round_up, round_up_pages, usual_calls
from talkport.engines.manifest import BaseManifest, Role
from talkport.types import Array


class GpuEngine:
    pads_freely, batch_invariant = True, False

    def __init__(
        self, bundle: BaseBundle, index: int, backend: Callable[[BaseBundle, Device], Backend]
    ) -> None:
        self.seconds: dict[str, float] = defaultdict(float)
        self._manifest = manifest = bundle.manifest
        self._limits = manifest.gpu_limits
        self.prefix_pages = _prefix_pages(manifest)
        self._lanes: dict[str, Lane] = {}  # by graph
        self._device: Device = Device(index)
        self._closed = False
        try:
            self._device.gpu.check_precision(manifest.precision)
            stream, caches = self._device.stream_of(manifest.frame_graphs[0]), manifest.cache
            self._pool = PagePool(stream, caches, self._limits, _pool_places(manifest))
            self._open_lanes(backend(bundle, self._device))
        except BaseException:
            self.close()
            raise

    def bind(self, graphs: tuple[str, ...], rows: Mapping[int, int], length: int) -> "GpuCall":
        self._device.make_current()
        lane, pool = self._lanes[graphs[0]], self._pool
        batch, side = round_up(len(rows), lane.batch), lane.state.side_of(rows)
        order = lane.state.order(rows, side, batch)
        if "codec" in graphs:
            shape = Shape(batch, round_up(length, self._manifest.limits.max_chunk))
        elif self._manifest.gpu:
            shape = Shape(batch, length, round_up_pages(pool.needed(rows), self._limits.pages))
            pool.gather(rows, shape.pages)
        else:  # a row is one page, and lies where that does
            shape = Shape(batch, length)
            pool.gather(rows, batch)
            order = pool.rows_within(batch)
        plan = lane.plan(graphs, shape, side)
        if "page_table" in plan.arrays:
            pool.describe(order, plan.arrays)
        return GpuCall(order, lane, side, plan, self.seconds, "+".join(graphs))

    def encode(self, graph: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        self._device.make_current()
        lane, spec = self._lanes[graph], self._manifest.graphs[graph]
        sizes = {
            axis: size
            for tensor in spec.inputs
            for axis, size in zip(tensor.shape, inputs[tensor.name].shape, strict=True)
        }
        plan = lane.plan((graph,), Shape(sizes.get("batch", 1), sizes["length"]), 0)
        for name, values in inputs.items():
            plan.arrays[name][:] = values
        call = GpuCall([], lane, 0, plan, self.seconds, graph)
        call.start()
        call.wait()
        return {tensor.name: plan.arrays[tensor.name].copy() for tensor in spec.outputs}

    def warm_up(self) -> None:
        self._device.make_current()
        for graphs, shape in usual_calls(self._manifest):
            lane, idle = self._lanes[graphs[0]], [None] * shape.batch
            for side in 0, 1:
                plan = lane.plan(graphs, shape, side)
                for array in plan.arrays.values():
                    array.fill(array.dtype.kind == "f")  # any valid input
                if "page_table" in plan.arrays:
                    self._pool.describe(idle, plan.arrays)
                call = GpuCall(idle, lane, side, plan, defaultdict(float), "")
                call.start()
                call.wait()

    def release(self, row: int) -> None:
        self._pool.release(row)

    def clear(self, graph: str, row: int, role: Role) -> None:
        if role is Role.STATE:
            self._lanes[graph].state.clear(row)
        elif self._manifest.graphs[graph].cache:
            self._device.make_current()
            self._pool.zero(row)

    def read_state(self, graph: str, row: int) -> dict[str, Array]:
        self._device.make_current()
        return self._lanes[graph].state.read(row)

    def write_state(self, graph: str, row: int, state: Mapping[str, Array]) -> None:
        self._device.make_current()
        self._lanes[graph].state.write(row, state)

    def save_prefix(self, key: bytes, row: int, slots: int) -> None:
        self._device.make_current()
        self._pool.copy(row, key, slots, out_of_the_way=True)

    def load_prefix(self, key: bytes, row: int, slots: int) -> None:
        self._device.make_current()
        self._pool.copy(key, row, slots)

    def drop_prefix(self, key: bytes) -> None:
        self._pool.release(key)

    def close(self) -> None:
        if not self._closed:
            self._closed = True
            self._lanes.clear()
            self._device.close()

    def _open_lanes(self, backend: Backend) -> None:
        manifest, limits = self._manifest, self._manifest.limits
        for names, largest in largest_calls(manifest):
            graphs = {name: manifest.graphs[name] for name in names}
            stream = self._device.stream_of(names[0])
            lane = Lane(stream, backend, graphs, limits.max_batch, largest, self._pool.addresses)
            self._lanes |= dict.fromkeys(names, lane)


class GpuCall:
    def __init__(
        self,
        rows: Sequence[int | None],
        lane: Lane,
        side: int,
        plan: Plan,
        seconds: dict[str, float],  # that the host spends queueing and waiting
        label: str,
    ) -> None:
        self.rows, self.arrays, self.read = rows, plan.arrays, plan.read
        self._lane, self._side, self._work = lane, side, plan.work
        self._seconds, self._label = seconds, label

    def start(self) -> None:
        start = time.perf_counter()
        self._lane.state.step(self.rows, self._side)
        for step in self._work:
            step()
        self._seconds[self._label] += time.perf_counter() - start

    def done(self) -> bool:
        return self._lane.stream.is_idle()

    def wait(self) -> None:
        start = time.perf_counter()
        self._lane.stream.synchronize()
        self._seconds[self._label] += time.perf_counter() - start


def reserved_bytes(manifest: BaseManifest) -> int:
    """The device memory that the KV cache and the state of all rows take."""
    rows = manifest.limits.max_batch
    size = sum(spec.bytes(1, 1) for spec in manifest.cache) * _pool_places(manifest)
    for name, graph in manifest.graphs.items():
        batch = manifest.gpu_limits.codec_rows if name == "codec" else rows
        size += sum(spec.bytes(2 * batch + rows, 1) for spec in graph.state)
    return size


def _prefix_pages(manifest: BaseManifest) -> int:
    return manifest.gpu.pages_for(manifest.prefix_slots) if manifest.gpu else 0


def _pool_places(manifest: BaseManifest) -> int:
    """One is always free, for two pages to change places by."""
    return manifest.gpu_limits.pages + _prefix_pages(manifest) + 1
