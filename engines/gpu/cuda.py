"""One GPU, through the CUDA runtime: a stream, memory and graphs, with every call checked."""

import contextlib
import ctypes
import importlib
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from talkport.engines.manifest import Precision
from talkport.errors import EngineError, first_line
from talkport.types import Array

_NO_DRIVER = 35  # cudaErrorInsufficientDriver, which is also what no driver at all gives
_OUT_OF_MEMORY = 2


@dataclass(frozen=True)
class Gpu:
    name: str
    capability: tuple[int, int]

    @property
    def has_bf16(self) -> bool:
        return self.capability >= (8, 0)

    def check_precision(self, precision: Precision) -> None:
        if precision in ("bf16", "int8") and not self.has_bf16:
            raise EngineError(
                f"{self.name} has no bf16, which the precision {precision} computes in. "
                "Export with --precision fp16."
            )


def import_runtime() -> Any:
    try:
        return importlib.import_module("cuda.bindings.runtime")
    except ImportError as error:
        raise EngineError(
            "Using a GPU needs cuda-bindings. "
            "Install talkport with its [tensorrt], [tensorrt-rtx] or [gpu] extra."
        ) from error


def select_gpu(index: int) -> Gpu:
    """Make a GPU this thread's current one, or say why that cannot be done."""
    runtime = import_runtime()
    try:
        status, count = runtime.cudaGetDeviceCount()
    except (RuntimeError, OSError) as error:  # a CUDA library is missing
        raise EngineError(f"No GPU can be used: {first_line(error)}.") from error
    if status:
        cause = _describe(runtime, status)
        if status == _NO_DRIVER:
            cause = "the NVIDIA driver is missing, or too old for the installed CUDA packages"
        raise EngineError(f"No GPU can be used: {cause}. For a CPU, export with --target cpu.")
    if not 0 <= index < count:
        raise EngineError(f"There is no GPU {index}: CUDA sees {count}, numbered from 0.")
    _checked(runtime, "cudaSetDevice", index)
    found = _checked(runtime, "cudaGetDeviceProperties", index)
    return Gpu(found.name.rstrip(b"\0").decode(), (found.major, found.minor))


class Device:
    """All work is queued on one stream, in order. `close` frees all that was made here."""

    def __init__(self, index: int) -> None:
        self.index = index
        self.gpu = select_gpu(index)
        self._runtime = runtime = import_runtime()
        self._owned = contextlib.ExitStack()
        self._stream = self._call("cudaStreamCreateWithFlags", runtime.cudaStreamNonBlocking)
        self._owned.callback(self._call, "cudaStreamDestroy", self._stream)

    @property
    def stream(self) -> int:
        return int(self._stream)

    def make_current(self) -> None:
        """The current device belongs to a thread, and any thread may call an engine."""
        self._call("cudaSetDevice", self.index)

    def allocate(self, size: int) -> int:
        """The address, a multiple of 256, of `size` zeroed bytes on the device."""
        address = int(self._call("cudaMalloc", size))
        self._owned.callback(self._call, "cudaFree", address)
        self.zero(address, size)
        return address

    def allocate_pinned(self, size: int) -> Array:
        """Host bytes that the device can copy from and to without waiting."""
        address = int(self._call("cudaMallocHost", size))
        self._owned.callback(self._call, "cudaFreeHost", address)
        return np.asarray((ctypes.c_uint8 * size).from_address(address))

    def zero(self, address: int, size: int) -> None:
        self._call("cudaMemsetAsync", address, 0, size, self._stream)

    def upload(self, address: int, host: Array) -> None:
        self._copy(address, host.ctypes.data, host.nbytes, "cudaMemcpyHostToDevice")

    def download(self, host: Array, address: int) -> None:
        self._copy(host.ctypes.data, address, host.nbytes, "cudaMemcpyDeviceToHost")

    def copy(self, destination: int, source: int, size: int) -> None:
        self._copy(destination, source, size, "cudaMemcpyDeviceToDevice")

    def synchronize(self) -> None:
        self._call("cudaStreamSynchronize", self._stream)

    def capture(self, enqueue: Callable[[], None]) -> Callable[[], None]:
        """Record what `enqueue` queues, without running it. The result queues it all at once."""
        mode = self._runtime.cudaStreamCaptureMode.cudaStreamCaptureModeThreadLocal
        self._call("cudaStreamBeginCapture", self._stream, mode)
        try:
            enqueue()
        except BaseException:
            with contextlib.suppress(EngineError):  # it would only say that the capture is spoiled
                self._end_capture()
            raise
        executable = self._call("cudaGraphInstantiate", self._end_capture(), 0)
        self._owned.callback(self._call, "cudaGraphExecDestroy", executable)
        return lambda: self._call("cudaGraphLaunch", executable, self._stream)

    def on_close(self, release: Callable[[], object]) -> None:
        """Runs after all that is made later has been freed, and before all that came earlier."""
        self._owned.callback(release)

    def close(self) -> None:
        with self._owned:
            self.make_current()
            self.synchronize()

    def _end_capture(self) -> Any:
        graph = self._call("cudaStreamEndCapture", self._stream)
        self._owned.callback(self._call, "cudaGraphDestroy", graph)
        return graph

    def _copy(self, destination: int, source: int, size: int, kind: str) -> None:
        direction = getattr(self._runtime.cudaMemcpyKind, kind)
        self._call("cudaMemcpyAsync", destination, source, size, direction, self._stream)

    def _call(self, function: str, *arguments: object) -> Any:
        return _checked(self._runtime, function, *arguments)


def _checked(runtime: Any, function: str, *arguments: object) -> Any:
    status, *results = getattr(runtime, function)(*arguments)
    if status == _OUT_OF_MEMORY:
        raise EngineError(
            f"The GPU is out of memory ({function}). `talkport info` shows what the bundle needs; "
            "a smaller --max-batch or --context needs less."
        )
    if status:
        raise EngineError(f"{function} failed: {_describe(runtime, status)}.")
    return results[0] if results else None


def _describe(runtime: Any, status: Any) -> str:
    return str(runtime.cudaGetErrorString(status)[1].decode())
