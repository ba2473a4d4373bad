"""The norm of every decoder."""

import torch.nn.functional as F
from torch import Tensor, nn

from talkport.exporter.weights import Constant, Weight


class RMSNorm(nn.Module):
    def __init__(self, weight: Weight, eps: float) -> None:
        super().__init__()
        self.scale = Constant(weight)
        self.eps = eps

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x, x.shape[-1:], self.scale.value, self.eps)
