"""`onnxruntime` with a CUDA provider, as far as IO binding and CUDA graphs go."""

import threading
import weakref
from types import SimpleNamespace

import onnxruntime as real

from tests.engines.gpu.simulated.cuda_runtime import require
from tests.engines.gpu.simulated.graphs import SimulatedGraph

CUDA, CPU = "CUDAExecutionProvider", "CPUExecutionProvider"


def make_onnxruntime(cuda, version):
    class IOBinding:
        def __init__(self, graph, gpu):
            self._graph, self._gpu = graph, gpu
            self._shapes, self._addresses = {}, {}

        def bind_input(self, name, device_type, device_id, element_type, shape, buffer_ptr):
            dtype, _ = (self._graph.inputs | self._graph.outputs)[name]
            require((device_type, device_id) == ("cuda", self._gpu), f"{name} is not on the GPU")
            require(element_type == dtype, "the wrong type")
            self._shapes[name], self._addresses[name] = shape, buffer_ptr

        bind_output = bind_input

    class InferenceSession:
        def __init__(self, path_or_bytes, sess_options, providers, **kwargs):
            ((_, settings),) = providers
            self._captures = settings["enable_cuda_graph"] == "1"
            if self._captures and module.refuses_cuda_graphs:
                raise RuntimeError("This session cannot use the graph capture feature")
            self._graph = SimulatedGraph(path_or_bytes, tf32=settings["use_tf32"] == "1")
            self._gpu, self._stream = (
                int(settings["device_id"]),
                int(settings["user_compute_stream"]),
            )
            self._captured, self._threads = {}, set()
            cuda.libraries.add(label := f"session {id(self)}")
            weakref.finalize(self, cuda.libraries.discard, label)

        def get_providers(self):
            return [CPU] if module.falls_back else [CUDA, CPU]

        def io_binding(self):
            return IOBinding(self._graph, self._gpu)

        def run_with_iobinding(self, iobinding, run_options):
            self._threads.add(threading.get_ident())
            require(len(self._threads) == 1, "each thread would capture again, and keep that")
            graph_id = run_options.get_run_config_entry("gpu_graph_id")
            work = self._graph.launch(cuda, iobinding._shapes, iobinding._addresses)
            used = iobinding._addresses.values()
            if self._captures and graph_id != "-1":
                if graph_id not in self._captured:
                    self._captured[graph_id] = work
                    cuda.enqueue(self._stream, work, used)  # it runs once more before it captures
                work = self._captured[graph_id]  # whatever is bound now
            cuda.enqueue(self._stream, work, used)
            if run_options.get_run_config_entry("disable_synchronize_execution_providers") != "1":
                cuda.cudaStreamSynchronize(self._stream)

    module = SimpleNamespace(
        __version__=version,
        classes=(IOBinding, InferenceSession),
        falls_back=False,
        refuses_cuda_graphs=False,
        InferenceSession=InferenceSession,
        RunOptions=real.RunOptions,
        SessionOptions=real.SessionOptions,
        get_available_providers=lambda: [CUDA, CPU],
        preload_dlls=lambda: None,
    )
    return module
