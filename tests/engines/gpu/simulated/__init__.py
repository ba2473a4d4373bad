"""A strict stand-in for a GPU, under the unchanged executor.

It runs the bundle's ONNX graphs on the addresses that it is given, and raises `Violation` where a
real device would fail or quietly misbehave. It shows that the documented rules are kept. It says
nothing about TensorRT's kernels or their speed.
"""

from types import SimpleNamespace

import onnxruntime
import torch

from talkport.engines.gpu import cuda, fallback, library, onnx_cuda, records, tensorrt
from tests.engines.gpu.simulated.cuda_runtime import CudaRuntime
from tests.engines.gpu.simulated.graphs import SimulatedGraph
from tests.engines.gpu.simulated.onnx_runtime import make_onnxruntime
from tests.engines.gpu.simulated.tensorrt_api import make_tensorrt
from tests.engines.gpu.torch_runner.backend import use_torch


class Simulator:
    """The `flavour` is a TensorRT's module name, or "torch" for the torch runner on the CPU."""

    def __init__(self, monkeypatch, flavour="tensorrt_rtx"):
        self.cuda = CudaRuntime()
        monkeypatch.setattr(cuda, "import_runtime", lambda: self.cuda)
        if flavour == "torch":
            gpu = SimpleNamespace(device="cpu", bytes_at=self._bytes_at, queue=self.cuda.enqueue)
            use_torch(monkeypatch, lambda index: gpu)
            return
        self.engines = {}  # an engine file's bytes, to what it stands for
        self.tensorrt = library.TensorRT(make_tensorrt(flavour, self.cuda, self.engines))
        self.onnxruntime = make_onnxruntime(self.cuda, onnxruntime.__version__)
        monkeypatch.setattr(tensorrt, "find_tensorrt", lambda: self.tensorrt)
        monkeypatch.setattr(onnx_cuda, "import_onnxruntime", lambda extra: self.onnxruntime)
        monkeypatch.setattr(fallback, "Builder", lambda device: self)

    def build(self, bundle):
        """Placeholders for engines, so that these tests need not wait for real builds."""
        for graph in bundle.manifest.graphs:
            self.build_graph(bundle, graph)

    def build_graph(self, bundle, graph, *, fallback=False):
        source, gpu = records.source_sha256(bundle, graph), cuda.select_gpu(0)
        engine = f"{bundle.folder} {graph} {fallback}".encode()
        record = records.EngineRecord(
            self.tensorrt.version, gpu, source, len(engine), 1, 1, fallback
        )
        records.save_engine(bundle, graph, memoryview(engine), record)
        self._adopt(bundle, graph)

    def adopt(self, bundle):
        """From now on, the bundle's engine files load as the graphs they were built from."""
        for graph in bundle.manifest.graphs:
            self._adopt(bundle, graph)

    def _adopt(self, bundle, graph):
        spec = bundle.manifest.graphs[graph]
        spec = spec.fallback if records.read_record(bundle, graph).fallback else spec
        engine = records.engine_files(bundle.folder, graph)[0].read_bytes()
        simulated = SimulatedGraph(bundle.folder / spec.file, tf32=spec.tf32)
        self.engines[engine] = simulated, spec.profiles

    def _bytes_at(self, address, size):
        return torch.from_numpy(self.cuda.view(address, size))
