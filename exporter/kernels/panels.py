"""Lays matrices out as the kernels read them, so that nothing is repacked at load.

A panel is 16 outputs side by side. Each of its rows is one cache line: a float for each output, or
four bytes of levels for each. Outputs are padded with zeros to whole panels.
"""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from talkport.exporter import quantize
from talkport.exporter.kernels.nodes import call_kernel
from talkport.exporter.lowering import Panels
from talkport.exporter.weights import Constant, Weight, derive

PANEL = 16


def padded(size: int, multiple: int) -> int:
    return size + -size % multiple


def by_panel(w: Tensor) -> Tensor:
    """[outputs, ...] to [panels, ..., 16]."""
    if missing := -len(w) % PANEL:
        w = F.pad(w, (*(0, 0) * (w.ndim - 1), 0, missing))
    return torch.unflatten(w, 0, (-1, PANEL)).movedim(1, -1)


class PanelStack(nn.Module):
    """`count` matrices that are given one below the other, each of whole panels if there are more.

    `weights` is float32 [count, panels, inputs, 16], or uint8 [count, panels, groups, 16, 4] with
    `scales` [count, panels, blocks, 16]. 16-bit levels are int16 [count, panels, groups, 16, 2].
    """

    def __init__(self, stacked: Weight, count: int, form: Panels) -> None:
        super().__init__()

        def lay_out(w: Tensor) -> Tensor:
            return torch.unflatten(by_panel(w), 0, (count, -1))

        def lay_out_levels(levels: Tensor) -> Tensor:
            return lay_out(levels.reshape(len(levels), -1, 4 // levels.itemsize)).transpose(3, 4)

        self.scales: Constant | None
        if form.bits == 32:
            self.weights, self.scales = Constant(derive(lay_out, stacked)), None
        else:
            levels, scales = quantize.by_block(stacked, form.bits, form.block)
            self.weights = Constant(derive(lay_out_levels, levels))
            self.scales = Constant(derive(lay_out, scales))

    @property
    def scale_values(self) -> Tensor | None:
        return self.scales.value if self.scales else None


class PanelMatrix(PanelStack):
    """The operator Linear, over one matrix [outputs, inputs] or one that is picked from several."""

    def __init__(self, matrices: Sequence[Weight], form: Panels) -> None:
        outputs, inputs = matrices[0].shape
        rows, stacked = padded(outputs, PANEL), matrices[0]
        if len(matrices) > 1:
            padding = 0, 0, 0, rows - outputs
            stacked = derive(lambda *ws: torch.cat([F.pad(w, padding) for w in ws]), *matrices)
        super().__init__(stacked, len(matrices), form)
        self.outputs, self.type_name = outputs, form.type_name
        self.attributes = {"inputs": inputs, "outputs": outputs, "block": form.block}
        if self.scales:
            self.attributes |= {"columns": padded(inputs, form.block), "rows": rows}

    def forward(
        self,
        x: Tensor,
        before: str = "",
        operand: Tensor | None = None,
        bias: Tensor | None = None,
        residual: Tensor | None = None,
        **attributes: float,
    ) -> Tensor:
        """`before` is Norm, SwiGLU, Snake or Pick, and `operand` is what that needs."""
        after = "Bias" * (bias is not None) + "Residual" * (residual is not None)
        return call_kernel(
            f"{before}Linear{after}{self.type_name}",
            [x, self.weights.value, self.scale_values, operand, bias, residual],
            self.attributes | attributes,
            (*x.shape[:-1], self.outputs),
        )[0]
