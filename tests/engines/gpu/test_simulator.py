"""The simulator has the real packages' names and signatures, and does catch what it should."""

import inspect
import re

import numpy as np
import onnxruntime
import pytest
from cuda.bindings import runtime as real_runtime

from talkport.engines.gpu import executor, tensorrt
from talkport.engines.gpu.cuda import Device
from tests.engines.gpu.conftest import simulated
from tests.engines.gpu.simulated import Simulator
from tests.engines.gpu.simulated.cuda_runtime import CudaRuntime, Violation
from tests.support.rig import Rig


def public(cls):
    return {name: member for name, member in vars(cls).items() if not name.startswith("_")}


def parameters(function):
    return [name for name in inspect.signature(function).parameters if name != "self"]


def test_cuda_functions_are_those_of_cuda_bindings():
    functions = {n: f for n, f in public(CudaRuntime).items() if inspect.isfunction(f)}
    for name in filter(lambda name: name.startswith("cuda"), functions):
        assert parameters(functions[name]) == parameters(getattr(real_runtime, name)), name
    assert {"name", "major", "minor"} <= set(dir(real_runtime.cudaDeviceProp))


def test_tensorrt_methods_are_those_of_tensorrt_rtx(monkeypatch):
    import tensorrt_rtx

    for cls in Simulator(monkeypatch).tensorrt.module.classes:
        for name, member in public(cls).items():
            documented = getattr(getattr(tensorrt_rtx, cls.__name__), name).__doc__
            if inspect.isfunction(member):
                overloads = re.findall(rf"{name}\((self: .*?)\) ->", documented)
                signatures = [re.findall(r", (\w+): ", overload) for overload in overloads]
                assert parameters(member) in signatures, name


def test_onnx_runtime_methods_are_those_of_onnxruntime(monkeypatch):
    for cls in Simulator(monkeypatch).onnxruntime.classes:
        for name, member in public(cls).items():
            assert parameters(member) == parameters(
                getattr(getattr(onnxruntime, cls.__name__), name)
            )


MISTAKES = {
    "is not aligned": (executor, "ALIGNMENT", 4),
    "is not aliased": (executor, "_in_place", lambda spec: False),
    "outside the profile": (tensorrt, "choose_profile", lambda *arguments: 0),
    "captured before a finished run": (Device, "synchronize", lambda self: None),
}


@simulated("tensorrt-rtx")
@pytest.mark.parametrize("rule", MISTAKES)
def test_a_mistake_in_the_executor_is_caught(gpu, monkeypatch, rule):
    folder = gpu.bundle()
    monkeypatch.setattr(*MISTAKES[rule])
    rig = Rig(folder)
    with pytest.raises(Violation, match=rule):  # noqa: PT012
        rig.codec.reset(0)
        rig.codec.decode({0: np.zeros((1, 4), np.int32)})
        rig.solo(rig.request("Hello."), steps=2)


def test_nothing_arrives_before_a_synchronise_and_a_graph_is_frozen(monkeypatch):
    Simulator(monkeypatch)
    device = Device(0)
    host, address = device.allocate_pinned(3), device.allocate(1)
    places = [1]

    def round_trip():
        device.upload(address, host[:1])
        device.download(host[places[0] :][:1], address)

    host[:] = 7, 0, 0
    replay = device.capture(round_trip)
    places[0] = 2
    replay()
    assert host.tolist() == [7, 0, 0]
    device.synchronize()
    assert host.tolist() == [7, 7, 0]
