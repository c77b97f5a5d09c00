"""``x + relu(rms_norm([message, x] @ weight) * gain + shift)``, a block of rows at a time.

On narrow rows torch's six operations are bound by memory. Here a block stays in the cache.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.kernels.cpu.elementwise import sum_blocks
from pyg_magna.kernels.cpu.product import Block, Left, six_rows
from pyg_magna.kernels.cpu.runtime.launch import Kernel, Pointer, Vector
from pyg_magna.kernels.cpu.runtime.memory import scratch
from pyg_magna.kernels.cpu.simd.access import STACK_ROWS, load, prefetch, stack_rows, store
from pyg_magna.kernels.cpu.simd.functions import square_root
from pyg_magna.kernels.cpu.simd.lanes import broadcast, fill, head_sums, inline, where
from pyg_magna.kernels.cpu.simd.tiles import Span, Tile, column_spans, tile_channels

_PART = 32 * STACK_ROWS  # Rows per partial sum of the parameters' gradients.


class Inputs(NamedTuple):
    message: Tensor  # [rows, C]
    x: Tensor  # [rows, C]
    weight: Tensor  # [2, C, C], for the message and for x
    norm: Tensor  # [2, C], the gain and the shift


def takes(channels: int) -> bool:
    """Whether a row fits in registers, and one tile shape covers it."""
    return channels <= 64 and len(column_spans(torch.float32, channels)) == 1


@inline
def _product(
    span: Span, a: Left, b: Block, out: Block, rows: range, terms: range, add: bool
) -> None:
    """``out``'s first row takes the first of ``rows``."""
    for c in tile_channels(span):
        right = Block(b.data, b.at + c, b.step)
        for row in range(rows.start, rows.stop, 6):
            sums = Block(out.data, out.at + (row - rows.start) * out.step + c, out.step)
            six_rows(span.tile, a, right, sums, row, rows.stop - 1, terms, add, None)


@inline
def _inverse_rms(z: Vector, channels: int, eps: float) -> Vector:
    return broadcast(z, 1 / square_root(head_sums(z * z) * (1 / channels) + eps))


@Kernel
def _update(
    start: int,
    stop: int,
    span: Span,
    whole: Tile,
    given: Inputs,
    size: int,
    eps: float,
    z: Pointer,
    out: Pointer,
) -> None:
    width = span.channels
    gain, shift = load(whole, given.norm, 0), load(whole, given.norm, width)
    for block in range(start, stop):
        rows = range(block * STACK_ROWS, min((block + 1) * STACK_ROWS, size))
        for side in range(2):
            a = Left(given.x if side else given.message, width, 1)
            b = Block(given.weight, side * width * width, width)
            _product(span, a, b, Block(z, rows.start * width, width), rows, range(width), side > 0)
        for row in rows:
            at, ahead = row * width, (row + STACK_ROWS) * width
            prefetch(whole, given.message, ahead)
            prefetch(whole, given.x, ahead)
            mixed = load(whole, z, at)
            normed = mixed * _inverse_rms(mixed, width, eps) * gain + shift
            store(out, at, load(whole, given.x, at) + where(normed < 0, 0, normed))


def update(given: Inputs, eps: float) -> tuple[Tensor, Tensor]:
    """The result, and the product before the norm."""
    x = given.x
    (size, width), (out, z) = x.shape, (scratch(x.shape, x.dtype, x) for _ in range(2))
    _update(
        items=-(-size // STACK_ROWS),
        work=size * width * 4,
        span=column_spans(x.dtype, width)[0],
        whole=Tile(x.dtype, 1, width),
        given=given,
        size=size,
        eps=eps,
        z=z,
        out=out,
    )
    return out, z


@Kernel
def _update_backward(
    start: int,
    stop: int,
    span: Span,
    whole: Tile,
    given: Inputs,
    size: int,
    eps: float,
    z: Pointer,
    grad: Pointer,
    out: Inputs,
) -> None:
    """Both weights, in ``given`` and in ``out``, are transposed."""
    width, grad_z = span.channels, stack_rows(whole)
    gain, shift = load(whole, given.norm, 0), load(whole, given.norm, width)
    for part in range(start, stop):
        grad_gain = grad_shift = fill(whole, 0)
        for first in range(part * _PART, min((part + 1) * _PART, size), STACK_ROWS):
            block = range(min(STACK_ROWS, size - first))
            for row in block:
                at = (first + row) * width
                prefetch(whole, given.message, at)
                prefetch(whole, given.x, at)
                mixed, incoming = load(whole, z, at), load(whole, grad, at)
                store(out.x, at, incoming)
                scale = _inverse_rms(mixed, width, eps)
                unit = mixed * scale
                incoming = where(unit * gain + shift > 0, incoming, 0)
                grad_gain, grad_shift = grad_gain + incoming * unit, grad_shift + incoming
                incoming *= gain
                along = broadcast(whole, head_sums(incoming * unit) * (1 / width))
                store(grad_z, row * width, (incoming - unit * along) * scale)
            for side in range(2):
                weight = Block(given.weight, side * width * width, width)
                grad_input = Block(out.x if side else out.message, first * width, width)
                _product(
                    span, Left(grad_z, width, 1), weight, grad_input, block, range(width), side > 0
                )
                rows = Block(given.x if side else given.message, first * width, width)
                sums = Block(out.weight, (2 * part + side) * width * width, width)
                _product(
                    span,
                    Left(grad_z, 1, width),
                    rows,
                    sums,
                    range(width),
                    block,
                    first > part * _PART,
                )
        store(out.norm, 2 * part * width, grad_gain)
        store(out.norm, (2 * part + 1) * width, grad_shift)


def update_backward(given: Inputs, eps: float, *, z: Tensor, grad: Tensor) -> Inputs:
    (size, width), parts = z.shape, -(-z.size(0) // _PART)
    shapes = z.shape, z.shape, (parts, 1, 2, width, width), (parts, 1, 2, width)
    out = Inputs(*[scratch(shape, z.dtype, z) for shape in shapes])
    _update_backward(
        items=parts,
        work=size * width * 8,
        span=column_spans(z.dtype, width)[0],
        whole=Tile(z.dtype, 1, width),
        given=given._replace(weight=given.weight.mT.contiguous()),
        size=size,
        eps=eps,
        z=z,
        grad=grad,
        out=out,
    )
    return out._replace(weight=sum_blocks(out.weight).mT, norm=sum_blocks(out.norm))
