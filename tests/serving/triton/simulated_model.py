"""A `model.py` that puts the simulated device under the unchanged backend."""

from pathlib import Path

import pytest

from talkport.engines.bundle import open_bundle
from talkport.runtime.serving.triton import backend
from tests.engines.gpu.simulated import Simulator


class TritonPythonModel(backend.TritonPythonModel):
    def initialize(self, args):
        self.simulator = Simulator(pytest.MonkeyPatch())
        self.simulator.adopt(open_bundle(Path(args["model_repository"], "1", "bundle")))
        # Triton sees no GPU here. This is what it tells the instance on its second one.
        super().initialize(args | {"model_instance_kind": "GPU", "model_instance_device_id": "1"})

    def finalize(self):
        cuda = self.simulator.cuda
        gpus = {stream.gpu for stream in cuda.streams.values()}
        ready = [self.is_ready()]
        self._tts.close()  # which ends its worker
        ready.append(self.is_ready())
        super().finalize()
        launched = cuda.calls["cudaGraphLaunch"] > 0
        print(f"Simulated: {gpus=} {launched=} memory={len(cuda.memory)} {ready=}", flush=True)
