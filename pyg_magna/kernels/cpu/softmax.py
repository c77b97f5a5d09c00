"""Attention weights: LeakyReLU, edge weights, top-k and the softmax over each target's edges."""

import math
from functools import cache
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.graph import Index, Rows
from pyg_magna.kernels.cpu.runtime.launch import Kernel, Pointer, Vector
from pyg_magna.kernels.cpu.runtime.memory import scratch
from pyg_magna.kernels.cpu.simd.access import item, load, prefetch, reach_within, store
from pyg_magna.kernels.cpu.simd.functions import exp_nonpositive, leaky_relu, magnitude, with_sign
from pyg_magna.kernels.cpu.simd.lanes import convert, fill, inline, keep_rolled, where
from pyg_magna.kernels.cpu.simd.tiles import FLAT, Flat, Tile, flat_tiles
from pyg_magna.kernels.protocol import Constant, ScoreGradients, Scores

_AHEAD = 64  # Edges between a prefetch and its use.
_ROWS = 128  # Go through the softmax's passes together, while they are in cache.
_WORK = 8  # An edge and head here costs about as much as this many numbers in a hop.


class Heads(NamedTuple):
    """One number per head."""

    size: Constant
    tile: Tile
    wide: Tile  # Sums run in fp64, which costs little here and keeps a hub's row exact.


@cache
def _heads(dtype: torch.dtype, size: int) -> Heads:
    return Heads(size, tile=Tile(dtype, size), wide=Tile(torch.float64, size))


@inline
def _reach(rows: Rows, row: int, last: int) -> int:
    return reach_within(_AHEAD, rows.ptr[row + 1], last)


@inline
def _is_visible(scores: Scores, edge: Pointer, e: int) -> bool:
    return scores.log_weight is None or item(scores.log_weight, edge[e]) != -math.inf


@inline
def _score(raw: Vector, scores: Scores, edge: Pointer, e: int) -> Vector:
    score = leaky_relu(raw, scores.negative_slope)
    return score if scores.log_weight is None else score + item(scores.log_weight, edge[e])


@inline
def _sum_terms(
    heads: Heads, rows: Rows, row: int, ahead: int, edge: Pointer, scores: Scores, out: Pointer
) -> Vector:
    """Write the input of each slot's LeakyReLU, and return the row's highest score."""
    tile, size = heads.tile, heads.size
    own, peak = load(tile, scores.target, row * size), fill(tile, -math.inf)
    for e in range(rows.ptr[row], rows.ptr[row + 1]):
        keep_rolled()
        raw = own
        if scores.source is not None:
            prefetch(tile, scores.source, rows.neighbour[e + ahead] * size)
            raw += load(tile, scores.source, rows.neighbour[e] * size)
        if scores.pair is not None:
            raw += load(tile, scores.pair, e * size)
        if scores.edge is not None:
            prefetch(tile, scores.edge, edge[e + ahead] * size)
            raw += load(tile, scores.edge, edge[e] * size)
        store(out, e * size, raw)
        if _is_visible(scores, edge, e):
            score = _score(raw, scores, edge, e)
            peak = where(score > peak, score, peak)
    return peak


@inline
def _kth_largest(
    heads: Heads, begin: int, end: int, edge: Pointer, scores: Scores, raw: Pointer, k: int
) -> Vector:
    """Step down through the distinct scores until ``k`` lie at or above."""
    level = fill(heads.tile, math.inf)
    for rank in range(k):
        above, below = fill(heads.tile, 0), fill(heads.tile, -math.inf)
        for e in range(begin, end):
            keep_rolled()
            if _is_visible(scores, edge, e):
                score = _score(load(heads.tile, raw, e * heads.size), scores, edge, e)
                above = where(score >= level, above + 1, above)
                lower = where(score < level, score, -math.inf)
                below = where(lower > below, lower, below)
        level = where(above > rank, level, below)
    return level


@inline
def _store_depths(
    heads: Heads,
    begin: int,
    end: int,
    edge: Pointer,
    scores: Scores,
    peak: Vector,
    floor: Vector,
    out: Pointer,
) -> None:
    """Replace each input with its score's depth below the peak, and keep the input's sign."""
    for e in range(begin, end):
        keep_rolled()
        depth = fill(heads.tile, math.inf)
        if _is_visible(scores, edge, e):
            raw = load(heads.tile, out, e * heads.size)
            score = _score(raw, scores, edge, e)
            depth = where(score < floor, depth, peak - score)
            depth = with_sign(depth, where(raw > 0, fill(heads.tile, 1), -1))
        store(out, e * heads.size, depth)


@inline
def _exponentiate(tile: Vector, depths: Pointer, begin: int, end: int, step: int) -> None:
    for at in range(begin, end, step):
        depth = load(tile, depths, at)
        store(depths, at, with_sign(exp_nonpositive(magnitude(depth) * -1), depth))


@inline
def _normalise(
    heads: Heads,
    begin: int,
    end: int,
    ahead: int,
    slot: Pointer,
    by_target: Pointer,
    by_source: Pointer,
    both: bool,
) -> None:
    tile, size, total = heads.tile, heads.size, fill(heads.wide, 0)
    for e in range(begin, end):
        keep_rolled()
        total += convert(heads.wide, magnitude(load(tile, by_target, e * size)))
    scale = convert(tile, total)
    scale = where(scale == 0, 0, 1 / scale)
    for e in range(begin, end):
        keep_rolled()
        weight = load(tile, by_target, e * size) * scale
        store(by_target, e * size, magnitude(weight))
        if both:
            prefetch(tile, by_source, slot[e + ahead] * size)
            store(by_source, slot[e] * size, weight)


