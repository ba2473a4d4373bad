"""A matrix product in whole 8-bit numbers, with one scale a token and one an output.

ONNX Runtime's kernel for that is twice as fast on many tokens as its kernel for blocks. Such long
rows would lose their precision to a single outlier, so the token and the weights are first turned
by the same Hadamard matrix, which spreads each channel over 64 and leaves the product as it was.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from talkport.exporter import quantize
from talkport.exporter.layers.ops import reshape_end
from talkport.exporter.weights import Constant, Weight, derive, known

_SPREAD = 64
_ZERO, _STEP = 128, 1 / 127  # of a token's unsigned levels, once its peak is 1


def _hadamard() -> Tensor:
    """Orthogonal, with entries of one size. Unlike Sylvester's, it keeps a constant offset flat."""
    four = 0.5 - torch.eye(4)
    return torch.kron(four, torch.kron(four, four))


def _rotate_and_round(weight: Weight) -> tuple[Weight, Weight]:
    """Of a weight [outputs, inputs]: int8 levels [padded inputs, outputs], and scales [outputs]."""

    def turn(w: Tensor) -> Tensor:
        return (quantize.split_blocks(w, _SPREAD) @ _hadamard().to(w.device)).flatten(1)

    levels, scales = quantize.by_output_in_pairs(derive(turn, weight))
    return derive(torch.t, levels), derive(lambda s: s * _STEP, scales)


class RotatedMatrix(nn.Module):
    def __init__(self, weight: Weight) -> None:
        super().__init__()
        self.levels, self.scales = map(Constant, _rotate_and_round(weight))
        self.rotation = Constant(known(_hadamard()))

    def forward(self, x: Tensor) -> Tensor:
        levels, scales = self.levels.value, self.scales.value
        kept, (width, outputs) = x.ndim - 1, levels.shape
        if missing := width - x.shape[-1]:
            x = F.pad(x, (0, missing))
        blocks = reshape_end(x, kept, width // _SPREAD, _SPREAD)
        turned = reshape_end(blocks @ self.rotation.value, kept, width)
        # With no tokens, as in a Higgs step, ONNX Runtime 1.24 would ignore an axis of -1.
        peak = turned.abs().amax(kept, keepdim=True)
        zero = torch.tensor(_ZERO, dtype=torch.uint8)
        # A token of zeros divides 0 by 0, but whatever levels that gives are then scaled by 0.
        rounded = torch.onnx.ops.symbolic(
            "QuantizeLinear",
            [turned / peak, torch.tensor(_STEP), zero],
            dtype=torch.uint8,
            shape=turned.shape,
        )
        # The operator multiplies its result by `peak`, so each token keeps its own scale.
        return torch.onnx.ops.symbolic(
            "com.microsoft::MatMulIntegerToFloat",
            [rounded, levels, peak, scales, zero],
            dtype=x.dtype,
            shape=(*x.shape[:-1], outputs),
            version=1,
        )
