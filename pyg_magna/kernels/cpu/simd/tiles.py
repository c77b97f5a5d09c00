"""Cutting a row of heads x channels into pieces that fit in registers."""

from functools import cache
from typing import NamedTuple

import torch

from pyg_magna.kernels.cpu.runtime.launch import Tile
from pyg_magna.kernels.cpu.simd.lanes import CAPABILITY, pitch

# Eight vector registers: a backward hop holds three such pieces at once.
_BYTES = 512 if CAPABILITY == "AVX512" else 256
SIXFOLD_BYTES = 256 if CAPABILITY == "AVX512" else 64  # For six pieces at once.
FLAT = 32  # Lanes, where numbers have no rows.


class Span(NamedTuple):
    """A rectangle of heads and channels that one tile shape covers exactly."""

    tile: Tile
    per_head: Tile
    first_head: int
    end_head: int
    head_step: int
    first_channel: int
    end_channel: int
    channel_step: int


@cache
def spans(dtype: torch.dtype, heads: int, channels: int, size: int = _BYTES) -> list[Span]:
    """At most two spans that cover the row: whole tiles, then the remainder."""

    def cut(count: int, step: int) -> list[tuple[int, int, int]]:
        whole = count // step * step
        parts = [(0, whole, step), (whole, count, count - whole)]
        return [part for part in parts if part[1] > part[0]]

    room = size // dtype.itemsize
    most = max(1, room // pitch(heads, max(channels, 1)))
    # A remainder costs a second sweep over the graph, so a smaller tile that leaves none is better.
    together = next((step for step in range(most, most // 2, -1) if heads % step == 0), most)
    return [
        Span(Tile(dtype, across[2], along[2]), Tile(dtype, across[2]), *across, *along)
        for across in cut(heads, together)
        for along in cut(channels, room)
    ]


@cache
def column_spans(dtype: torch.dtype, width: int) -> list[tuple[Tile, int, int, int]]:
    """Tile, first column, end and step, for a row that has no heads."""
    return [(span.tile, *span[5:]) for span in spans(dtype, 1, width, SIXFOLD_BYTES)]


@cache
def flat_tiles(dtype: torch.dtype) -> tuple[Tile, Tile]:
    """For ``FLAT`` numbers at a time, and for the rest one by one."""
    return Tile(dtype, FLAT), Tile(dtype, 1)
