"""The arguments of the ``propagate`` operator, which every layer calls."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.kernels.masks import Mask, make_mask


class Operands(NamedTuple):
    """The tensors that get gradients. Slot tensors are in the caller's order."""

    value: Tensor  # [sources, H * C]
    key: Tensor | None = None  # [sources, H * C], what att_src reads; None means the value
    query: Tensor | None = None  # [targets, H * C], likewise
    att_src: Tensor | None = None  # [1, H, C]; None means that there is no such term
    att_dst: Tensor | None = None
    edge_score: Tensor | None = None  # [slots, H]
    learned_gains: Tensor | None = None  # [K + 1, H * C], multiplies the gains
    log_weight: Tensor | None = None  # [slots], added after the LeakyReLU; -inf hides a slot
    bias: Tensor | None = None  # [H * C], added to the output


class Settings(NamedTuple):
    """``Z_0 = gains[0] V`` and ``Z_k = carry A Z_(k-1) + gains[k] V``, with how ``A`` is made."""

    heads: int
    dtype: torch.dtype  # Of the output and the states between hops.
    gains: Sequence[float] = (1.0, 0.0)
    carry: float = 1.0
    softmax: bool = True  # If not, edge_score is A itself.
    use_tanh: bool = False  # Keys pass through tanh.
    negative_slope: float = 1.0
    top_k: int | None = None
    dropout: float = 0.0
    hop_dropout: float = 0.0
    weights_only: bool = False  # The output is A after one dropout, and no hop is run.
    # "product" scores att_src . (key * query), and "sum" scores
    # att_src . leaky(key + query). No other LeakyReLU then follows.
    pair: str = ""


class Problem(NamedTuple):
    operands: Operands
    settings: Settings
    graph: Graph
    keys: Tensor | None  # One dropout key per hop for the weights, then one for the features.

    @property
    def hops(self) -> int:
        return len(self.settings.gains) - 1

    @property
    def outer_slope(self) -> float:
        """Of the LeakyReLU around the whole score."""
        return 1.0 if self.settings.pair else self.settings.negative_slope

    def weight_mask(self, hop: int) -> Mask:
        return make_mask(self.settings.dropout, self.keys, hop)

    def feature_mask(self, hop: int) -> Mask:
        return make_mask(self.settings.hop_dropout, self.keys, self.hops + hop)

    def flatten(self) -> tuple:
        return *self.operands, self.keys, *self.graph, *self.settings


NUM_OPERANDS = len(Operands._fields)
NUM_TENSORS = NUM_OPERANDS + 3
GRAPH_SCHEMA = (
    "Tensor graph, Tensor counts, SymInt num_sources, SymInt num_targets, SymInt num_slots"
)
SCHEMA = (
    "Tensor value, Tensor? key, Tensor? query, Tensor? att_src, Tensor? att_dst, "
    "Tensor? edge_score, Tensor? learned_gains, Tensor? log_weight, Tensor? bias, Tensor? keys, "
    f"{GRAPH_SCHEMA}, "
    "int heads, ScalarType dtype, float[] gains, float carry, bool softmax, bool use_tanh, "
    "float slope, int? top_k, float dropout, float hop_dropout, bool weights_only, "
    " str pair"
)


def unflatten(args: Sequence) -> Problem:
    keys, *rest = args[NUM_OPERANDS:]
    return Problem(Operands(*args[:NUM_OPERANDS]), Settings(*rest[5:]), Graph(*rest[:5]), keys)
