"""A vocoder's wide blocks over [batch, time, channels], where they are matrix products.

On a CPU that saves reordering around each convolution, and lets the 7-tap ones use `winograd`.
"""

import itertools

import torch
from torch import Tensor, nn

from talkport.exporter.layers.convolution import Chain, Snake, Unit, Upsample
from talkport.exporter.layers.linear import Linear
from talkport.exporter.layers.ops import to_sequence, to_signal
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
            return _snake(block)
        case Upsample() if block.phases.channels >= _FEWEST_CHANNELS and block.phases.tail == 1:
            return _Upsample(block)
        case Unit() if block.wide.channels >= _FEWEST_CHANNELS:
            return _Unit(block)
    return None


def _snake(snake: Snake) -> Snake:
    return Snake(snake.frequency.weight, snake.gain.weight, channels_last=True)


class _Transposed(Chain):
    def forward(self, x: Tensor, tails: Tails | None = None) -> Tensor:
        return to_signal(super().forward(to_sequence(x), tails))


class _Unit(nn.Module):
    def __init__(self, unit: Unit) -> None:
        super().__init__()
        self.first, self.wide = _snake(unit.first), WinogradConv(unit.wide)
        self.second, narrow = _snake(unit.second), unit.narrow.conv
        assert narrow.bias
        matrix = derive(lambda kernel: kernel.flatten(1), narrow.kernel.weight)
        self.narrow = Linear(matrix, narrow.bias.weight)

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        y: Tensor = self.narrow(self.second(self.wide(self.first(x), tails)))
        return x + y


class _Upsample(Carrier):
    """From each step and the one before it, `stride` steps side by side."""

    def __init__(self, upsample: Upsample) -> None:
        phases, stride = upsample.phases, upsample.stride
        super().__init__(phases.channels, phases.tail, Clock(phases.rate, phases.delay))

        def by_step(w: Tensor) -> Tensor:
            return torch.unflatten(w, 0, (-1, stride)).transpose(0, 1).flatten(0, 1)

        kernel, bias = phases.conv.kernel.weight, phases.conv.bias
        assert bias
        matrix = derive(lambda w: by_step(w.squeeze(2).transpose(1, 2).flatten(1)), kernel)
        self.linear = Linear(matrix, derive(by_step, bias.weight))
        self.outputs = kernel.shape[0] // stride

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        joined = tails.prepend(self, x, channels_last=True)
        steps: Tensor = self.linear(torch.cat([joined[:, :-1], joined[:, 1:]], 2))
        return steps.reshape(x.shape[0], -1, self.outputs)
