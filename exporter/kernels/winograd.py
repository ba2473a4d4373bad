"""The weights of a 7-tap convolution as kernels/winograd.cpp takes them: evaluated at 10 points."""

import torch
from torch import Tensor

from talkport.exporter.kernels.panels import by_panel

TAPS = 7
# With infinity, ten. Of the sets tried, this one rounds least in float32, at about -115 dB.
_POINTS = 0, 0.4, -0.4, 0.8, -0.8, 1.25, -1.25, 2.5, -2.5


def powers() -> Tensor:
    """[points, taps]: evaluates a polynomial. At infinity that is its leading coefficient."""
    finite = torch.tensor(_POINTS, dtype=torch.float64)[:, None] ** torch.arange(TAPS)
    return torch.cat([finite, torch.eye(TAPS, dtype=torch.float64)[-1:]])


def at_points(kernel: Tensor) -> Tensor:
    """[outputs, inputs, taps] to [points, panels, inputs, 16]."""
    evaluated = (kernel.double() @ powers().t().to(kernel.device)).float()
    return by_panel(evaluated).movedim(2, 0)
