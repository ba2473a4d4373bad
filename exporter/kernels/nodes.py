"""Calls one of our operators from a stage that is being traced."""

from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch import Tensor

DOMAIN, VERSION = "talkport", 1


def call_kernel(
    name: str,
    inputs: Sequence[Tensor | None],
    attributes: Mapping[str, Any],
    *shapes: Sequence[int],
    dtype: torch.dtype = torch.float32,
) -> Sequence[Tensor]:
    """An output for each of `shapes`. An input that the name's variant has no use for is None."""
    last = max(i for i, tensor in enumerate(inputs) if tensor is not None)
    return torch.onnx.ops.symbolic_multi_out(
        f"{DOMAIN}::{name}",
        inputs[: last + 1],
        dict(attributes),
        dtypes=[dtype] * len(shapes),
        shapes=shapes,
        version=VERSION,
    )
