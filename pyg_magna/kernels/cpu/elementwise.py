"""Kernels that need no graph: dropout, row moves and reproducible sums."""

import torch
from torch import Tensor

from pyg_magna.kernels.cpu.runtime.launch import Kernel, Pointer, Vector
from pyg_magna.kernels.cpu.runtime.memory import empty, scratch
from pyg_magna.kernels.cpu.simd.access import item, load, prefetch, store
from pyg_magna.kernels.cpu.simd.lanes import fill, inline, lane_numbers, where
from pyg_magna.kernels.cpu.simd.tiles import (
    FLAT,
    Flat,
    Span,
    Tile,
    column_spans,
    flat_tiles,
    tile_channels,
)
from pyg_magna.kernels.masks import Mask, random_bits
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import Constant

_random_bits = inline(random_bits)
_AHEAD = 32
BLOCK = 128  # Rows per partial sum over all rows.


@inline
def dropped(value: Vector, position: int, mask: Mask) -> Vector:
    """``value`` with the dropped lanes at zero, unscaled. ``position`` numbers its first lane."""
    if mask.seeds is None:
        return value
    first, second = item(mask.seeds, 2 * mask.row), item(mask.seeds, 2 * mask.row + 1)
    bits = _random_bits(lane_numbers(value) + position, first, second)
    return value * where(bits >= mask.threshold, fill(value, 1), 0)  # A product keeps NaN visible.


@Kernel
def _drop(
    start: int, stop: int, flat: Flat, size: int, x: Pointer, out: Pointer, mask: Mask
) -> None:
    for at in range(start * FLAT, stop * FLAT, FLAT):
        if at + FLAT <= size:
            store(out, at, dropped(load(flat.many, x, at), at, mask) * mask.scale)
        else:
            for last in range(at, size):
                store(out, last, dropped(load(flat.one, x, last), last, mask) * mask.scale)


def drop(*, x: Tensor, out: Tensor, mask: Mask) -> None:
    flat, size = flat_tiles(compute_dtype(x.dtype)), x.numel()
    _drop(items=-(-size // FLAT), work=size, flat=flat, size=size, x=x, out=out, mask=mask)


@Kernel
def _move_rows(
    start: int,
    stop: int,
    tile: Tile,
    width: Constant,
    x: Pointer,
    x_row: Pointer,
    out: Pointer,
    out_row: Pointer,
) -> None:
    for k in range(start, stop):
        prefetch(tile, x, x_row[min(k + _AHEAD, stop - 1)] * width)
        row = k
        if out_row is not None:
            row = out_row[k]
            prefetch(tile, out, out_row[min(k + _AHEAD, stop - 1)] * width)
        store(out, row * width, load(tile, x, x_row[k] * width))


def move_rows(*, x: Tensor, x_row: Tensor, out: Tensor, out_row: Tensor | None = None) -> None:
    rows, width = out.shape
    _move_rows(
        items=rows,
        work=8 * out.numel(),
        tile=Tile(compute_dtype(out.dtype), width),
        width=width,
        x=x,
        x_row=x_row,
        out=out,
        out_row=out_row,
    )


@Kernel
def _block_dots(
    start: int, stop: int, span: Span, rows: int, a: Pointer, b: Pointer, out: Pointer
) -> None:
    tile, width = span.tile, span.channels
    for block in range(start, stop):
        for c in tile_channels(span):
            total = fill(tile, 0)
            for row in range(block * BLOCK, min((block + 1) * BLOCK, rows)):
                total += load(tile, a, row * width + c) * load(tile, b, row * width + c)
            store(out, block * width + c, total)


@inline
def _sum_down(tile: Vector, x: Pointer, at: int, blocks: int, step: int) -> Vector:
    total = fill(tile, 0)
    for block in range(blocks):
        total += load(tile, x, block * step + at)
    return total


@Kernel
def _sum_blocks(
    start: int,
    stop: int,
    flat: Flat,
    size: int,
    partial: Pointer,
    first: int,
    blocks: int,
    step: int,
    out: Pointer,
) -> None:
    for at in range(start * FLAT, stop * FLAT, FLAT):
        if at + FLAT <= size:
            store(out, at, _sum_down(flat.many, partial, first + at, blocks, step))
        else:
            for last in range(at, size):
                store(out, last, _sum_down(flat.one, partial, first + last, blocks, step))


def sum_blocks(partial: Tensor, which: int = 0) -> Tensor:
    """``partial[:, which].sum(0)`` in an order that, unlike torch's, ignores the thread count."""
    (blocks, count, *shape), dtype = partial.shape, partial.dtype
    if blocks == 1:
        return torch.select_copy(partial[0], 0, which)
    out = empty(shape, dtype, partial)
    size = out.numel()
    _sum_blocks(
        items=-(-size // FLAT),
        work=blocks * size,
        flat=flat_tiles(dtype),
        size=size,
        partial=partial,
        first=which * size,
        blocks=blocks,
        step=count * size,
        out=out,
    )
    return out


def column_dots(a: Tensor, b: Tensor) -> Tensor:
    rows, width = a.shape
    blocks = -(-rows // BLOCK)
    partial = scratch((blocks, 1, width), compute_dtype(a.dtype), a)
    for span in column_spans(partial.dtype, width):
        _block_dots(items=blocks, work=a.numel(), span=span, rows=rows, a=a, b=b, out=partial)
    return sum_blocks(partial)
