"""The arguments of the ``propagate`` operator, which every layer calls."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.ops.masks import Mask, make_mask


class Operands(NamedTuple):
    """The tensors that get gradients. Slot tensors are in the caller's order."""

    value: Tensor  # [sources, H * C]
    source_key: Tensor | None = None  # [sources, H * C], what att_src reads; None means the value
    target_key: Tensor | None = None  # [targets, H * C], likewise
    att_src: Tensor | None = None  # [1, H, C]; None means that there is no such term
    att_dst: Tensor | None = None
    edge_score: Tensor | None = None  # [slots, H]
    learned_gains: Tensor | None = None  # [K + 1], multiplies the gains


class Settings(NamedTuple):
    """``Z_0 = gains[0] V`` and ``Z_k = carry A Z_(k-1) + gains[k] V``, with how ``A`` is made."""

    heads: int
    dtype: torch.dtype  # Of the output and the states between hops.
    gains: Sequence[float] = (1.0, 0.0)
    carry: float = 1.0
    normalise: bool = True  # If not, edge_score is A itself.
    squash: bool = False  # Keys pass through tanh.
    slope: float = 1.0
    top_k: int | None = None
    dropout: float = 0.0
    hop_dropout: float = 0.0
    return_weights: bool = False
    return_dropped: bool = False  # Returned weights carry the first hop's mask, as PyG's do.
    # "product" scores att_src . (source_key * target_key), and "sum" scores
    # att_src . leaky(source_key + target_key). No other LeakyReLU then follows.
    pair: str = ""


class Problem(NamedTuple):
    operands: Operands
    settings: Settings
    graph: Graph
    edge_mask: Tensor | None  # [slots], False where an edge must get no weight
    keys: Tensor | None  # One dropout key per hop for the weights, then one for the features.

    @property
    def hops(self) -> int:
        return len(self.settings.gains) - 1

    @property
    def outer_slope(self) -> float:
        """Of the LeakyReLU around the whole score."""
        return 1.0 if self.settings.pair else self.settings.slope

    def weight_mask(self, hop: int) -> Mask:
        return make_mask(self.settings.dropout, self.keys, hop)

    def feature_mask(self, hop: int) -> Mask:
        return make_mask(self.settings.hop_dropout, self.keys, self.hops + hop)

    def flatten(self) -> tuple:
        return *self.operands, self.edge_mask, self.keys, *self.graph, *self.settings


NUM_OPERANDS = len(Operands._fields)
NUM_TENSORS = NUM_OPERANDS + 4
GRAPH_SCHEMA = (
    "Tensor graph, Tensor counts, SymInt num_sources, SymInt num_targets, SymInt num_slots"
)
SCHEMA = (
    "Tensor value, Tensor? source_key, Tensor? target_key, Tensor? att_src, Tensor? att_dst, "
    "Tensor? edge_score, Tensor? learned_gains, Tensor? edge_mask, Tensor? keys, "
    f"{GRAPH_SCHEMA}, "
    "int heads, ScalarType dtype, float[] gains, float carry, bool normalise, bool squash, "
    "float slope, int? top_k, float dropout, float hop_dropout, bool return_weights, "
    "bool return_dropped, str pair"
)


def unflatten(args: Sequence) -> Problem:
    edge_mask, keys, *rest = args[NUM_OPERANDS:]
    return Problem(
        Operands(*args[:NUM_OPERANDS]), Settings(*rest[5:]), Graph(*rest[:5]), edge_mask, keys
    )
