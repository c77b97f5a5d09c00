"""Cutting a row of heads x channels into pieces that fit in registers."""

from functools import cache
from typing import NamedTuple

import torch

from pyg_magna.ops.cpu.launch import Tile

# Eight vector registers: a backward hop holds three such pieces at once.
_BYTES = 512 if torch.backends.cpu.get_cpu_capability() == "AVX512" else 256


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
def spans(dtype: torch.dtype, heads: int, channels: int) -> list[Span]:
    """At most two spans that cover the row: whole tiles, then the remainder."""

    def cut(size: int, step: int) -> list[tuple[int, int, int]]:
        whole = size // step * step
        return [
            part for part in [(0, whole, step), (whole, size, size - whole)] if part[1] > part[0]
        ]

    room = _BYTES // dtype.itemsize
    return [
        Span(Tile(dtype, across[2], along[2]), Tile(dtype, across[2]), *across, *along)
        for across in cut(heads, max(1, room // max(channels, 1)))
        for along in cut(channels, room)
    ]
