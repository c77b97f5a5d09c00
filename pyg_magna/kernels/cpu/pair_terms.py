"""The terms of :mod:`pyg_magna.kernels.pair_terms` on the CPU."""

from pyg_magna.kernels.cpu.runtime.launch import Vector
from pyg_magna.kernels.cpu.simd.functions import leaky_relu
from pyg_magna.kernels.cpu.simd.lanes import fill, inline, where
from pyg_magna.kernels.pair_terms import PRODUCT


@inline
def term(kind: int, own: Vector, other: Vector, att: Vector, negative_slope: float) -> Vector:
    """``att * term(own, other)``."""
    if kind == PRODUCT:
        return other * (own * att)
    return leaky_relu(own + other, negative_slope) * att


@inline
def derivative(kind: int, own: Vector, other: Vector, negative_slope: float) -> Vector:
    """Of ``term(own, other)`` in ``own``."""
    if kind == PRODUCT:
        return other
    return where(own + other > 0, fill(own, 1), negative_slope)
