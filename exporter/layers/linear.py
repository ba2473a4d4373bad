"""Matrices and lookup tables, stored in the precision that was asked for."""

import torch
from torch import Tensor, nn

from talkport.exporter import quantize
from talkport.exporter.layers.ops import cast
from talkport.exporter.layers.rotated import RotatedMatrix
from talkport.exporter.lowering import FLOAT32, Blocks, Matrix, Rotated
from talkport.exporter.weights import Constant, Weight, derive, narrowed


class Linear(nn.Module):
    """`x @ weight.T + bias` in float32, for a weight [outputs, inputs] and a product in `form`."""

    def __init__(self, weight: Weight, bias: Weight | None = None, form: Matrix = FLOAT32) -> None:
        super().__init__()
        self.dtype = form.dtype
        self.matrix: nn.Module
        if isinstance(form, Blocks):
            self.matrix = _BlockMatrix(weight, form)
        elif isinstance(form, Rotated):
            self.matrix = RotatedMatrix(weight)
        else:
            self.matrix = (_Int8Matrix if form.int8 else _FloatMatrix)(weight, form.dtype)
        self.bias = None if bias is None else Constant(bias)

    def forward(self, x: Tensor) -> Tensor:
        y = cast(self.matrix(cast(x, self.dtype)), torch.float32)
        return y if self.bias is None else y + self.bias.value


class _FloatMatrix(nn.Module):
    def __init__(self, weight: Weight, dtype: torch.dtype) -> None:
        super().__init__()
        self.transposed = Constant(narrowed(derive(torch.t, weight), dtype))

    def forward(self, x: Tensor) -> Tensor:
        return x @ self.transposed.value


class _Int8Matrix(nn.Module):
    """Signed and symmetric, the only kind that TensorRT takes. Activations are not quantised."""

    def __init__(self, weight: Weight, dtype: torch.dtype) -> None:
        super().__init__()
        levels, scales = quantize.by_output(weight, dtype)
        self.levels, self.scales = Constant(derive(torch.t, levels)), Constant(scales)

    def forward(self, x: Tensor) -> Tensor:
        levels, scales = self.levels.value, self.scales.value
        return x @ torch.onnx.ops.symbolic(
            "DequantizeLinear", [levels, scales], {"axis": 1}, dtype=x.dtype, shape=levels.shape
        )


class _BlockMatrix(nn.Module):
    def __init__(self, weight: Weight, blocks: Blocks) -> None:
        super().__init__()
        self.blocks = blocks
        self.outputs, self.inputs = weight.shape
        packed, scales = quantize.by_block(weight, blocks.bits, blocks.size)
        self.packed, self.scales = Constant(packed), Constant(scales)

    def forward(self, x: Tensor) -> Tensor:
        return torch.onnx.ops.symbolic(
            "com.microsoft::MatMulNBits",
            [x, self.packed.value, self.scales.value],
            {
                "K": self.inputs,
                "N": self.outputs,
                "bits": self.blocks.bits,
                "block_size": self.blocks.size,
                # int8 arithmetic with an activation scale for each block of each token, so one
                # huge activation costs only its own block's precision.
                "accuracy_level": 4,
            },
            dtype=x.dtype,
            shape=(*x.shape[:-1], self.outputs),
            version=1,
        )


class OneOf(nn.ModuleList):
    """The layer that an int64 [1] names when the graph runs, on `x` [batch, inputs].

    The others get no rows, which costs ONNX Runtime nothing. Looking a matrix up instead would
    copy it and pack it at every use.
    """

    def forward(self, x: Tensor, index: Tensor) -> Tensor:
        count, batch = len(self), x.shape[0]
        rows = (torch.arange(count) == index).long() * torch.full((1,), batch)
        # Any size that varies is written to the graph as unknown.
        parts = torch.onnx.ops.symbolic_multi_out(
            "Split", [x, rows], {"axis": 0}, dtypes=[x.dtype] * count, shapes=[x.shape] * count
        )
        ys = [layer(part) for layer, part in zip(self, parts, strict=True)]
        return torch.onnx.ops.symbolic("Concat", ys, {"axis": 0}, dtype=x.dtype, shape=ys[0].shape)


class Table(nn.Module):
    """Looks up rows of a weight, as float32."""

    def __init__(self, weight: Weight, dtype: torch.dtype) -> None:
        super().__init__()
        self.rows = Constant(narrowed(weight, dtype))

    def forward(self, index: Tensor) -> Tensor:
        return cast(nn.functional.embedding(index, self.rows.value), torch.float32)
