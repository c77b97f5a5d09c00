"""The arguments of the kernels that score edge features."""

from typing import NamedTuple

from torch import Tensor


class Features(NamedTuple):
    """Row ``e`` scores ``att . tanh(weight @ x[e])``, or if the ends are given
    ``att . leaky_relu(weight @ x[e] + key[source[e]] + query[target[e]])``."""

    x: Tensor  # [rows, D]
    weight: Tensor  # [D, H * C], in the compute dtype
    att: Tensor
    key: Tensor | None
    query: Tensor | None
    source: Tensor | None
    target: Tensor | None
    negative_slope: float


class FeatureOperands(NamedTuple):
    """The tensors that get gradients, or those gradients."""

    x: Tensor | None  # None only as a gradient that is not needed.
    weight: Tensor  # [H * C, D]
    att: Tensor
    key: Tensor | None = None
    query: Tensor | None = None
