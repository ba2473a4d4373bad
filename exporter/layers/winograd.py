"""A causal convolution of 7 taps, with a third of the multiplications.

Winograd's F(4, 7) gives 4 outputs from 10 products in place of 28: tiles of the input and the
kernel are evaluated at 10 points, multiplied there, and interpolated. It is exact but for rounding.
"""

import operator

import torch
from torch import Tensor, nn

from talkport.exporter.layers.convolution import CausalConv
from talkport.exporter.layers.ops import split
from talkport.exporter.layers.streaming import Carrier, Clock, Tails
from talkport.exporter.weights import Constant, derive, known

_TAPS, _OUTPUTS = 7, 4
_TILE = _TAPS + _OUTPUTS - 1
# With infinity, ten. Of the sets tried, this one rounds least in float32, at about -115 dB.
_POINTS = 0, 0.4, -0.4, 0.8, -0.8, 1.25, -1.25, 2.5, -2.5
# ONNX Runtime packs a lone matrix at load, but a stack of them at each call. From this width on,
# that costs more than splitting and joining the points.
_PACKED_CHANNELS = 384


def _powers(count: int) -> Tensor:
    """[points, count]: evaluates a polynomial. At infinity that is its leading coefficient."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(count)
    return torch.cat([finite, torch.eye(count, dtype=torch.float64)[-1:]])


class WinogradConv(Carrier):
    def __init__(self, direct: CausalConv) -> None:
        super().__init__(direct.channels, direct.tail, Clock(direct.rate, direct.delay))
        self.dilation, self.bias = direct.conv.dilation, direct.conv.bias

        def at_points(kernel: Tensor) -> Tensor:  # [points, inputs, outputs]
            taps = kernel.squeeze(2).double()
            return torch.einsum("pk,oik->pio", _powers(_TAPS).to(taps.device), taps).float()

        kernel = derive(at_points, direct.conv.kernel.weight)
        kernels = [kernel]
        if direct.channels >= _PACKED_CHANNELS:
            kernels = [derive(operator.itemgetter(point), kernel) for point in range(_TILE)]
        self.kernels = nn.ModuleList(map(Constant, kernels))
        self.into = Constant(known(_powers(_TILE).inverse().t().float()))
        self.out_of = Constant(known(_powers(_OUTPUTS).t().float()))

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        """[batch, time, channels] to the same."""
        assert self.bias
        (batch, time, channels), dilation = x.shape, self.dilation
        stride = _OUTPUTS * dilation  # the steps that `dilation` interleaved tiles give together
        groups = (time + stride - 1) // stride
        # [batch, groups, dilation] tiles. The last may reach past the end, for outputs that go.
        starts = torch.arange(groups)[:, None] * stride + torch.arange(dilation)
        steps = starts + (torch.arange(_TILE) * dilation)[:, None, None, None]
        rows = torch.arange(batch)[:, None, None] * (time + self.tail)
        places = steps.clamp(max=time + self.tail - 1) + rows
        joined = tails.prepend(self, x, channels_last=True).reshape(-1, channels)
        tiles = nn.functional.embedding(places, joined).reshape(_TILE, -1)
        products = self._multiply((self.into.value @ tiles).reshape(_TILE, -1, channels))
        outputs = (self.out_of.value @ products.reshape(_TILE, -1)).reshape(-1, channels)
        # From [output, batch, group, phase] to the order of time.
        step = torch.arange(time)
        within = step // stride * dilation + step % dilation
        output = step // dilation % _OUTPUTS
        order = (output * batch + torch.arange(batch)[:, None]) * (groups * dilation) + within
        return nn.functional.embedding(order, outputs) + self.bias.value

    def _multiply(self, points: Tensor) -> Tensor:
        kernels = [constant.value for constant in self.kernels if isinstance(constant, Constant)]
        if len(kernels) == 1:
            return points @ kernels[0]
        parts = split(points, [1] * _TILE, axis=0)
        return torch.cat([part @ kernel for part, kernel in zip(parts, kernels, strict=True)])
