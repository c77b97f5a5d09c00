"""Scaling features and amounts, whatever their unit."""

import math

import torch
from torch import Tensor


class ColumnScaler(torch.nn.Module):
    """Maps each column to ``asinh((x - center) / scale)``, whatever its unit.

    ``center`` is the column's median, and ``scale`` the median distance from it among the entries
    that differ from it. So a column of mostly zeros keeps its zeros, and a rare word weighs no
    more than a common one. ``asinh`` is linear near 0 and logarithmic beyond, which tames counts.
    """

    center: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def fit(self, x: Tensor) -> None:
        width = 64  # A few columns at a time, because each step copies them.
        for start in range(0, x.size(1), width):
            columns = x[:, start : start + width].T.contiguous()
            center = columns.median(dim=1).values
            distance = (columns - center.unsqueeze(1)).abs()
            scale = distance.masked_fill(distance == 0, math.nan).nanmedian(dim=1).values
            self.center[start : start + width] = center
            self.scale[start : start + width] = scale.nan_to_num(1.0)

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.center) / self.scale).clamp(-1e18, 1e18).asinh()


class AmountScaler(torch.nn.Module):
    """Standardises each column of a target, after ``asinh`` if its tails are heavy.

    Otherwise the squared error of a few huge amounts would be all that a model learns from.
    """

    heavy: Tensor
    mean: Tensor
    std: Tensor
    low: Tensor
    high: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.curve = ColumnScaler(channels).double()
        self.register_buffer("heavy", torch.zeros(channels, dtype=torch.bool))
        for name in "mean", "std", "low", "high":
            self.register_buffer(name, torch.zeros(channels, dtype=torch.double))

    def fit(self, y: Tensor) -> None:
        self.curve.fit(y := y.double())
        self.heavy = y.std(0, correction=0) > 3 * self.curve.scale  # For normal noise, it is 1.5.
        bent = self._bent(y)
        self.mean, std = bent.mean(0), bent.std(0, correction=0)
        self.std = std.where(std > 0, 1)
        # `sinh` would turn a small overshoot into a huge one. What was never negative stays so.
        low, high = y.aminmax(dim=0)
        self.low = low.where(self.heavy, torch.where(low < 0, -math.inf, 0))
        self.high = high.where(self.heavy, math.inf)

    def forward(self, y: Tensor) -> Tensor:
        return ((self._bent(y.to(self.mean)) - self.mean) / self.std).float()

    def inverse(self, z: Tensor) -> Tensor:
        bent = z.to(self.mean) * self.std + self.mean
        straight = bent.clamp(-100, 100).sinh() * self.curve.scale + self.curve.center
        return straight.where(self.heavy, bent).clamp(self.low, self.high).to(z.device)

    def _bent(self, y: Tensor) -> Tensor:
        return self.curve(y).where(self.heavy, y)
