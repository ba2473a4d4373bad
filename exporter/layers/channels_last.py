"""A codec's blocks on the CPU's kernels, which take [batch, time, channels].

Each convolution applies the Snake before it as it reads, and a unit's last one adds the residual.
"""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from talkport.exporter.kernels import winograd
from talkport.exporter.kernels.nodes import call_kernel
from talkport.exporter.kernels.panels import PANEL, PanelMatrix, by_panel
from talkport.exporter.layers.convolution import (
    CausalConv,
    Chain,
    LaggingResidual,
    OverChannels,
    Residual,
    Snake,
    Unit,
    Upsample,
)
from talkport.exporter.layers.linear import Linear
from talkport.exporter.layers.ops import to_sequence, to_signal
from talkport.exporter.layers.streaming import Carrier, Clock, Tails
from talkport.exporter.lowering import FLOAT_PANELS, Panels
from talkport.exporter.weights import Constant, derive

# Channels, and steps in a frame. With fewer, the transforms or the larger weights eat up the gain.
_WINOGRAD_FROM = 16


def channels_last(chain: Chain, form: Panels) -> Chain:
    """The same function, with the same state. Matrices that gain by it are in this `form`."""
    return _Transposed(_converted(chain, form)) if chain else chain


def _converted(blocks: Iterable[nn.Module], form: Panels) -> list[nn.Module]:
    converted: list[nn.Module] = []
    remaining = iter(blocks)
    for block in remaining:
        # In every codec, a dense convolution follows each Snake.
        snake = block if isinstance(block, Snake) else None
        converted.append(_convert(next(remaining) if snake else block, snake, form))
    return converted


def _convert(block: nn.Module, snake: Snake | None, form: Panels) -> nn.Module:
    match block:
        case Upsample():
            return _Conv(block.phases, snake, form, block.stride)
        case CausalConv() if block.conv.groups == 1:
            return _Conv(block, snake, form)
    assert snake is None
    match block:
        case Unit():
            return _Unit(block.children(), form)
        case LaggingResidual():
            return _Unit(block.branch, form, block)
        case Residual():
            return Residual(_converted(block, form))
        case OverChannels():
            return _InTurn(m.stored_as(form) if isinstance(m, Linear) else m for m in block)
    return _AsSignal([block])


class _Transposed(Chain):
    def forward(self, x: Tensor, tails: Tails | None = None) -> Tensor:
        return to_signal(super().forward(to_sequence(x), tails))


class _AsSignal(Chain):
    def forward(self, x: Tensor, tails: Tails | None = None) -> Tensor:
        return to_sequence(super().forward(to_signal(x), tails))


class _InTurn(nn.ModuleList):
    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        for layer in self:
            x = layer(x)
        return x


class _Unit(nn.Module):
    def __init__(
        self, branch: Iterable[nn.Module], form: Panels, lag: Carrier | None = None
    ) -> None:
        super().__init__()
        self.lag = lag and Carrier(lag.channels, lag.tail, Clock(lag.rate, lag.delay))
        self.wide, self.narrow = _converted(branch, form)

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        held_back = x
        if self.lag:
            held_back = tails.prepend(self.lag, x, channels_last=True)[:, : -self.lag.tail]
        y: Tensor = self.narrow(self.wide(x, tails), tails, held_back)
        return y


class _Conv(Carrier):
    """Each step of the input gives `stride` steps, which the kernel writes side by side."""

    def __init__(
        self, direct: CausalConv, snake: Snake | None, form: Panels, stride: int = 1
    ) -> None:
        super().__init__(direct.channels, direct.tail, Clock(direct.rate, direct.delay))

        def by_step(w: Tensor) -> Tensor:
            return torch.unflatten(w, 0, (-1, stride)).transpose(0, 1).flatten(0, 1)

        assert direct.conv.bias
        kernel = derive(lambda w: by_step(w.squeeze(2)), direct.conv.kernel.weight)
        self.stride, self.dilation = stride, direct.conv.dilation
        self.outputs = kernel.shape[0]
        self.bias = Constant(derive(by_step, direct.conv.bias.weight))
        self.snake = None
        if snake:
            both = snake.frequency.weight, snake.gain.weight
            self.snake = Constant(derive(lambda *ws: torch.stack(ws).flatten(1), *both))
        outputs, channels, taps = kernel.shape
        if outputs < PANEL or channels * taps < form.block:  # it would be mostly padding
            form = FLOAT_PANELS
        self.method, self.attributes = "", {"frame_steps": self.rate}
        if taps == winograd.TAPS and min(outputs, channels, self.rate) >= _WINOGRAD_FROM:
            # Always in floats, as its transforms magnify any rounding by 25 dB.
            self.method, self.kernel = "Winograd", Constant(derive(winograd.at_points, kernel))
        elif self.tail and form == FLOAT_PANELS:  # [panels, taps, inputs, 16]
            self.kernel = Constant(derive(lambda w: by_panel(w.transpose(1, 2)), kernel))
        else:
            self.method, self.attributes = form.type_name, {"taps": taps, "block": form.block}
            self.matrix = PanelMatrix(
                [derive(lambda w: w.transpose(1, 2).flatten(1), kernel)], form
            )

    def forward(self, x: Tensor, tails: Tails, residual: Tensor | None = None) -> Tensor:
        before, snake = ("Snake", self.snake.value) if self.snake else ("", None)
        y: Tensor
        if self.tail:
            assert residual is None
            inside, tail = tails.inside(self), tails.tails[self]
            stored = self.matrix if "taps" in self.attributes else None
            weights, scales = (
                (stored.weights, stored.scale_values) if stored else (self.kernel, None)
            )
            y, tails.tails[self] = call_kernel(
                f"{before}{'Masked' * (inside is not None)}{self.method}Conv",
                [x, weights.value, self.bias.value, tail, tails.steps(self), snake, inside, scales],
                {"dilations": [1, self.dilation], **self.attributes},
                (*x.shape[:2], self.outputs),
                tail.shape,
            )
        else:
            y = self.matrix(x, before, snake, self.bias.value, residual)
        if self.stride == 1:
            return y
        return y.reshape(x.shape[0], -1, self.outputs // self.stride)
