"""Edge attention: LeakyReLU, masks, top-k and the softmax over each target's edges."""

import math

import torch
from torch import Tensor

from pyg_magna.graph import Index
from pyg_magna.kernels.cpu.runtime.launch import Constant, Kernel, Pointer, Tile, Vector
from pyg_magna.kernels.cpu.runtime.memory import empty
from pyg_magna.kernels.cpu.simd.access import load, prefetch, reach_within, store
from pyg_magna.kernels.cpu.simd.functions import exp_nonpositive, magnitude, with_sign
from pyg_magna.kernels.cpu.simd.lanes import convert, fill, inline, keep_rolled, where
from pyg_magna.kernels.cpu.simd.tiles import FLAT, flat_tiles

_AHEAD = 64  # Edges between a prefetch and its use.
_ROWS = 128  # Go through the softmax's passes together, while they are in cache.
_WORK = 8  # An edge and head here costs about as much as this many numbers in a hop.


@inline
def leaky(raw: Vector, slope: float) -> Vector:
    return where(raw > 0, raw, raw * slope)


@inline
def _score(raw: Vector, slope: float, mask: Pointer, edge: Pointer, e: int) -> Vector:
    if mask is None:
        return leaky(raw, slope)
    return leaky(raw, slope) + mask[edge[e]]


@inline
def _kth_largest(
    tile: Vector, heads: int, raw: Pointer, edge: Pointer, mask: Pointer,
    begin: int, end: int, slope: float, k: int,
) -> Vector:  # fmt: skip
    """Step down through the distinct scores until ``k`` lie at or above."""
    level = fill(tile, math.inf)
    for rank in range(k):
        above, below = fill(tile, 0), fill(tile, -math.inf)
        for e in range(begin, end):
            keep_rolled()
            if mask is None or mask[edge[e]] != -math.inf:
                score = _score(load(tile, raw, e * heads), slope, mask, edge, e)
                above = where(score >= level, above + 1, above)
                lower = where(score < level, score, -math.inf)
                below = where(lower > below, lower, below)
        level = where(above > rank, level, below)
    return level


@inline
def _exponentiate(tile: Vector, depths: Pointer, at: int) -> None:
    depth = load(tile, depths, at)
    store(depths, at, with_sign(exp_nonpositive(magnitude(depth) * -1), depth))


@Kernel
def _softmax(
    start: int, stop: int, many: Vector, one: Vector, tile: Vector, wide: Vector, heads: Constant,
    last: int, ptr: Pointer, source: Pointer, slot: Pointer, edge: Pointer, source_score: Pointer,
    target_score: Pointer, pair_score: Pointer, edge_score: Pointer, mask: Pointer, slope: float,
    top_k: int, by_target: Pointer, by_source: Pointer, keep: bool,
) -> None:  # fmt: skip
    for first in range(start, stop, _ROWS):
        after = min(first + _ROWS, stop)
        # Each score's depth below its row's peak, signed as the score is.
        for row in range(first, after):
            begin, end = ptr[row], ptr[row + 1]
            ahead = reach_within(_AHEAD, end, last)
            own = fill(tile, 0)
            if target_score is not None:
                own = load(tile, target_score, row * heads)
            peak = fill(tile, -math.inf)
            for e in range(begin, end):
                keep_rolled()
                raw = own
                if source_score is not None:
                    prefetch(tile, source_score, source[e + ahead] * heads)
                    raw += load(tile, source_score, source[e] * heads)
                if pair_score is not None:
                    raw += load(tile, pair_score, e * heads)
                if edge_score is not None:
                    prefetch(tile, edge_score, edge[e + ahead] * heads)
                    raw += load(tile, edge_score, edge[e] * heads)
                store(by_target, e * heads, raw)
                if mask is None or mask[edge[e]] != -math.inf:
                    score = _score(raw, slope, mask, edge, e)
                    peak = where(score > peak, score, peak)

            floor = fill(tile, -math.inf)
            if 0 < top_k < end - begin:
                floor = _kth_largest(tile, heads, by_target, edge, mask, begin, end, slope, top_k)
            for e in range(begin, end):
                keep_rolled()
                depth = fill(tile, math.inf)
                if mask is None or mask[edge[e]] != -math.inf:
                    raw = load(tile, by_target, e * heads)
                    score = _score(raw, slope, mask, edge, e)
                    depth = where(score < floor, depth, peak - score)
                    depth = with_sign(depth, where(raw > 0, fill(tile, 1), -1))
                store(by_target, e * heads, depth)

        # Across rows, so that every lane is in use however few the heads.
        opening, closing = ptr[first] * heads, ptr[after] * heads
        rest = closing - (closing - opening) % FLAT
        for at in range(opening, rest, FLAT):
            _exponentiate(many, by_target, at)
        for at in range(rest, closing):
            _exponentiate(one, by_target, at)

        for row in range(first, after):
            begin, end = ptr[row], ptr[row + 1]
            total, ahead = fill(wide, 0), reach_within(_AHEAD, end, last)
            for e in range(begin, end):
                keep_rolled()
                total += convert(wide, magnitude(load(tile, by_target, e * heads)))
            scale = convert(tile, total)
            scale = where(scale == 0, 0, 1 / scale)
            for e in range(begin, end):
                keep_rolled()
                weight = load(tile, by_target, e * heads) * scale
                store(by_target, e * heads, magnitude(weight))
                if keep:
                    prefetch(tile, by_source, slot[e + ahead] * heads)
                    store(by_source, slot[e] * heads, weight)


