"""Recognises checkpoints that another tool has quantised, without any of the export libraries."""

import re
from pathlib import Path

from talkport.errors import CheckpointError

# As safetensors and torch name the types that quantised weights are kept or packed in.
PACKED_TYPE = re.compile(r"[IU](8|16|32)|F[468](_\w+)?|torch\.(q?u?int(8|16|32)|float[48]_\w+)")


def quantised(place: Path, sign: str) -> CheckpointError:
    return CheckpointError(
        f"{place} is quantised or converted: {sign}. Export the original checkpoint instead, "
        "which --precision quantises."
    )


def check_not_gguf(wanted: Path) -> None:
    """Nor may one lie in the place of a `wanted` file that is missing."""
    for path in [wanted] if wanted.exists() else sorted(wanted.parent.glob("*")):
        if path.suffix.lower() == ".gguf":
            raise quantised(path, "it is in GGUF")
