"""The executor's `Backend`, on torch."""

import weakref
from types import SimpleNamespace

import onnx_ir as ir
import torch

from talkport.engines import targets
from tests.engines.gpu.torch_runner.graph import TorchGraph


class RealGpu:
    """How the back end reaches memory and streams. The simulator has its own."""

    def __init__(self, index):
        self.device = torch.device("cuda", index)

    def bytes_at(self, address, size):
        interface = {"shape": (size,), "typestr": "|u1", "data": (address, False), "version": 2}
        holder = SimpleNamespace(__cuda_array_interface__=interface)
        return torch.as_tensor(holder, device=self.device)

    def queue(self, stream, work, addresses):
        with torch.cuda.stream(torch.cuda.ExternalStream(stream, self.device)):
            work()


class TorchBackend:
    def __init__(self, bundle, device, gpu):
        self._device, self._gpu, self._specs = device, gpu, bundle.manifest.graphs
        self._graphs = {
            name: TorchGraph(ir.load(bundle.folder / spec.file), gpu.device, tf32=spec.tf32)
            for name, spec in self._specs.items()
        }
        device.on_close(torch.cuda.empty_cache)
        device.on_close(self._graphs.clear)

    def prepare(self, binding):
        spec, stream = self._specs[binding.graph], self._device.stream_of(binding.graph).handle
        graph = weakref.proxy(self._graphs[binding.graph])  # closing frees the weights
        tensors = {
            tensor.name: self._gpu.bytes_at(
                binding.addresses[tensor.name], tensor.bytes(*binding.shape)
            )
            .view(getattr(torch, tensor.dtype))
            .view(tensor.sized(*binding.shape))
            for tensor in spec.tensors
        }

        def work():
            results = graph.run({tensor.name: tensors[tensor.name] for tensor in spec.inputs})
            for name, result in results.items():
                if result.data_ptr() != tensors[name].data_ptr():
                    tensors[name].copy_(result)

        return lambda: self._gpu.queue(stream, work, binding.addresses.values())

    def accelerate(self, binding, enqueue):
        return self._device.stream_of(binding.graph).capture(enqueue)


def use_torch(monkeypatch, open_gpu=RealGpu):
    """From now on, bundles of the target `cuda` run on torch."""
    monkeypatch.setattr(
        targets,
        "OnnxCudaBackend",
        lambda bundle, device: TorchBackend(bundle, device, open_gpu(device.index)),
    )
