"""Ways to run one node: in ONNX Runtime, as its function or its kernel, and in the C++ driver."""

import os
import subprocess

import numpy as np
import onnx_ir as ir
import onnxruntime
from onnxruntime.capi.onnxruntime_pybind11_state import Fail, InvalidGraph

from talkport.engines.kernels import LIBRARY
from talkport.exporter.kernels.functions import add_functions
from talkport.exporter.kernels.nodes import DOMAIN, VERSION
from talkport.exporter.tracing import OPSET
from tests.support import ROOT


class RefusedError(Exception):
    pass


def in_onnxruntime(case, threads=1, *, kernels=True, team=False):
    """With `kernels` the graph has no function, so that it cannot run by that instead."""
    given = {i: x.copy() for i, x in enumerate(case.inputs) if x is not None}
    values = {
        i: ir.val(f"x{i}", ir.DataType.from_numpy(x.dtype), x.shape) for i, x in given.items()
    }
    for i in given.keys() & case.weights:
        values[i].const_value = ir.tensor(given.pop(i))
    dtype = ir.DataType.INT32 if "Sample" in case.name else ir.DataType.FLOAT
    outputs = [ir.val(f"y{i}", dtype) for i in range(case.outputs)]
    inputs = [values.get(i) for i in range(max(values) + 1)]
    graph = ir.Graph(
        [values[i] for i in given],
        outputs,
        nodes=[ir.node(case.name, inputs, case.attributes, domain=DOMAIN, outputs=outputs)],
        initializers=[value for i, value in values.items() if i not in given],
        opset_imports={"": OPSET, DOMAIN: VERSION},
        name="case",
    )
    model, options = ir.Model(graph, ir_version=10), onnxruntime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = threads, 4
    if team:
        options.add_session_config_entry("talkport.threads", str(threads))
    if kernels:
        options.register_custom_ops_library(str(LIBRARY))
    else:
        add_functions(model)
    try:
        session = onnxruntime.InferenceSession(ir.to_proto(model).SerializeToString(), options)
        return session.run(None, {f"x{i}": x for i, x in given.items()})
    except (Fail, InvalidGraph) as error:
        raise RefusedError(error) from error


class Driver:
    """kernels/tests/driver.cpp, which `make test-kernels` builds."""

    def __init__(self, build, instruction_set="", emulator=(), threads=1):
        self._process = subprocess.Popen(
            [*emulator, ROOT / "build" / "kernel-drivers" / build / "driver", str(threads)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            # The leak checker cannot stop an emulated process.
            env=os.environ
            | {
                "TALKPORT_KERNELS": instruction_set,
                "ASAN_OPTIONS": f"detect_leaks={not emulator:d}",
            },
        )
        self.instruction_set = self._line()

    def __call__(self, case):
        scalars = (f"{k} {v}" for k, v in case.attributes.items() if not isinstance(v, list))
        parts = [f"{case.name} {' '.join(scalars)}\n{len(case.inputs)}\n".encode()]
        for x in case.inputs:
            fields = [0] if x is None else [ir.DataType.from_numpy(x.dtype).value, *x.shape]
            parts += [f"{' '.join(map(str, fields))}\n".encode(), b"" if x is None else x.tobytes()]
        self._process.stdin.write(b"".join(parts))
        self._process.stdin.flush()
        error, outputs = self._line(), [self._tensor() for _ in range(int(self._line()))]
        if error:
            raise RefusedError(error)
        return outputs

    def close(self):
        self._process.communicate()
        assert self._process.returncode == 0

    def _line(self):
        line = self._process.stdout.readline()
        assert line, f"The driver ended with status {self._process.wait()}."
        return line.decode().strip()

    def _tensor(self):
        dtype, *shape = map(int, self._line().split())
        values = np.empty(shape, ir.DataType(dtype).numpy())
        return np.frombuffer(self._process.stdout.read(values.nbytes), values.dtype).reshape(shape)
