"""The terms of :mod:`pyg_magna.kernels.pair_terms` on the GPU."""

import triton
import triton.language as tl

from pyg_magna.kernels import pair_terms

PRODUCT = tl.constexpr(pair_terms.PRODUCT)


@triton.jit
def term(  # type: ignore[no-untyped-def]
    KIND: tl.constexpr, own: tl.tensor, other: tl.tensor, att: tl.tensor, negative_slope: tl.tensor
):
    """``att * term(own, other)``."""
    if KIND == PRODUCT:
        result = other * (own * att)
    else:
        joint = own + other
        result = tl.where(joint > 0, joint, joint * negative_slope) * att
    return result


@triton.jit
def derivative(KIND: tl.constexpr, own: tl.tensor, other: tl.tensor, negative_slope: tl.tensor):  # type: ignore[no-untyped-def]
    """Of ``term(own, other)`` in ``own``."""
    return other if KIND == PRODUCT else tl.where(own + other > 0, 1, negative_slope)
