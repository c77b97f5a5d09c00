"""Products of a tall matrix with a small one.

BLAS libraries copy both factors into panels first, which for such shapes takes as long as the
arithmetic. This kernel reads them in place.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.kernels.cpu.elementwise import sum_blocks
from pyg_magna.kernels.cpu.runtime.launch import Kernel, Pointer, Vector
from pyg_magna.kernels.cpu.runtime.memory import empty, scratch
from pyg_magna.kernels.cpu.simd import target
from pyg_magna.kernels.cpu.simd.access import load, prefetch, store
from pyg_magna.kernels.cpu.simd.lanes import fill, inline
from pyg_magna.kernels.cpu.simd.tiles import Tile, column_spans
from pyg_magna.kernels.protocol import Constant

_ROWS = 48  # Of the result, per item. They are computed six at a time.
_DEPTH = 128  # Terms that are added up in registers.
_PARTS = 16  # A long sum is cut into at most this many, whatever the thread count.
_ONE = Tile(torch.float32, 1)


class Left(NamedTuple):
    """The left factor, whose entry ``(row, term)`` is at ``row * row_step + term * term_step``."""

    data: Pointer
    row_step: int
    term_step: int


class Block(NamedTuple):
    """Rows that are ``step`` apart, from the position ``at`` on."""

    data: Pointer
    at: int
    step: int


@inline
def _put(out: Block, row: int, accumulate: bool, wanted: bool, sums: Vector) -> None:
    if wanted:
        at = out.at + row * out.step
        store(out.data, at, sums + load(sums, out.data, at) if accumulate else sums)


@inline
def six_rows(
    tile: Vector,
    a: Left,
    b: Block,
    out: Block,
    row: int,
    last: int,
    terms: range,
    accumulate: bool,
    one: Vector,
) -> None:
    """Write or add a tile of ``a @ b`` over ``terms``, for six rows or those up to ``last``.

    Given the tile ``one``, it also fetches the next block of each factor, a line per term.
    """
    step, depth = a.row_step, terms.stop - terms.start
    r0, r1, r2 = row * step, min(row + 1, last) * step, min(row + 2, last) * step
    r3, r4, r5 = min(row + 3, last) * step, min(row + 4, last) * step, min(row + 5, last) * step
    next_a, pace = r0 + _ROWS * step, 6  # Further down a tall factor.
    if a.term_step != 1:  # Further along a transposed one.
        next_a, pace = r0 + depth * a.term_step, a.term_step
    next_b = depth * b.step + b.at + row // 6 % 4 * 16
    s0 = s1 = s2 = s3 = s4 = s5 = fill(tile, 0)
    for k in range(terms.start, terms.stop):
        if one is not None:
            prefetch(one, a.data, next_a + k * pace)
            prefetch(one, b.data, next_b + k * b.step)
        across, term = load(tile, b.data, k * b.step + b.at), k * a.term_step
        s0 += across * a.data[r0 + term]
        s1 += across * a.data[r1 + term]
        s2 += across * a.data[r2 + term]
        s3 += across * a.data[r3 + term]
        s4 += across * a.data[r4 + term]
        s5 += across * a.data[r5 + term]
    _put(out, 0, accumulate, True, s0)
    _put(out, 1, accumulate, row + 1 <= last, s1)
    _put(out, 2, accumulate, row + 2 <= last, s2)
    _put(out, 3, accumulate, row + 3 <= last, s3)
    _put(out, 4, accumulate, row + 4 <= last, s4)
    _put(out, 5, accumulate, row + 5 <= last, s5)


class Sizes(NamedTuple):
    """Of the product, and of the pieces that it is computed in."""

    rows: int
    terms: int
    width: int
    part_terms: int
    depth: int


@Kernel
def _product(
    start: int,
    stop: int,
    tile: Tile,
    one: Tile,
    first_column: int,
    end_column: int,
    column_step: Constant,
    sizes: Sizes,
    a: Left,
    b: Pointer,
    out: Pointer,
    accumulate: bool,
) -> None:
    rows, width, blocks = sizes.rows, sizes.width, -(-sizes.rows // _ROWS)
    for item in range(start, stop):
        part, first = item // blocks, item % blocks * _ROWS
        opening, closing = part * sizes.part_terms, min((part + 1) * sizes.part_terms, sizes.terms)
        last = min(first + _ROWS, rows) - 1
        for begin in range(opening, closing, sizes.depth):
            terms = range(begin, min(begin + sizes.depth, closing))
            started = accumulate or begin > opening
            for c in range(first_column, end_column, column_step):
                for row in range(first, last + 1, 6):
                    sums = Block(out, (part * rows + row) * width + c, width)
                    for line in range(6 if accumulate else 0):
                        prefetch(tile, out, sums.at + line * width)
                    six_rows(tile, a, Block(b, c, width), sums, row, last, terms, started, one)


def beats_blas(widest: int) -> bool:
    """For a small factor whose longer side is ``widest``. MKL leaves AVX-512 unused on AMD."""
    if target.CAPABILITY == "AVX512":
        return widest <= 256 or target.NAME.startswith("znver")
    return target.CAPABILITY == "AVX2" and widest <= 128


def product(a: Tensor, b: Tensor, total: Tensor | None = None, internal: bool = False) -> Tensor:
    """``a @ b`` in fp32, for factors that are not empty.

    An earlier result ``total`` is added to in place. An ``internal`` result never reaches the user.
    """
    (rows, terms), width, b = a.shape, b.size(1), b.contiguous()
    if b.size(0) != terms:
        raise ValueError(f"Cannot multiply the shapes {list(a.shape)} and {list(b.shape)}")
    part_terms = max(-(-terms // _PARTS), 4 * max(rows, width), _DEPTH) if total is None else terms
    parts, left, out = -(-terms // part_terms), Left(a, *a.stride()), total
    depth = _DEPTH if left.term_step == 1 else _DEPTH // 2  # A transposed factor fills the cache.
    if parts > 1:
        out = scratch((parts, 1, rows, width), a.dtype, a)
    elif out is None:
        out = (scratch if internal else empty)((rows, width), a.dtype, a)
    for span in column_spans(a.dtype, width):
        _product(
            items=parts * -(-rows // _ROWS),
            work=rows * terms * width // 8,
            tile=span.tile,
            one=_ONE,
            first_column=span.first_channel,
            end_column=span.end_channel,
            column_step=span.channel_step,
            sizes=Sizes(rows, terms, width, part_terms, depth),
            a=left,
            b=b,
            out=out,
            accumulate=total is not None,
        )
    assert out is not None
    return out if parts == 1 else sum_blocks(out)
