"""A vocoder's wide blocks over [batch, time, channels], where they are matrix products.

On a CPU that saves reordering around each convolution, and lets the 7-tap ones use `winograd`.
"""

import itertools

import torch
from torch import Tensor, nn

from talkport.exporter.layers.convolution import CausalConv, Chain, Snake, Unit, Upsample
from talkport.exporter.layers.linear import Linear
from talkport.exporter.layers.ops import to_sequence, to_signal
from talkport.exporter.layers.snake import PolynomialSnake
from talkport.exporter.layers.streaming import Carrier, Clock, Tails
from talkport.exporter.layers.winograd import WinogradConv
from talkport.exporter.weights import derive

_FEWEST_CHANNELS = 64  # below this, the transforms cost more than they save


def channels_last(chain: Chain) -> Chain:
    """The same function, with the same state."""
    blocks: list[nn.Module] = []
    pairs = [(block, _converted(block)) for block in chain]
    for unchanged, run in itertools.groupby(pairs, lambda pair: pair[1] is None):
        parts = [block if new is None else new for block, new in run]
        blocks += parts if unchanged else [_Transposed(parts)]
    return Chain(blocks)


def _converted(block: nn.Module) -> nn.Module | None:
    match block:
        case Snake() if block.gain.weight.shape[0] >= _FEWEST_CHANNELS:
            return PolynomialSnake(block)
        case Upsample() if _is_dense(block.phases):
            return _Conv(block.phases, block.stride)
        case CausalConv() if _is_dense(block):
            return _Conv(block)
        case Unit() if block.wide.channels >= _FEWEST_CHANNELS:
            return _Unit(block)
    return None


def _is_dense(block: CausalConv) -> bool:
    outputs, inputs, *_ = block.conv.kernel.weight.shape
    return (
        block.conv.groups == block.conv.dilation == 1 and min(outputs, inputs) >= _FEWEST_CHANNELS
    )


class _Transposed(Chain):
    def forward(self, x: Tensor, tails: Tails | None = None) -> Tensor:
        return to_signal(super().forward(to_sequence(x), tails))


class _Unit(nn.Module):
    def __init__(self, unit: Unit) -> None:
        super().__init__()
        self.first, self.wide = PolynomialSnake(unit.first), WinogradConv(unit.wide)
        self.second, narrow = PolynomialSnake(unit.second), unit.narrow.conv
        assert narrow.bias
        matrix = derive(lambda kernel: kernel.flatten(1), narrow.kernel.weight)
        self.narrow = Linear(matrix, narrow.bias.weight)

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        y: Tensor = self.narrow(self.second(self.wide(self.first(x), tails)))
        return x + y


class _Conv(Carrier):
    """From each step's taps side by side, `stride` steps side by side."""

    def __init__(self, direct: CausalConv, stride: int = 1) -> None:
        super().__init__(direct.channels, direct.tail, Clock(direct.rate, direct.delay))

        def by_step(w: Tensor) -> Tensor:
            return torch.unflatten(w, 0, (-1, stride)).transpose(0, 1).flatten(0, 1)

        kernel, bias = direct.conv.kernel.weight, direct.conv.bias
        assert bias
        matrix = derive(lambda w: by_step(w.squeeze(2).transpose(1, 2).flatten(1)), kernel)
        self.linear = Linear(matrix, derive(by_step, bias.weight))
        self.outputs = kernel.shape[0] // stride

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        if self.tail:
            joined = tails.prepend(self, x, channels_last=True)
            x = torch.cat([joined[:, i : (i - self.tail) or None] for i in range(self.tail + 1)], 2)
        steps: Tensor = self.linear(x)
        return steps.reshape(x.shape[0], -1, self.outputs)