@Kernel
def _softmax(
    start: int,
    stop: int,
    flat: Flat,
    heads: Heads,
    rows: Rows,
    slot: Pointer,
    edge: Pointer,
    scores: Scores,
    top_k: int,
    by_target: Pointer,
    by_source: Pointer,
    both: bool,
) -> None:
    ptr, last = rows.ptr, rows.ptr[rows.size] - 1
    for first in range(start, stop, _ROWS):
        after = min(first + _ROWS, stop)
        for row in range(first, after):
            begin, end = ptr[row], ptr[row + 1]
            peak = _sum_terms(heads, rows, row, _reach(rows, row, last), edge, scores, by_target)
            floor = fill(heads.tile, -math.inf)
            if 0 < top_k < end - begin:
                floor = _kth_largest(heads, begin, end, edge, scores, by_target, top_k)
            _store_depths(heads, begin, end, edge, scores, peak, floor, by_target)

        # Across rows, so that every lane is in use however few the heads.
        opening, closing = ptr[first] * heads.size, ptr[after] * heads.size
        rest = closing - (closing - opening) % FLAT
        _exponentiate(flat.many, by_target, opening, rest, FLAT)
        _exponentiate(flat.one, by_target, rest, closing, 1)

        for row in range(first, after):
            ahead = _reach(rows, row, last)
            _normalise(heads, ptr[row], ptr[row + 1], ahead, slot, by_target, by_source, both)


def softmax(
    *, index: Index, scores: Scores, top_k: int | None, by_target: Tensor, by_source: Tensor | None
) -> None:
    _softmax(
        items=index.incoming.size,
        work=_WORK * by_target.numel(),
        flat=flat_tiles(by_target.dtype),
        heads=_heads(by_target.dtype, by_target.size(1)),
        rows=index.incoming,
        slot=index.slot,
        edge=index.edge,
        scores=scores,
        top_k=top_k or 0,
        by_target=by_target,
        # A flag and any tensor, since None would compile a second variant for evaluation.
        by_source=by_target if by_source is None else by_source,
        both=by_source is not None,
    )


class Weights(NamedTuple):
    """What both sweeps of the backward pass work on."""

    signed: Tensor  # By source.
    grad: Tensor  # By source.
    negative_slope: float
    mean: Tensor  # [targets, H], of `grad` under the weights. The first sweep writes it.


@inline
def _through_leaky(signed: Vector, negative_slope: float) -> Vector:
    """A weight times the slope of the LeakyReLU at its score."""
    return where(signed > 0, signed, signed * -negative_slope)


@Kernel
def _target_sums(
    start: int,
    stop: int,
    heads: Heads,
    rows: Rows,
    slot: Pointer,
    weights: Weights,
    grad_target: Pointer,
) -> None:
    wide, size, last = heads.wide, heads.size, rows.ptr[rows.size] - 1
    for row in range(start, stop):
        mean, sloped_grad, sloped_mass = fill(wide, 0), fill(wide, 0), fill(wide, 0)
        ahead = _reach(rows, row, last)
        for e in range(rows.ptr[row], rows.ptr[row + 1]):
            keep_rolled()
            prefetch(heads.tile, weights.signed, slot[e + ahead] * size)
            prefetch(heads.tile, weights.grad, slot[e + ahead] * size)
            signed = load(wide, weights.signed, slot[e] * size)
            incoming = load(wide, weights.grad, slot[e] * size)
            sloped = _through_leaky(signed, weights.negative_slope)
            mean += magnitude(signed) * incoming
            sloped_grad += sloped * incoming
            sloped_mass += sloped
        store(weights.mean, row * size, mean)
        store(grad_target, row * size, sloped_grad - mean * sloped_mass)


@Kernel
def _source_sums(
    start: int, stop: int, heads: Heads, rows: Rows, weights: Weights, out: ScoreGradients
) -> None:
    tile, size, last = heads.tile, heads.size, rows.ptr[rows.size] - 1
    for row in range(start, stop):
        total, ahead = fill(heads.wide, 0), _reach(rows, row, last)
        for e in range(rows.ptr[row], rows.ptr[row + 1]):
            keep_rolled()
            prefetch(tile, weights.mean, rows.neighbour[e + ahead] * size)
            mean = load(tile, weights.mean, rows.neighbour[e] * size)
            centred = load(tile, weights.grad, e * size) - mean
            signed = load(tile, weights.signed, e * size)
            outgoing = _through_leaky(signed, weights.negative_slope) * centred
            total += convert(heads.wide, outgoing)
            store(out.log_weight, e * size, magnitude(signed) * centred)
            if out.per_slot:
                store(weights.grad, e * size, outgoing)
        store(out.source, row * size, total)


def softmax_backward(
    *, index: Index, by_source: Tensor, grad: Tensor, negative_slope: float, out: ScoreGradients
) -> None:
    mean = scratch(out.target.shape, grad.dtype, grad)
    weights = Weights(signed=by_source, grad=grad, negative_slope=negative_slope, mean=mean)
    work, heads = _WORK * grad.numel(), _heads(grad.dtype, grad.size(1))
    _target_sums(
        items=index.incoming.size,
        work=work,
        heads=heads,
        rows=index.incoming,
        slot=index.slot,
        weights=weights,
        grad_target=out.target,
    )
    rows = index.outgoing
    _source_sums(items=rows.size, work=work, heads=heads, rows=rows, weights=weights, out=out)
