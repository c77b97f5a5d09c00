"""Dropout masks that are computed from a seed wherever they are needed, and never stored."""

from typing import NamedTuple

import torch
from torch import Tensor


class Mask(NamedTuple):
    """Keeps element ``i``, times ``scale``, if ``random_bits(i, *seeds[row]) >= threshold``."""

    scale: float
    seeds: Tensor | None  # [masks, 2]
    row: int
    threshold: int


KEEP_ALL = Mask(scale=1.0, seeds=None, row=0, threshold=0)


def draw_seeds(count: int, device: torch.device) -> Tensor:
    """Drawn by torch on the device, so its seed, checkpointing and CUDA graphs all govern them."""
    return torch.randint(-(2**31), 2**31 - 1, (count, 2), dtype=torch.int32, device=device)


def make_mask(p: float, seeds: Tensor | None, row: int) -> Mask:
    if p == 0:
        return KEEP_ALL
    return Mask(1 / (1 - p) if p < 1 else 0.0, seeds, row, threshold=round(p * 2**24))


def random_bits(position, first_seed, second_seed):  # type: ignore[no-untyped-def]
    """24 well-mixed bits from wrapping int32 arithmetic.

    torch, Numba and Triton all run this very function, and Triton allows it no annotations.
    """
    x = position ^ first_seed
    x = (x ^ ((x >> 16) & 0xFFFF)) * 0x21F0AAAD
    x = (x ^ ((x >> 15) & 0x1FFFF) ^ second_seed) * 0x735A2D97
    return (x >> 8) & 0xFFFFFF


def apply_mask(x: Tensor, mask: Mask) -> Tensor:
    """The ``drop`` kernel in differentiable torch operations."""
    if mask.seeds is None:
        return x
    position = torch.arange(x.numel(), device=x.device).int().view(x.shape)
    return x * (random_bits(position, *mask.seeds[mask.row]) >= mask.threshold) * mask.scale
