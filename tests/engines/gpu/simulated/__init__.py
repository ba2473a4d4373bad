"""A strict stand-in for a GPU, under the unchanged executor.

It runs the bundle's ONNX graphs on the addresses that it is given, and raises `Violation` where a
real device would fail or quietly misbehave. It shows that the documented rules are kept. It says
nothing about TensorRT's kernels or their speed.
"""

import onnxruntime

from talkport.engines.gpu import cuda, library, onnx_cuda, records, tensorrt
from tests.engines.gpu.simulated.cuda_runtime import CudaRuntime
from tests.engines.gpu.simulated.graphs import SimulatedGraph
from tests.engines.gpu.simulated.onnx_runtime import make_onnxruntime
from tests.engines.gpu.simulated.tensorrt_api import make_tensorrt


class Simulator:
    def __init__(self, monkeypatch, flavour="tensorrt_rtx"):
        self.cuda = CudaRuntime()
        self.engines = {}  # an engine file's bytes, to what it stands for
        self.tensorrt = library.TensorRT(make_tensorrt(flavour, self.cuda, self.engines))
        self.onnxruntime = make_onnxruntime(self.cuda, onnxruntime.__version__)
        monkeypatch.setattr(cuda, "import_runtime", lambda: self.cuda)
        monkeypatch.setattr(tensorrt, "find_tensorrt", lambda: self.tensorrt)
        monkeypatch.setattr(onnx_cuda, "import_onnxruntime", lambda extra: self.onnxruntime)

    def build(self, bundle):
        """Placeholders for engines, so that these tests need not wait for real builds."""
        for graph in bundle.manifest.graphs:
            source = records.source_sha256(bundle, graph)
            engine = f"{bundle.folder} {graph}".encode()
            gpu = cuda.select_gpu(0)
            record = records.EngineRecord(self.tensorrt.version, gpu, source, len(engine), 1, 1)
            records.save_engine(bundle, graph, memoryview(engine), record)
        self.adopt(bundle)

    def adopt(self, bundle):
        """From now on, the bundle's engine files load as the graphs they were built from."""
        for graph, spec in bundle.manifest.graphs.items():
            engine = records.engine_files(bundle.folder, graph)[0].read_bytes()
            self.engines[engine] = SimulatedGraph(bundle.folder / spec.file), spec.profiles
