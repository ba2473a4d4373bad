"""Tracing takes most of the tests' time, and many of their bundles have a stage in common."""

import contextlib
import enum
import hashlib
import importlib.metadata
from unittest import mock

import onnx_ir as ir
import torch
import torch._dynamo.config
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


@contextlib.contextmanager
def shortcuts():
    """Spares torch work that changes no graph. It patches torch, so real exports go without."""
    export, run_node, traced = torch.export.export, torch.fx.Interpreter.run_node, {}

    def noting(*arguments, **options):
        program = export(*arguments, **options)
        calls = (node for node in program.graph.nodes if node.op == "call_function")
        traced.update({node: (node.args, node.kwargs) for node in calls})
        return program

    def recalling(interpreter, node):
        """Type promotion would run every node again. One that it has not changed is known."""
        if "val" in node.meta and traced.get(node) == (node.args, node.kwargs):
            return node.meta["val"]
        return run_node(interpreter, node)

    with (
        mock.patch.object(torch.export, "export", noting),
        mock.patch.object(torch.fx.Interpreter, "run_node", recalling),
        mock.patch("torch.fx.config.do_not_emit_stack_traces", True),
        torch._dynamo.config.patch(fake_tensor_cache_enabled=False),  # slow for symbolic sizes
    ):
        yield


def reusing_traces():
    """While this is entered, a stage that the present code has traced before is read from disk."""
    trace = tracing.trace

    def remembered(stage):
        FOLDER.mkdir(parents=True, exist_ok=True)
        path = FOLDER / f"{trace_key(stage)}.onnx"
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                with shortcuts():
                    ir.save(trace(stage), path.with_suffix(".partial"), format="protobuf")
                path.with_suffix(".partial").rename(path)
        return ir.load(path)

    return mock.patch.object(tracing, "trace", remembered)
