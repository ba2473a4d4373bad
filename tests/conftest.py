"""Checkpoints and bundles, each made once for a whole run."""

import contextlib
import functools
import gc
import os
import shutil
from pathlib import Path

import pytest
import torch
from hypothesis import settings
from torch.onnx._internal.exporter import _registration

from talkport.exporter.export import export
from talkport.exporter.model_name import local_folder
from talkport.exporter.options import ExportOptions
from tests.checkpoints import make_checkpoint
from tests.reference.recording import RECORDED
from tests.support.traces import reusing_traces

# Each trace would build this same list of operators again, which takes over a second.
torch_api = _registration.onnxscript_apis
torch_api.get_torchlib_ops = functools.cache(torch_api.get_torchlib_ops)

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

# Workers that each spin threads on every core slow each other down.
if (worker := os.environ.get("PYTEST_XDIST_WORKER")) and hasattr(os, "sched_setaffinity"):
    cores = sorted(os.sched_getaffinity(0))
    workers = min(int(os.environ["PYTEST_XDIST_WORKER_COUNT"]), len(cores))
    os.sched_setaffinity(0, cores[int(worker.removeprefix("gw")) % workers :: workers])
    os.environ["OMP_NUM_THREADS"] = "1"
    torch.set_num_threads(1)


def pytest_addoption(parser):
    parser.addoption("--recorded", type=Path, default=RECORDED, help="upstream's recordings")
    parser.addoption("--checkpoint", type=Path, help="compare on this, recorded as given.npz")


def pytest_collection_finish():
    gc.freeze()  # or every full collection visits all that torch and the tests have imported
    gc.set_threshold(20_000)  # graphs and checkpoints are many small objects, which live on


@pytest.fixture(scope="session")
def checkpoints(tmp_path_factory, pytestconfig):
    """The folder of a preset's checkpoint. Copy it before changing it."""

    @functools.cache
    def make(name):
        if name == "given":
            return pytestconfig.getoption("checkpoint")
        if name == "demo":
            return local_folder(name)
        return make_checkpoint(name, tmp_path_factory.mktemp("checkpoint") / name)

    return make


@pytest.fixture(scope="session")
def bundles(tmp_path_factory, checkpoints):
    """The folder of a preset's bundle. Copy it before changing it."""

    @functools.cache
    def make(name, options):
        folder = tmp_path_factory.mktemp("bundle") / name
        with reusing_traces() if name != "given" else contextlib.nullcontext():
            export(str(checkpoints(name)), folder, options)
        return folder

    def find(name, precision="fp32", **options):
        options = {"context": 512, "max_batch": 4, "build": False} | options
        return make(name, ExportOptions(precision=precision, **options))

    return find


@pytest.fixture(scope="session")
def bundle(bundles):
    """For tests that any bundle will do for. It stops only when made to."""
    return bundles("qwen3-tts-wide")


@pytest.fixture
def copy_of(tmp_path):
    """Copies a checkpoint or a bundle, for a test to change."""
    return lambda folder: Path(shutil.copytree(folder, tmp_path / f"copy-of-{folder.name}"))


@pytest.fixture(autouse=True)
def private_cache(tmp_path, monkeypatch, request):
    if not any(map(request.node.get_closest_marker, ["trained", "judges"])):
        monkeypatch.setenv("HF_HUB_OFFLINE", "1")  # a missing folder may read as a hub name
    monkeypatch.setenv("TALKPORT_CACHE", str(tmp_path / "cache"))