def _layout(weights: Tensor) -> tuple[Tile, Tile, int, int]:
    # Sums run in fp64, which costs little here and keeps a hub's row exact.
    slots, heads = weights.shape
    return Tile(weights.dtype, heads), Tile(torch.float64, heads), heads, slots - 1


def softmax(
    index: Index, source_score: Tensor | None, target_score: Tensor | None,
    pair_score: Tensor | None, edge_score: Tensor | None, mask: Tensor | None, slope: float,
    top_k: int | None, by_target: Tensor, by_source: Tensor | None,
) -> None:  # fmt: skip
    rows, keep, dtype = index.incoming, by_source is not None, by_target.dtype
    _softmax(
        rows.size, _WORK * by_target.numel(), *flat_tiles(dtype), *_layout(by_target),
        rows.ptr, rows.neighbour, index.slot, index.edge,
        source_score, target_score, pair_score, edge_score, mask,
        slope, top_k or 0, by_target, by_source if keep else by_target, keep,
    )  # fmt: skip


@inline
def _through_leaky(signed: Vector, slope: float) -> Vector:
    """A weight times the slope of the LeakyReLU at its score."""
    return where(signed > 0, signed, signed * -slope)


@Kernel
def _target_sums(
    start: int, stop: int, tile: Vector, wide: Vector, heads: Constant, last: int, ptr: Pointer,
    slot: Pointer, by_source: Pointer, grad: Pointer, slope: float, mean: Pointer,
    grad_target: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        average, pulled, mass = fill(wide, 0), fill(wide, 0), fill(wide, 0)
        ahead = reach_within(_AHEAD, ptr[row + 1], last)
        for e in range(ptr[row], ptr[row + 1]):
            keep_rolled()
            coming = slot[e + ahead] * heads
            prefetch(tile, by_source, coming)
            prefetch(tile, grad, coming)
            signed = load(wide, by_source, slot[e] * heads)
            incoming = load(wide, grad, slot[e] * heads)
            sloped = _through_leaky(signed, slope)
            average += magnitude(signed) * incoming
            pulled += sloped * incoming
            mass += sloped
        store(mean, row * heads, average)
        store(grad_target, row * heads, pulled - average * mass)


@Kernel
def _source_sums(
    start: int, stop: int, tile: Vector, wide: Vector, heads: Constant, last: int, ptr: Pointer,
    target: Pointer, by_source: Pointer, grad: Pointer, slope: float, mean: Pointer,
    grad_source: Pointer, keep: bool, grad_log_weight: Pointer,
) -> None:  # fmt: skip
    for row in range(start, stop):
        total, ahead = fill(wide, 0), reach_within(_AHEAD, ptr[row + 1], last)
        for e in range(ptr[row], ptr[row + 1]):
            keep_rolled()
            prefetch(tile, mean, target[e + ahead] * heads)
            centred = load(tile, grad, e * heads) - load(tile, mean, target[e] * heads)
            outgoing = _through_leaky(load(tile, by_source, e * heads), slope) * centred
            total += convert(wide, outgoing)
            if grad_log_weight is not None:
                store(
                    grad_log_weight,
                    e * heads,
                    magnitude(load(tile, by_source, e * heads)) * centred,
                )
            if keep:
                store(grad, e * heads, outgoing)
        store(grad_source, row * heads, total)


def softmax_backward(
    index: Index, by_source: Tensor, grad: Tensor, slope: float,
    grad_source: Tensor, grad_target: Tensor, keep: bool, grad_log_weight: Tensor | None,
) -> None:  # fmt: skip
    mean = empty(grad_target.shape, grad_target.dtype, grad_target)
    shared, incoming, outgoing = (_WORK * grad.numel(), *_layout(grad)), *index[:2]
    edges = by_source, grad, slope, mean
    _target_sums(incoming.size, *shared, incoming.ptr, index.slot, *edges, grad_target)
    _source_sums(
        outgoing.size,
        *shared,
        outgoing.ptr,
        outgoing.neighbour,
        *edges,
        grad_source,
        keep,
        grad_log_weight,
    )
