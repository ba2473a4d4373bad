"""Options that several commands take."""

import math
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

import click

from talkport.engines.manifest import Precision, PredictorForm, Target
from talkport.exporter.options import (
    DEFAULT_BATCHES,
    DEFAULT_CONTEXT,
    MAX_BATCH,
    THINKER_BATCH,
    THINKER_CONTEXT,
    ExportOptions,
)
from talkport.runtime.options import OPTIONS
from talkport.runtime.serving import MAX_QUEUE

PATH = click.Path(path_type=Path)


def _gpu_number(name: str) -> int | None:
    """As torch spells a device, too."""
    if not (gpu := re.fullmatch(r"cpu|cuda|(?:cuda:)?([0-9]{1,4})", name.lower())):
        raise ValueError(f"{name!r} is not a GPU's number, cuda, cuda:N or cpu.")
    return None if gpu[0] == "cpu" else int(gpu[1] or 0)


def _build_target(name: str) -> int | str | None:
    if kind := re.fullmatch(r"sm_?([0-9]{2,3})", name.lower()):
        return f"sm_{kind[1]}"
    try:
        return _gpu_number(name)
    except ValueError:
        raise ValueError(f"{name!r} is not a GPU's number, or a kind such as sm_89.") from None


bundle_argument = click.argument("bundle")
device_option = click.option(
    "--device", type=_gpu_number, metavar="N", help="Which GPU, from 0. `cuda` is the first."
)
build_device_option = click.option(
    "--device",
    type=_build_target,
    metavar="N|sm_NN",
    help="The GPU to build for, from 0. With TensorRT-RTX, also a kind that is not here: sm_89.",
)
max_queue_option = click.option(
    "--max-queue",
    type=click.IntRange(min=0),
    default=MAX_QUEUE,
    help="Requests that may wait for a row of a loaded bundle. Further ones are refused.",
)
threads_option = click.option(
    "--threads", type=int, show_default="one for each physical core that it may use"
)
json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
codec_option = click.option(
    "--codec",
    type=PATH,
    help="The codec's folder, in place of the checkpoint's own. For Higgs v2, also a hub name.",
)
lora_option = click.option(
    "--lora", type=PATH, metavar="FOLDER", help="A PEFT adapter to merge into the checkpoint."
)

_DEFAULTS = ExportOptions()
_EXPORT_OPTIONS = [
    click.option("--target", type=click.Choice(get_args(Target)), default=_DEFAULTS.target),
    click.option(
        "--precision",
        type=click.Choice(get_args(Precision)),
        help="For cpu: int8 (default), fp32, int6 or int4. For a GPU: bf16 (default), fp16, fp32, "
        "or with tensorrt int8, int4 or fp8.",
    ),
    click.option(
        "--max-batch",
        type=click.IntRange(1, MAX_BATCH),
        show_default=f"{DEFAULT_BATCHES['cpu']} for cpu, {DEFAULT_BATCHES['cuda']} for a GPU, "
        f"or {THINKER_BATCH} with a thinker",
        help="Requests in progress at once.",
    ),
    click.option(
        "--context",
        type=click.IntRange(min=64),
        show_default=f"{DEFAULT_CONTEXT}, or {THINKER_CONTEXT} with a thinker",
        help="Prompt tokens plus frames of one request.",
    ),
    click.option(
        "--predictor",
        type=click.Choice(get_args(PredictorForm)),
        default=_DEFAULTS.predictor,
        help="One launch for each frame (faster), or one for each code (a smaller GPU graph).",
    ),
    click.option(
        "--thinker", is_flag=True, help="All of Qwen3-Omni, to chat with, and not only its speech."
    ),
    codec_option,
    lora_option,
]


def export_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds the flags that shape a bundle, for `ExportOptions.with_defaults`."""
    for option in reversed(_EXPORT_OPTIONS):
        command = option(command)
    return command


# Where a flag differs from the library's option.
_FLAG_SETTINGS: dict[str, dict[str, Any]] = {
    "max_frames": {"type": click.IntRange(min=1)},
    "pronounce": {"type": PATH, "help": "A file with lines of: word = what to say."},
    "text_timeout": {
        "default": math.inf,
        "help": "Seconds to wait for more text on a pipe. By default, until it ends.",
    },
}


def speech_options(command: Callable[..., None]) -> Callable[..., None]:
    """Adds a flag for each of a request's options."""
    for name, option in reversed(OPTIONS.items()):
        settings: dict[str, Any] = {"help": option.help, "default": option.default}
        if option.kind is bool:
            settings["is_flag"] = True
        elif get_origin(option.kind) is Literal:
            settings["type"] = click.Choice(get_args(option.kind), case_sensitive=False)
        else:
            settings["type"] = PATH if option.kind is Path else option.kind
        settings |= _FLAG_SETTINGS.get(name, {})
        command = click.option(f"--{name.replace('_', '-')}", **settings)(command)
    return command
