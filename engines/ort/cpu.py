"""Runs a bundle on ONNX Runtime's CPU provider, with every tensor bound to a fixed buffer.

An output that feeds an input shares that input's memory. This is safe because the exporter's
graphs write such an output only after their last read of the input.
"""

import math
import mmap
import time
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager
from typing import Any

import numpy as np

from talkport.engines.bundle import BaseBundle
from talkport.engines.cores import default_threads
from talkport.engines.kernels import library_for
from talkport.engines.manifest import ENCODERS, Role, TensorSpec
from talkport.engines.ort.session import CPU, bind_tensors, import_onnxruntime, open_session
from talkport.errors import EngineError, first_line
from talkport.types import Array

_CALLS_KEPT = 64  # for each row, of the many spans and lengths that a busy server comes across
_STREAMED_CHUNK = 8  # frames, at most

_Launch = tuple[str, Any, Any, AbstractContextManager[None]]  # graph, session, binding, guard


class CpuEngine:
    pads_freely = False

    def __init__(self, bundle: BaseBundle, threads: int | None) -> None:
        self._graphs = bundle.manifest.graphs
        onnxruntime, threads = import_onnxruntime("cpu"), threads or default_threads()
        kernels = library_for(bundle.manifest)
        self.batch_invariant = kernels is not None
        # In graphs from before the kernels, ONNX Runtime 1.25 to 1.31 would put the predictor's
        # growing cache in a buffer that is too small.
        reuse = bool(bundle.manifest.kernels)

        def load(name: str) -> Any:
            path, arena = bundle.folder / self._graphs[name].file, name not in ENCODERS
            return open_session(
                onnxruntime, path, CPU, threads, kernels=kernels, arena=arena, reuse=reuse
            )

        self._guards = {name: bundle.guard(f"{g.file}.data") for name, g in self._graphs.items()}
        # A session loads on one thread.
        with ThreadPoolExecutor(1 if threads == 1 else len(self._graphs)) as pool:
            sessions = pool.map(load, self._graphs)
            self._sessions = dict(zip(self._graphs, sessions, strict=True))
        self.seconds = dict.fromkeys(self._graphs, 0.0)
        self._calls: dict[tuple[tuple[str, ...], range, int], CpuCall] = {}  # the latest last
        limits = bundle.manifest.limits
        self._max_batch, self._cache = limits.max_batch, bundle.manifest.cache
        # Other operators may round differently after a kept prefix, and a seed's speech with them.
        keeps_prefixes = self.batch_invariant or "talker" not in self._graphs
        self.prefix_pages = bundle.manifest.prefix_slots if keeps_prefixes else 0
        self._prefixes: dict[bytes, list[Array]] = {}
        longest = max(limits.max_prefill, limits.max_chunk)
        bound = [graph for name, graph in self._graphs.items() if name not in ENCODERS]
        specs = {spec.buffer: spec for graph in bound for spec in graph.tensors}
        self._buffers = {
            name: _zeros(math.prod(spec.sized(limits.max_batch, longest)), spec.dtype)
            for name, spec in specs.items()
        }
        for length in range(1, _STREAMED_CHUNK + 1) if "codec" in self._graphs else ():
            self.bind(("codec",), {0: 0}, length)  # now, so that speech does not stop for it

    def bind(self, graphs: tuple[str, ...], rows: Mapping[int, int], length: int) -> "CpuCall":
        key = (graphs, range(min(rows), max(rows) + 1), length)
        call = self._calls.pop(key) if key in self._calls else self._make_call(*key)
        self._calls[key] = call
        if len(self._calls) > _CALLS_KEPT * self._max_batch:
            del self._calls[next(iter(self._calls))]
        return call

    def encode(self, graph: str, inputs: Mapping[str, Array]) -> dict[str, Array]:
        start, names = time.perf_counter(), [spec.name for spec in self._graphs[graph].outputs]
        with self._guards[graph]:
            try:
                results = self._sessions[graph].run(names, inputs)
            except Exception as error:  # ONNX Runtime's exceptions share no narrower base
                raise EngineError(f"The {graph} encoder failed: {first_line(error)}.") from error
        self.seconds[graph] += time.perf_counter() - start
        return dict(zip(names, results, strict=True))

    def release(self, row: int) -> None:
        pass

    def save_prefix(self, key: bytes, row: int, slots: int) -> None:
        self._prefixes[key] = [cache[:, :, :slots].copy() for cache in self._caches(row)]

    def load_prefix(self, key: bytes, row: int, slots: int) -> None:
        for cache, saved in zip(self._caches(row), self._prefixes[key], strict=True):
            cache[:, :, :slots] = saved[:, :, :slots]

    def drop_prefix(self, key: bytes) -> None:
        del self._prefixes[key]

    def clear(self, graph: str, row: int, role: Role) -> None:
        for spec in self._graphs[graph].inputs:
            if spec.role is role:
                self._buffers[spec.buffer].reshape(self._max_batch, -1)[row] = 0

    def read_state(self, graph: str, row: int) -> dict[str, Array]:
        return {
            s.name: self._view(s, range(row, row + 1), 1).copy() for s in self._graphs[graph].state
        }

    def write_state(self, graph: str, row: int, state: Mapping[str, Array]) -> None:
        for spec in self._graphs[graph].state:
            self._view(spec, range(row, row + 1), 1)[:] = state[spec.name]

    def close(self) -> None:
        self._calls.clear()
        self._sessions.clear()
        self._guards.clear()
        self._buffers.clear()
        self._prefixes.clear()

    def _caches(self, row: int) -> list[Array]:
        return [self._view(spec, range(row, row + 1), 1) for spec in self._cache]

    def _view(self, spec: TensorSpec, rows: range, length: int) -> Array:
        buffer = self._buffers[spec.buffer]
        if spec.role.per_row:
            return buffer.reshape(spec.sized(self._max_batch, length))[rows.start : rows.stop]
        shape = spec.sized(len(rows), length)
        return buffer[: math.prod(shape)].reshape(shape)

    def _make_call(self, graphs: tuple[str, ...], rows: range, length: int) -> "CpuCall":
        arrays: dict[str, Array] = {}
        launches = []
        for name in graphs:
            graph, session = self._graphs[name], self._sessions[name]
            arrays |= {spec.buffer: self._view(spec, rows, length) for spec in graph.tensors}
            addresses = {spec.name: arrays[spec.buffer].ctypes.data for spec in graph.tensors}
            binding = bind_tensors(session, graph, (len(rows), length), ("cpu", 0), addresses)
            launches += [(name, session, binding, self._guards[name])] * graph.repeats
        return CpuCall(rows, arrays, launches, self.seconds)


class CpuCall:
    def __init__(
        self,
        rows: range,
        arrays: Mapping[str, Array],
        launches: list[_Launch],
        seconds: dict[str, float],
    ) -> None:
        self.rows = rows
        self.arrays = arrays
        self._launches = launches
        self._seconds = seconds

    def start(self) -> None:
        for name, session, binding, guard in self._launches:
            start = time.perf_counter()
            try:
                with guard:
                    session.run_with_iobinding(binding)
            except RuntimeError as error:
                raise EngineError(f"The {name} failed: {first_line(error)}.") from error
            self._seconds[name] += time.perf_counter() - start

    def done(self) -> bool:
        return True

    def wait(self) -> None:
        pass

    def read(self, name: str) -> Array:
        return self.arrays[name].copy()


def _zeros(count: int, dtype: str) -> Array:
    """Page-aligned zeros that take memory only once written, as most cache slots never are."""
    size = count * np.dtype(dtype).itemsize
    try:
        return np.frombuffer(mmap.mmap(-1, size, access=mmap.ACCESS_COPY), dtype)
    except (OSError, OverflowError) as error:
        raise EngineError(
            f"Cannot reserve a buffer of {size:,} bytes. "
            "Export again with a smaller --max-batch or --context."
        ) from error
