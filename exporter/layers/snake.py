"""Snake over [batch, time, channels] with a polynomial for its sine.

ONNX Runtime computes `Sin` slowly and on one thread. Ten plain operators take half the time.
"""

import math

from torch import Tensor, nn

from talkport.exporter.layers.convolution import Snake
from talkport.exporter.layers.streaming import Tails
from talkport.exporter.weights import Constant, derive

# sin(pi r) = _LEAD r (z - _ROOT) ((z - _CENTRE)**2 + _LIFT), where z = r**2 and |r| <= 1/2.
# This is the minimax fit, and is off by at most a millionth of the sine.
_LEAD, _ROOT, _CENTRE, _LIFT = -0.558396140, 0.977150267, 1.789023871, 2.557049435


class PolynomialSnake(nn.Module):
    def __init__(self, snake: Snake) -> None:
        super().__init__()
        self.rate = Constant(derive(lambda w: w.flatten() / math.pi, snake.frequency.weight))
        self.gain = Constant(derive(lambda w: w.flatten() * _LEAD**2, snake.gain.weight))

    def forward(self, x: Tensor, tails: Tails | None = None) -> Tensor:
        half_turns = x * self.rate.value
        r = half_turns - half_turns.round()  # this may flip the sine's sign, but it is squared
        z = r * r
        centred = z - _CENTRE
        wave = r * (z - _ROOT) * (centred * centred + _LIFT)
        return x + wave * wave * self.gain.value
