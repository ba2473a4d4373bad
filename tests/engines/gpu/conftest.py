"""Tests that take `gpu` run on the simulator, and with `pytest -m gpu` on real hardware."""

import functools
from dataclasses import dataclass
from typing import Any

import onnxruntime
import pytest
import torch

from talkport import TalkportError
from talkport.engines.bundle import open_parts
from talkport.engines.gpu import library
from talkport.engines.gpu.builder import Builder
from talkport.engines.gpu.cuda import select_gpu
from tests.engines.gpu.simulated import Simulator
from tests.engines.gpu.torch_runner.backend import use_torch

DEVICES = {
    "simulated-tensorrt-rtx": ("tensorrt", "tensorrt_rtx"),
    "simulated-tensorrt": ("tensorrt", "tensorrt"),
    "simulated-cuda": ("cuda", "tensorrt_rtx"),
    "simulated-torch": ("cuda", "torch"),
    "real-tensorrt": ("tensorrt", None),
    "real-cuda": ("cuda", None),
    "real-torch": ("cuda", None),
}


@dataclass(frozen=True)
class GpuUnderTest:
    target: str
    simulator: Simulator | None
    bundles: Any

    def bundle(self, name="qwen3-tts-wide", precision="fp32", **options):
        return self.build(self.bundles(name, precision, target=self.target, **options))

    def build(self, folder):
        if self.target == "tensorrt" and self.simulator:
            for part in open_parts(folder).present:
                self.simulator.build(part)
        elif self.target == "tensorrt":
            _build_for_real(folder)
        return folder


@functools.cache
def _build_for_real(folder):
    for part in open_parts(folder).present:
        Builder(device=0).build(part)


def _skip_unless_usable(device):
    try:
        select_gpu(0)
    except TalkportError as error:
        pytest.skip(str(error))
    if device == "real-tensorrt" and not library.is_installed():
        pytest.skip("TensorRT is not installed.")
    if device == "real-torch" and not torch.cuda.is_available():
        pytest.skip("This torch has no CUDA.")
    if (
        device == "real-cuda"
        and "CUDAExecutionProvider" not in onnxruntime.get_available_providers()
    ):
        pytest.skip("onnxruntime-gpu is not installed.")


@pytest.fixture(
    params=[pytest.param(name, marks=[pytest.mark.gpu] * ("real" in name)) for name in DEVICES]
)
def gpu(request, monkeypatch, bundles):
    target, flavour = DEVICES[request.param]
    if flavour is None:
        _skip_unless_usable(request.param)
    if request.param == "real-torch":
        use_torch(monkeypatch)
    return GpuUnderTest(target, flavour and Simulator(monkeypatch, flavour), bundles)


def simulated(*names):
    """Runs a test on only some simulated devices, or by default on all of them."""
    chosen = [f"simulated-{name}" for name in names or ("tensorrt-rtx", "tensorrt", "cuda")]
    return pytest.mark.parametrize("gpu", chosen, indirect=True)


def all_real_and_simulated(*names):
    """For slow tests of the graphs themselves, which the other simulated devices would repeat."""
    real = [pytest.param(name, marks=pytest.mark.gpu) for name in DEVICES if "real" in name]
    chosen = [f"simulated-{name}" for name in names]
    return pytest.mark.parametrize("gpu", chosen + real, indirect=True)


one_simulated_and_all_real = all_real_and_simulated("tensorrt-rtx")
