"""What the CPU and CUDA back ends share of ONNX Runtime: sessions and bindings."""

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from talkport.engines.manifest import GraphSpec
from talkport.errors import EngineError, first_line

Provider = tuple[str, dict[str, str]]
CPU: Provider = ("CPUExecutionProvider", {})

_ELEMENT_TYPES = {"float32": 1, "int32": 6, "float16": 10, "bfloat16": 16}  # as ONNX numbers them
_DISABLED_OPTIMIZERS = "optimization.disable_specified_optimizers"

# ONNX Runtime reads this once, as it is imported. It is set now, and not just before that, because
# changing the environment is unsafe once the threads that load a bundle have started.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")


def import_onnxruntime(extra: str, task: str = "Running this bundle") -> Any:
    try:
        import onnxruntime
    except ImportError as error:
        raise EngineError(
            f"{task} needs ONNX Runtime. Install talkport with its [{extra}] extra."
        ) from error
    return onnxruntime


def open_session(
    onnxruntime: Any,
    path: Path,
    provider: Provider,
    threads: int,
    *,
    kernels: Path | None = None,
    arena: bool = True,
    reuse: bool = True,
) -> Any:
    """Without an `arena`, the memory of a run goes back to the system after it.

    With `reuse`, a tensor takes over the buffer of an earlier one that has the same inferred shape.
    """
    options = onnxruntime.SessionOptions()
    options.enable_cpu_mem_arena, options.enable_mem_reuse = arena, reuse
    # A plan for each shape would add a block of its own to the arena, and saves no time.
    options.enable_mem_pattern = provider != CPU
    options.intra_op_num_threads = threads
    options.log_severity_level = 4  # failures arrive as exceptions
    # The sessions take turns. An idle one whose threads kept spinning would halve the speed.
    options.add_session_config_entry("session.force_spinning_stop", "1")
    if kernels and threads:  # which then have a team of their own
        options.add_session_config_entry("talkport.threads", str(threads))
        options.add_session_config_entry("session.intra_op.allow_spinning", "0")
    if provider != CPU:
        # It would turn slices into a Split, which uploads its sizes from memory that is freed
        # before a CUDA graph is replayed.
        options.add_session_config_entry(_DISABLED_OPTIMIZERS, "GatherSliceToSplitFusion")
    try:
        if kernels:
            options.register_custom_ops_library(str(kernels))
        return onnxruntime.InferenceSession(path, options, [provider], enable_fallback=False)
    except Exception as error:  # ONNX Runtime's exceptions share no narrower base
        failure = f"ONNX Runtime {onnxruntime.__version__} cannot load {path}"
        if "escapes model directory" in str(error):
            raise EngineError(
                f"{failure}, as its weights are a link into another folder, as in the hub's cache. "
                "Give the hub name as the model, or a folder from `hf download --local-dir`, or "
                "upgrade to ONNX Runtime 1.32."
            ) from error
        raise EngineError(f"{failure}: {first_line(error)}.") from error


def bind_tensors(
    session: Any,
    graph: GraphSpec,
    size: tuple[int, ...],  # batch, length, and any pages and span
    device: tuple[str, int],
    addresses: Mapping[str, int],
) -> Any:
    binding = session.io_binding()
    for specs, bind in (graph.inputs, binding.bind_input), (graph.outputs, binding.bind_output):
        for spec in specs:
            element = _ELEMENT_TYPES[spec.dtype]
            bind(spec.name, *device, element, spec.sized(*size), addresses[spec.name])
    return binding
