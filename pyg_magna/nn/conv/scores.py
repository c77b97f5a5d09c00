"""The scores of :class:`MAGNAConv`, one class each.

A score reads a *key* of each edge's source and a *query* of its target, both ``[nodes, H * C]``.
It says how the reference implementation computes it, and what the kernels are given.
"""

from typing import TYPE_CHECKING, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.nn import Parameter

from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.nn.precision import unit_length

if TYPE_CHECKING:
    from pyg_magna.nn.conv.magna_conv import MAGNAConv


class KernelInputs(NamedTuple):
    """A score's part of the operator's ``Operands`` and ``Settings``."""

    key: Tensor
    query: Tensor
    att_src: Tensor | None
    att_dst: Tensor | None = None
    use_tanh: bool = False
    pair: str = ""


class MagnaScore:
    """``LeakyReLU(att_src . tanh(key) + att_dst . tanh(query))``: the paper's, and the base."""

    own_weights = True  # If not, the values serve as keys and queries.

    def create_parameters(self, conv: "MAGNAConv") -> None:
        """Those whose names begin with ``att`` are drawn by the layer's ``reset_parameters``."""
        conv.att_src, conv.att_dst = conv._vector(), conv._vector()

    def per_node(self, conv: "MAGNAConv", key: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        """What can be computed before the two ends of an edge meet."""
        return conv._term(key, conv.att_src), conv._term(query, conv.att_dst)

    def per_edge(
        self, conv: "MAGNAConv", key_j: Tensor, query_i: Tensor, relation: Tensor | None
    ) -> Tensor:
        """The score ``[edges, H]``. ``relation`` is the term of the edge's features or type."""
        return conv._score(key_j, query_i, relation)

    def for_kernels(self, conv: "MAGNAConv", key: Tensor, query: Tensor) -> KernelInputs:
        return KernelInputs(key, query, conv.att_src, conv.att_dst, use_tanh=True)


class GatScore(MagnaScore):
    """``LeakyReLU(att_src . key + att_dst . query)``"""

    own_weights = False

    def per_node(self, conv: "MAGNAConv", key: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        key, query = conv._by_head(key) * conv.att_src, conv._by_head(query) * conv.att_dst
        return key.sum(dim=-1), query.sum(dim=-1)

    def for_kernels(self, conv: "MAGNAConv", key: Tensor, query: Tensor) -> KernelInputs:
        return KernelInputs(key, query, conv.att_src, conv.att_dst)


class DotScore(MagnaScore):
    """``key . query / sqrt(C)``, and the base of the scores that need both ends' channels."""

    def create_parameters(self, conv: "MAGNAConv") -> None:
        """It has none."""

    def scale(self, conv: "MAGNAConv") -> Tensor | float:
        return conv.out_channels**-0.5

    def per_node(self, conv: "MAGNAConv", key: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        return conv._by_head(key), conv._by_head(query)

    def per_channel(self, conv: "MAGNAConv", key_j: Tensor, query_i: Tensor) -> Tensor:
        return key_j * query_i * self.scale(conv)

    def per_edge(
        self, conv: "MAGNAConv", key_j: Tensor, query_i: Tensor, relation: Tensor | None
    ) -> Tensor:
        score = self.per_channel(conv, key_j, query_i).sum(dim=-1)
        return score if relation is None else score + relation

    def for_kernels(self, conv: "MAGNAConv", key: Tensor, query: Tensor) -> KernelInputs:
        ones = key.new_ones(1, conv.heads, conv.out_channels, dtype=compute_dtype(key.dtype))
        return KernelInputs(key, query, ones * self.scale(conv), pair="product")


class CosineScore(DotScore):
    """``beta cos(key, query)``"""

    own_weights = False

    def create_parameters(self, conv: "MAGNAConv") -> None:
        conv.beta = Parameter(torch.empty(1, conv.heads, 1))

    def scale(self, conv: "MAGNAConv") -> Tensor:
        return conv.beta

    def per_node(self, conv: "MAGNAConv", key: Tensor, query: Tensor) -> tuple[Tensor, Tensor]:
        shape = conv.heads, conv.out_channels
        unit = unit_length(key.unflatten(-1, shape))
        return unit, unit if query is key else unit_length(query.unflatten(-1, shape))

    def for_kernels(self, conv: "MAGNAConv", key: Tensor, query: Tensor) -> KernelInputs:
        key, query = self.per_node(conv, key, query)
        return super().for_kernels(conv, key.flatten(-2), query.flatten(-2))


class Gatv2Score(DotScore):
    """``att . LeakyReLU(key + query)``"""

    def create_parameters(self, conv: "MAGNAConv") -> None:
        conv.att = conv._vector()

    def per_channel(self, conv: "MAGNAConv", key_j: Tensor, query_i: Tensor) -> Tensor:
        return F.leaky_relu(key_j + query_i, conv.negative_slope) * conv.att

    def for_kernels(self, conv: "MAGNAConv", key: Tensor, query: Tensor) -> KernelInputs:
        return KernelInputs(key, query, conv.att, pair="sum")


SCORES = {
    "magna": MagnaScore(),
    "gat": GatScore(),
    "gatv2": Gatv2Score(),
    "cosine": CosineScore(),
    "dot": DotScore(),
}
