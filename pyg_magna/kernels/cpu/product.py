"""Products of a tall matrix with a small one.

BLAS libraries copy both factors into panels first, which for such shapes takes as long as the
arithmetic. This kernel reads them in place.
"""

import torch
from llvmlite.binding import get_host_cpu_name
from torch import Tensor

from pyg_magna.kernels.cpu.elementwise import sum_blocks
from pyg_magna.kernels.cpu.runtime.launch import Constant, Kernel, Pointer, Tile, Vector
from pyg_magna.kernels.cpu.runtime.memory import empty
from pyg_magna.kernels.cpu.simd.access import load, prefetch, store
from pyg_magna.kernels.cpu.simd.lanes import CAPABILITY, fill, inline
from pyg_magna.kernels.cpu.simd.tiles import column_spans

_ROWS = 48  # Of the result, per item. They are computed six at a time.
_DEPTH = 128  # Terms that are added up in registers.
_PARTS = 16  # A long sum is cut into at most this many, whatever the thread count.
_ONE = Tile(torch.float32, 1)


@inline
def _put(out: Pointer, at: int, adds: bool, wanted: bool, sums: Vector) -> None:
    if wanted:
        store(out, at, sums + load(sums, out, at) if adds else sums)


@inline
def six_rows(
    tile: Vector, a: Pointer, row: int, last: int, row_step: int, term_step: int,
    b: Pointer, column: int, b_step: int, begin: int, end: int,
    out: Pointer, at: int, out_step: int, adds: bool, one: Vector,
) -> None:  # fmt: skip
    """Write or add a tile of up to six rows of ``a[:, begin:end] @ b[begin:end]``.

    Given the tile ``one``, it also fetches the next block of each factor, a line per term.
    """
    r0, r1, r2 = row * row_step, min(row + 1, last) * row_step, min(row + 2, last) * row_step
    r3, r4 = min(row + 3, last) * row_step, min(row + 4, last) * row_step
    r5 = min(row + 5, last) * row_step
    next_a, pace = r0 + _ROWS * row_step, 6  # Further down a tall factor.
    if term_step != 1:  # Further along a transposed one.
        next_a, pace = r0 + (end - begin) * term_step, term_step
    next_b = (end - begin) * b_step + column + row // 6 % 4 * 16
    s0 = s1 = s2 = s3 = s4 = s5 = fill(tile, 0)
    for k in range(begin, end):
        if one is not None:
            prefetch(one, a, next_a + k * pace)
            prefetch(one, b, next_b + k * b_step)
        across, term = load(tile, b, k * b_step + column), k * term_step
        s0 += across * a[r0 + term]
        s1 += across * a[r1 + term]
        s2 += across * a[r2 + term]
        s3 += across * a[r3 + term]
        s4 += across * a[r4 + term]
        s5 += across * a[r5 + term]
    _put(out, at, adds, True, s0)
    _put(out, at + out_step, adds, row + 1 <= last, s1)
    _put(out, at + 2 * out_step, adds, row + 2 <= last, s2)
    _put(out, at + 3 * out_step, adds, row + 3 <= last, s3)
    _put(out, at + 4 * out_step, adds, row + 4 <= last, s4)
    _put(out, at + 5 * out_step, adds, row + 5 <= last, s5)


@Kernel
def _product(
    start: int, stop: int, tile: Vector, c0: int, c1: int, dc: Constant, one: Vector, width: int,
    a: Pointer, row_step: int, term_step: int, b: Pointer, out: Pointer, adds: bool,
    rows: int, blocks: int, terms: int, part_terms: int, depth: int,
) -> None:  # fmt: skip
    for item in range(start, stop):
        part, first = item // blocks, item % blocks * _ROWS
        opening, closing = part * part_terms, min((part + 1) * part_terms, terms)
        last = min(first + _ROWS, rows) - 1
        for begin in range(opening, closing, depth):
            end, started = min(begin + depth, closing), adds or begin > opening
            for c in range(c0, c1, dc):
                for row in range(first, last + 1, 6):
                    at = (part * rows + row) * width + c
                    for line in range(6 if adds else 0):
                        prefetch(tile, out, at + line * width)
                    six_rows(
                        tile, a, row, last, row_step, term_step, b, c, width, begin, end,
                        out, at, width, started, one,
                    )  # fmt: skip


def beats_blas(widest: int) -> bool:
    """For a small factor whose longer side is ``widest``. MKL leaves AVX-512 unused on AMD."""
    if CAPABILITY == "AVX512":
        return widest <= 256 or get_host_cpu_name().startswith("znver")
    return CAPABILITY == "AVX2" and widest <= 128


def product(a: Tensor, b: Tensor, total: Tensor | None = None) -> Tensor:
    """``a @ b`` in fp32, for factors that are not empty. An earlier result is added to in place."""
    (rows, terms), width, b = a.shape, b.size(1), b.contiguous()
    if b.size(0) != terms:
        raise ValueError(f"Cannot multiply the shapes {list(a.shape)} and {list(b.shape)}")
    part_terms = max(-(-terms // _PARTS), 4 * max(rows, width), _DEPTH) if total is None else terms
    parts, blocks, steps, out = -(-terms // part_terms), -(-rows // _ROWS), a.stride(), total
    depth = _DEPTH if steps[1] == 1 else _DEPTH // 2  # A transposed factor fills the cache sooner.
    if out is None:
        out = empty((rows, width) if parts == 1 else (parts, 1, rows, width), a.dtype, a)
    for span in column_spans(a.dtype, width):
        _product(
            parts * blocks, rows * terms * width // 8, *span, _ONE, width, a, *steps, b, out,
            total is not None, rows, blocks, terms, part_terms, depth,
        )  # fmt: skip
    return out if parts == 1 else sum_blocks(out, 0)
