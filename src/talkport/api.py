"""`talkport.load` and `talkport.export`, which take the same model names as the commands."""

import math
import os
from pathlib import Path

from talkport.engines.bundle import Parts, open_bundle, open_parts
from talkport.engines.manifest import Precision, Target
from talkport.errors import InputError
from talkport.exporter.options import MAX_BATCH, ExportOptions
from talkport.models.cache import find_bundle
from talkport.models.exporting import run_export
from talkport.runtime.generation.loop import MAX_QUEUE
from talkport.runtime.synthesizer import Synthesizer
from talkport.validation import check_count


def load(
    bundle: str | os.PathLike[str],
    *,
    threads: int | None = None,
    device: int | None = None,
    max_queue: int = MAX_QUEUE,
    max_wait: float = math.inf,
    max_batch: int | None = None,
    thinker: bool = True,
) -> Synthesizer:
    """Open a model.

    Args:
        bundle: A bundle's folder, "demo", a checkpoint's folder, or a name on the hub, which may
            end in @REVISION. A checkpoint is exported into the cache the first time, which needs
            the `export` extra.
        threads: For a CPU bundle. The default is one for each physical core that it may use.
        device: For a GPU bundle: which GPU, counted from 0. A checkpoint is exported for it.
        max_queue: How many requests may wait for a row. One more raises `BusyError`.
        max_wait: So does a request that would have to wait more seconds than this for its row.
        max_batch: For a CPU bundle: requests in progress at once, in place of the exported number.
        thinker: False leaves Qwen3-Omni's thinker unloaded, so that the model only speaks.
    """
    check_count("device", device, 0)
    check_count("max_queue", max_queue, 0)
    check_count("max_batch", max_batch, 1, MAX_BATCH)
    if not (isinstance(max_wait, int | float) and max_wait > 0):
        raise InputError(f"max_wait is {max_wait!r}, but it must be above 0 seconds.")
    # A path object is never a name on the hub.
    name = bundle if isinstance(bundle, str) else os.path.join(os.curdir, bundle)  # noqa: PTH118
    folder = find_bundle(name, device, thinker=None if thinker else False)
    parts = open_parts(folder) if thinker else Parts(open_bundle(folder), None)
    parts = parts.with_max_batch(max_batch) if max_batch else parts
    return Synthesizer(parts, threads, device, max_queue, max_wait)


def export(
    model: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    target: Target = "cpu",
    precision: Precision | None = None,
    max_batch: int | None = None,
    context: int | None = None,
    thinker: bool = False,
    lora: str | os.PathLike[str] | None = None,
    codec: str | os.PathLike[str] | None = None,
) -> Path:
    """Write a bundle into the folder `output`, as `talkport export` does, and return that.

    Args:
        model: A checkpoint's folder, a name on the hub, or "demo".
        precision: By default int8 for the CPU, and bf16 for a GPU.
        max_batch: Requests in progress at once.
        context: Prompt tokens plus frames of one request.
        thinker: All of Qwen3-Omni, to chat with, and not only its speech.
        lora: The folder of a PEFT adapter, to merge into the checkpoint.
        codec: The codec's folder or file, for a checkpoint that was saved without it.
    """
    check_count("max_batch", max_batch, 1, MAX_BATCH)
    check_count("context", context, 64)
    options = ExportOptions.with_defaults(
        target=target,
        precision=precision,
        max_batch=max_batch,
        context=context,
        thinker=thinker,
        lora=None if lora is None else Path(lora),
        codec=None if codec is None else Path(codec),
    )
    run_export(os.fspath(model), Path(output), options)
    return Path(output)
