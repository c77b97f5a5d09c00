"""Cutting a row of heads x channels into tiles that fit in registers."""

from functools import cache
from typing import NamedTuple

import torch

from pyg_magna.kernels.cpu.simd.lanes import inline, pitch
from pyg_magna.kernels.cpu.simd.target import CAPABILITY
from pyg_magna.kernels.protocol import Constant

# Eight vector registers: a backward hop holds three such tiles at once.
_BYTES = 512 if CAPABILITY == "AVX512" else 256
SIXFOLD_BYTES = 256 if CAPABILITY == "AVX512" else 64  # For six tiles at once.
FLAT = 32  # Lanes, where numbers have no rows.


class Tile(NamedTuple):
    """A kernel argument that fixes a vector's precision and shape at compile time."""

    dtype: torch.dtype
    heads: int
    width: int = 1


class Span(NamedTuple):
    """The part of a row of ``heads`` x ``channels`` that one tile shape covers exactly."""

    tile: Tile
    per_head: Tile
    heads: Constant
    channels: Constant
    first_head: Constant
    end_head: Constant
    head_step: Constant
    first_channel: Constant
    end_channel: Constant
    channel_step: Constant


@inline
def tile_heads(span: Span) -> range:
    """The first head of each tile."""
    return range(span.first_head, span.end_head, span.head_step)


@inline
def tile_channels(span: Span) -> range:
    """The first channel of each tile."""
    return range(span.first_channel, span.end_channel, span.channel_step)


def _cut(count: int, step: int) -> list[range]:
    """Whole steps, then the remainder."""
    whole = count // step * step
    return [
        part for part in (range(0, whole, step), range(whole, count, count - whole or 1)) if part
    ]


@cache
def spans(dtype: torch.dtype, heads: int, channels: int, size: int = _BYTES) -> list[Span]:
    """At most two spans that cover the row, in tiles of at most ``size`` bytes."""
    room = size // dtype.itemsize
    most = max(1, room // pitch(heads, max(channels, 1)))
    # A remainder costs a second sweep over the graph, so a smaller tile that leaves none is better.
    together = next((step for step in range(most, most // 2, -1) if heads % step == 0), most)
    return [
        Span(
            tile=Tile(dtype, across.step, along.step),
            per_head=Tile(dtype, across.step),
            heads=heads,
            channels=channels,
            first_head=across.start,
            end_head=across.stop,
            head_step=across.step,
            first_channel=along.start,
            end_channel=along.stop,
            channel_step=along.step,
        )
        for across in _cut(heads, together)
        for along in _cut(channels, room)
    ]


def column_spans(dtype: torch.dtype, width: int) -> list[Span]:
    """For a row that has no heads."""
    return spans(dtype, 1, width, SIXFOLD_BYTES)


class Flat(NamedTuple):
    """Tiles for ``FLAT`` numbers at a time, and for the rest one by one."""

    many: Tile
    one: Tile


@cache
def flat_tiles(dtype: torch.dtype) -> Flat:
    return Flat(many=Tile(dtype, FLAT), one=Tile(dtype, 1))
