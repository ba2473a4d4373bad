"""Runs an ONNX graph on simulated device memory."""

import functools
import itertools
import math
from pathlib import Path

import onnx_ir as ir
import onnxruntime
import torch
from onnx_ir.tensor_adapters import to_torch_dtype

from tests.engines.gpu.simulated.cuda_runtime import require
from tests.engines.gpu.torch_runner.graph import TorchGraph


# Tests load a few bundles many times. The manifest is in the key, for its checksums of the files.
@functools.lru_cache(16)
def _read_model(path, manifest):
    return ir.load(path)


@functools.lru_cache(16)
def _open_session(path, manifest):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = 1, 3
    return onnxruntime.InferenceSession(path, options)


class SimulatedGraph:
    def __init__(self, path, *, tf32=False):
        self._key = Path(path), Path(path).with_name("manifest.json").read_bytes()
        self._model, self._tf32 = _read_model(*self._key), tf32
        graph = self._model.graph
        self.inputs = {value.name: _describe(value) for value in graph.inputs}
        self.outputs = {value.name: _describe(value) for value in graph.outputs}
        scatters = (node for node in graph if node.op_type == "TensorScatter")
        self.aliases = {node.outputs[0].name: node.inputs[0].name for node in scatters}

    @functools.cached_property
    def _run(self):
        # ONNX Runtime's CPU provider would widen the narrow types, and so hide an overflow.
        weights = self._model.graph.initializers.values()
        if self._tf32 or any(weight.dtype.bitwidth < 32 for weight in weights):
            return TorchGraph(self._model, "cpu", tf32=self._tf32).run
        session = _open_session(*self._key)

        def run(inputs):
            results = session.run(list(self.outputs), {n: x.numpy() for n, x in inputs.items()})
            return dict(zip(self.outputs, map(torch.from_numpy, results), strict=True))

        return run

    def launch(self, cuda, shapes, addresses):
        """Check a launch, and return the work that it queues. Later changes do not reach it."""
        require(shapes.keys() >= self.inputs.keys(), "an input has no shape")
        sizes = {}
        for name, (_, axes) in self.inputs.items():
            require(len(shapes[name]) == len(axes), f"{name} has the wrong rank")
            for axis, size in zip(axes, shapes[name], strict=True):
                wanted = sizes.setdefault(axis, size) if isinstance(axis, str) else axis
                require(size == wanted, f"{name} disagrees about the axis {axis}")
        layout = {}
        for name, (dtype, axes) in (self.inputs | self.outputs).items():
            require(addresses.get(name), f"{name} has no address")
            require(addresses[name] % 256 == 0, f"{name} is not aligned")
            shape = [sizes.get(axis, axis) for axis in axes]
            size = math.prod(shape) * dtype.itemsize
            layout[name] = addresses[name], int(size), to_torch_dtype(dtype), shape
        for output, source in self.aliases.items():
            require(addresses[output] == addresses[source], f"{output} is not aliased")
        spans = sorted(span[:2] for name, span in layout.items() if name not in self.aliases)
        for (start, size), (following, _) in itertools.pairwise(spans):
            require(start + size <= following, "two tensors overlap")

        def work():
            cuda.done["launch"] += 1
            views = {
                name: torch.from_numpy(cuda.view(address, size)).view(dtype).view(shape)
                for name, (address, size, dtype, shape) in layout.items()
            }
            for name, result in self._run({n: views[n].clone() for n in self.inputs}).items():
                views[name].copy_(result)

        return work


def _describe(value):
    return value.dtype, [axis if isinstance(axis, int) else axis.value for axis in value.shape]
