"""Kernels that need no graph: dropout, row moves and reproducible sums."""

import torch
from torch import Tensor

from pyg_magna.kernels.cpu.runtime.launch import Constant, Kernel, Pointer, Tile, Vector
from pyg_magna.kernels.cpu.runtime.memory import empty
from pyg_magna.kernels.cpu.simd.access import load, prefetch, store
from pyg_magna.kernels.cpu.simd.lanes import fill, inline, lane_numbers, where
from pyg_magna.kernels.cpu.simd.tiles import FLAT, column_spans, flat_tiles
from pyg_magna.kernels.masks import Mask, random_bits
from pyg_magna.kernels.precision import compute_dtype

_random_bits = inline(random_bits)
_AHEAD = 32
BLOCK = 128  # Rows per partial sum over all rows.


@inline
def dropped(value: Vector, position: int, keys: Pointer, key: int, threshold: int) -> Vector:
    """``value`` with the dropped lanes at zero; ``position`` numbers its first lane."""
    bits = _random_bits(lane_numbers(value) + position, keys[2 * key], keys[2 * key + 1])
    return value * where(bits >= threshold, fill(value, 1), 0)  # A product keeps NaN visible.


@Kernel
def _drop(
    start: int, stop: int, tile: Vector, one: Vector, size: int, x: Pointer, out: Pointer,
    scale: float, keys: Pointer, key: int, threshold: int,
) -> None:  # fmt: skip
    for at in range(start * FLAT, stop * FLAT, FLAT):
        if at + FLAT <= size:
            store(out, at, dropped(load(tile, x, at), at, keys, key, threshold) * scale)
        else:
            for last in range(at, size):
                store(out, last, dropped(load(one, x, last), last, keys, key, threshold) * scale)


def drop(x: Tensor, out: Tensor, mask: Mask) -> None:
    dtype, size = compute_dtype(x.dtype), x.numel()
    _drop(-(-size // FLAT), size, *flat_tiles(dtype), size, x, out, *mask)


@Kernel
def _move_rows(
    start: int, stop: int, tile: Vector, heads: Constant, x: Pointer, x_row: Pointer, out: Pointer,
    out_row: Pointer,
) -> None:  # fmt: skip
    for item in range(start, stop):
        prefetch(tile, x, x_row[min(item + _AHEAD, stop - 1)] * heads)
        row = item
        if out_row is not None:
            row = out_row[item]
            prefetch(tile, out, out_row[min(item + _AHEAD, stop - 1)] * heads)
        store(out, row * heads, load(tile, x, x_row[item] * heads))


def move_rows(x: Tensor, x_row: Tensor, out: Tensor, out_row: Tensor | None) -> None:
    rows, heads = out.shape
    tile = Tile(compute_dtype(out.dtype), heads)
    _move_rows(rows, 8 * out.numel(), tile, heads, x, x_row, out, out_row)


@Kernel
def _block_dots(
    start: int, stop: int, tile: Vector, c0: Constant, c1: Constant, dc: Constant, rows: int,
    width: Constant, a: Pointer, b: Pointer, out: Pointer,
) -> None:  # fmt: skip
    for block in range(start, stop):
        for c in range(c0, c1, dc):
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
    start: int, stop: int, tile: Vector, one: Vector, size: int, partial: Pointer, first: int,
    blocks: int, step: int, out: Pointer,
) -> None:  # fmt: skip
    for at in range(start * FLAT, stop * FLAT, FLAT):
        if at + FLAT <= size:
            store(out, at, _sum_down(tile, partial, first + at, blocks, step))
        else:
            for last in range(at, size):
                store(out, last, _sum_down(one, partial, first + last, blocks, step))


def sum_blocks(partial: Tensor, which: int) -> Tensor:
    """``partial[:, which].sum(0)`` in an order that, unlike torch's, ignores the thread count."""
    (blocks, count, *shape), dtype = partial.shape, partial.dtype
    if blocks == 1:
        return torch.select_copy(partial[0], 0, which)
    out = empty(shape, dtype, partial)
    size = out.numel()
    _sum_blocks(
        -(-size // FLAT), blocks * size, *flat_tiles(dtype), size, partial, which * size, blocks,
        count * size, out,
    )  # fmt: skip
    return out


def column_dots(a: Tensor, b: Tensor) -> Tensor:
    rows, width = a.shape
    partial = a.new_empty(-(-rows // BLOCK), 1, width, dtype=compute_dtype(a.dtype))
    for span in column_spans(partial.dtype, width):
        _block_dots(len(partial), a.numel(), *span, rows, width, a, b, partial)
    return sum_blocks(partial, 0)
