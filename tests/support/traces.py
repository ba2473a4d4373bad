"""Tracing takes most of the tests' time, and many of their bundles have a stage in common."""

import enum
import hashlib
import importlib.metadata
from unittest import mock

import onnx_ir as ir
import torch
from filelock import FileLock

from talkport.exporter import tracing
from talkport.exporter.weights import Constant, Weight
from tests.support import ROOT

FOLDER = ROOT / "build" / "traces"


def _digest_code():
    """Of all that could change a trace, other than the stage itself."""
    sources = [*sorted((ROOT / "exporter").rglob("*.py")), ROOT / "engines" / "manifest.py"]
    versions = [importlib.metadata.version(name) for name in ("torch", "onnxscript", "onnx-ir")]
    return hashlib.sha256(repr([[path.read_bytes() for path in sources], versions]).encode())


# Taken as the code is imported. Later, an edit would put the old code's graphs under the new's key.
_CODE = _digest_code()


def _describe(value):
    """All of a module's setting that a trace could depend on, and no addresses."""
    match value:
        case Weight():
            return value.shape, value.dtype
        case torch.Tensor():
            return value.tolist()
        case dict():
            return [(key, _describe(item)) for key, item in value.items()]
        case list() | tuple():
            return list(map(_describe, value))
        case torch.nn.Module():  # which is described in its own turn
            return type(value)
        case _ if hasattr(value, "__qualname__"):
            return value.__qualname__
        case _ if hasattr(value, "__dict__") and not isinstance(value, enum.Enum):
            return type(value), _describe(vars(value))
    return value


def trace_key(stage):
    digest = _CODE.copy()
    for name, module in stage.named_modules():
        digest.update(repr((name, type(module), _describe(vars(module)))).encode())
        if isinstance(module, Constant):
            digest.update(module.weight.read().flatten().contiguous().view(torch.uint8).numpy())
    return digest.hexdigest()[:24]


def reusing_traces():
    """While this is entered, a stage that the present code has traced before is read from disk."""
    trace = tracing.trace

    def remembered(stage):
        FOLDER.mkdir(parents=True, exist_ok=True)
        path = FOLDER / f"{trace_key(stage)}.onnx"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                ir.save(trace(stage), path.with_suffix(".partial"), format="protobuf")
                path.with_suffix(".partial").rename(path)
        return ir.load(path)

    return mock.patch.object(tracing, "trace", remembered)
