"""Runs an ONNX graph on simulated device memory."""

import functools
import itertools
import math

import numpy as np
import onnx
import onnxruntime
from onnx.reference import ReferenceEvaluator

from tests.engines.gpu.simulated.cuda_runtime import require

_HALF_TYPES = {onnx.TensorProto.FLOAT16, onnx.TensorProto.BFLOAT16}


class SimulatedGraph:
    def __init__(self, path):
        self._model = model = onnx.load(path)
        self.inputs = {value.name: _describe(value) for value in model.graph.input}
        self.outputs = {value.name: _describe(value) for value in model.graph.output}
        scatters = (node for node in model.graph.node if node.op_type == "TensorScatter")
        self.aliases = {node.output[0]: node.input[0] for node in scatters}

    @functools.cached_property
    def _runner(self):
        # ONNX Runtime's CPU provider would widen 16-bit types, and so hide an overflow.
        if any(weight.data_type in _HALF_TYPES for weight in self._model.graph.initializer):
            return ReferenceEvaluator(self._model)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads, options.log_severity_level = 1, 3
        return onnxruntime.InferenceSession(self._model.SerializeToString(), options)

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
            layout[name] = addresses[name], math.prod(shape) * dtype.itemsize, dtype, shape
        for output, source in self.aliases.items():
            require(addresses[output] == addresses[source], f"{output} is not aliased")
        spans = sorted(span[:2] for name, span in layout.items() if name not in self.aliases)
        for (start, size), (following, _) in itertools.pairwise(spans):
            require(start + size <= following, "two tensors overlap")

        def work():
            cuda.done["launch"] += 1
            views = {n: cuda.view(a, s).view(t).reshape(d) for n, (a, s, t, d) in layout.items()}
            with np.errstate(all="ignore"):
                results = self._runner.run(None, {name: views[name].copy() for name in self.inputs})
            for name, result in zip(self.outputs, results, strict=True):
                views[name][...] = result

        return work


def _describe(value):
    tensor = value.type.tensor_type
    axes = [axis.dim_param or axis.dim_value for axis in tensor.shape.dim]
    return onnx.helper.tensor_dtype_to_np_dtype(tensor.elem_type), axes
