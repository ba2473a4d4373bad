"""Tells a checkpoint folder from a hub name, without any of the export libraries."""

import re
from pathlib import Path

from talkport.errors import CheckpointError
from talkport.exporter.conversions import check_not_gguf

_HUB_NAME = re.compile(r"\w[\w.-]*/\w[\w.-]*", re.ASCII)
_DEMO = "demo"
ADAPTER_CONFIG = "adapter_config.json"
ADAPTER_WEIGHTS = "adapter_model.safetensors", "adapter_model.bin"


def is_checkpoint(model: str) -> bool:
    return model == _DEMO or (Path(model) / "config.json").exists() or has_adapter(Path(model))


def has_adapter(folder: Path) -> bool:
    """Any part of one, as PEFT saves it."""
    return any((folder / name).exists() for name in (ADAPTER_CONFIG, *ADAPTER_WEIGHTS))


def is_demo(model: str) -> bool:
    return model == _DEMO and not (Path(model) / "config.json").is_file()


def is_hub_name(model: str) -> bool:
    return bool(_HUB_NAME.fullmatch(model))


def local_folder(model: str) -> Path | None:
    """None for a hub name. Anything else is an error."""
    folder = Path(model)
    if is_demo(model):
        return Path(__file__).with_name(_DEMO)
    if folder.is_dir():
        return folder
    if folder.exists():
        check_not_gguf(folder)
        raise CheckpointError(f"{model} is a file. Name the model's folder instead.")
    if not is_hub_name(model):
        raise CheckpointError(f"{model} is neither a folder nor a hub name such as owner/model.")
    return None
