"""Kernels that need no graph: dropout and row moves."""

from collections.abc import Sequence
from types import FunctionType

import torch
import triton
import triton.language as tl
from torch import Tensor

from pyg_magna.kernels import masks
from pyg_magna.kernels.cuda.launch import Kernel, Launch, blocks, power_of_two
from pyg_magna.kernels.precision import compute_dtype

# Triton's interpreter wants `tl` among a function's globals.
_random_bits = triton.jit(FunctionType(masks.random_bits.__code__, globals()))
_BLOCK = 1024


@triton.jit
def kept(position: tl.tensor, seeds: tl.tensor, seed_row: tl.tensor, threshold: tl.tensor):  # type: ignore[no-untyped-def]
    """Whether dropout keeps the elements at ``position``."""
    first, second = tl.load(seeds + 2 * seed_row), tl.load(seeds + 2 * seed_row + 1)
    return _random_bits(position.to(tl.int32), first, second) >= threshold


@Kernel
def _drop(
    x: tl.tensor,
    out: tl.tensor,
    size: tl.int64,
    scale: tl.float64,
    seeds: tl.tensor,
    seed_row: tl.int32,
    threshold: tl.int32,
    BLOCK: tl.constexpr,
) -> None:
    FLOAT: tl.constexpr = tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32
    at = tl.program_id(0).to(tl.int64) * BLOCK + tl.arange(0, BLOCK)
    factor = kept(at, seeds, seed_row, threshold).to(FLOAT) * tl.full([], scale, FLOAT)
    tl.store(out + at, tl.load(x + at, at < size).to(FLOAT) * factor, at < size)


def drop(*, x: Tensor, out: Tensor, mask: masks.Mask) -> None:
    _drop(
        [Launch(grid=(blocks(x.numel(), _BLOCK), 1, 1), warps=4, arguments={"BLOCK": _BLOCK})],
        x=x,
        out=out,
        size=x.numel(),
        scale=mask.scale,
        seeds=mask.seeds,
        seed_row=mask.row,
        threshold=mask.threshold,
    )


@Kernel
def _move_rows(
    x: tl.tensor,
    x_row: tl.tensor,
    out: tl.tensor,
    out_row: tl.tensor,
    rows: tl.int32,
    HEADS: tl.constexpr,
    ROWS: tl.constexpr,
    GROUP: tl.constexpr,
) -> None:
    FLOAT: tl.constexpr = tl.float64 if out.dtype.element_ty == tl.float64 else tl.float32
    item = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)[:, None]
    head = tl.program_id(1) * GROUP + tl.arange(0, GROUP)[None, :]
    origin = tl.load(x_row + item, item < rows, 0).to(tl.int64) * HEADS + head
    destination = item * HEADS + head
    if out_row is not None:
        destination = tl.load(out_row + item, item < rows, 0).to(tl.int64) * HEADS + head
    inside = (item < rows) & (head < HEADS)
    tl.store(out + destination, tl.load(x + origin, inside).to(FLOAT), inside)


def move_rows(*, x: Tensor, x_row: Tensor, out: Tensor, out_row: Tensor | None = None) -> None:
    rows, heads = out.shape
    group = min(power_of_two(heads), 32)
    grid = blocks(rows, _BLOCK // group), blocks(heads, group), 1
    launch = Launch(
        grid, warps=4, arguments={"HEADS": heads, "ROWS": _BLOCK // group, "GROUP": group}
    )
    _move_rows([launch], x=x, x_row=x_row, out=out, out_row=out_row, rows=rows)


def column_dots(a: Tensor, b: Tensor) -> Tensor:
    return (a.to(compute_dtype(a.dtype)) * b).sum(0)


def empty(shape: Sequence[int], dtype: torch.dtype, like: Tensor) -> Tensor:
    return like.new_empty(shape, dtype=dtype)


scratch = empty  # torch's CUDA allocator reuses freed blocks by itself.
