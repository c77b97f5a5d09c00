"""The arguments of the ``propagate`` operator, which every layer calls."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.kernels.masks import Mask, make_mask


class Operands(NamedTuple):
    """The tensors that get gradients. Those per slot are in the caller's order."""

    value: Tensor  # [sources, H * C]
    key: Tensor | None = None  # [sources, H * C], what att_src reads; None means the value
    query: Tensor | None = None  # [targets, H * C], what att_dst reads; None means the value
    att_src: Tensor | None = None  # [1, H, C]; None means that there is no such term
    att_dst: Tensor | None = None
    edge_score: Tensor | None = None  # [slots, H], added before the LeakyReLU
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
    use_tanh: bool = False  # The key and the query pass through tanh.
    negative_slope: float = 1.0
    top_k: int | None = None
    dropout: float = 0.0
    hop_dropout: float = 0.0
    # A name from kernels/pair_terms.py scores att_src . term(key, query), and no LeakyReLU follows.
    pair: str = ""
    weights_only: bool = False  # The output is A after one dropout, and no hop is run.
    projected: bool = False  # Value, key and query, and so their gradients, never reach the user.


class Arguments(NamedTuple):
    operands: Operands
    settings: Settings
    graph: Graph
    seeds: Tensor | None  # Of dropout: one per hop for the weights, then one for the features.
    needs_backward: bool
    needs_states: bool  # Only the weights' gradient reads the states between the hops.

    @property
    def hops(self) -> int:
        return 0 if self.settings.weights_only else len(self.settings.gains) - 1

    @property
    def outer_slope(self) -> float:
        """Of the LeakyReLU around the whole score."""
        return 1.0 if self.settings.pair else self.settings.negative_slope

    def weight_mask(self, hop: int) -> Mask:
        return make_mask(self.settings.dropout, self.seeds, hop)

    def feature_mask(self, hop: int) -> Mask:
        return make_mask(self.settings.hop_dropout, self.seeds, self.hops + hop)


class Result(NamedTuple):
    """The output, and what backward needs."""

    out: Tensor
    by_source: Tensor | None  # [slots, H], the weights, with the softmax's sign bit
    states: Tensor | None  # [K - 1, targets, H * C], Z_1 to Z_(K-1)


def checked(arguments: Arguments) -> Arguments:
    """With contiguous operands. Kernels trust their shapes, and a parameter or a saved tensor may
    have been replaced by any tensor."""
    operands, settings, graph = arguments.operands, arguments.settings, arguments.graph
    if settings.pair and (operands.att_src is None or operands.att_dst is not None):
        raise ValueError("A pair score takes its one vector as 'att_src'")
    if graph.num_sources != graph.num_targets and (
        list(settings.gains[1:]) != [0]
        or operands.learned_gains is not None
        or ((operands.att_dst is not None or settings.pair) and operands.query is None)
    ):
        raise ValueError("Between two node sets there is one hop, and the targets need a 'query'")
    heads, device = settings.heads, graph.data.device
    channels = operands.value.shape[1] // heads
    width, slots = heads * channels, graph.num_slots
    if operands.key is not None and operands.query is not None:  # Scores then have their own width.
        channels = operands.key.shape[1] // heads
    shapes = {
        "value": (graph.num_sources, width),
        "key": (graph.num_sources, heads * channels),
        "query": (graph.num_targets, heads * channels),
        "att_src": (1, heads, channels),
        "att_dst": (1, heads, channels),
        "edge_score": (slots, heads),
        "learned_gains": (len(settings.gains), width),
        "log_weight": (slots,),
        "bias": (width,),
    }
    for name, x in zip(Operands._fields, operands, strict=True):
        if x is not None and not (
            x.shape == shapes[name] and x.device == device and x.is_contiguous()
        ):
            operands = operands._replace(**{name: packed_as(name, x, shapes[name], device)})
    return arguments if operands is arguments.operands else arguments._replace(operands=operands)


def packed_as(name: str, x: Tensor, shape: tuple[int, ...], device: torch.device) -> Tensor:
    """``x.contiguous()``, if ``x`` has this shape and device."""
    if x.shape != shape or x.device != device:
        raise ValueError(
            f"'{name}' must have shape {list(shape)} on {device} "
            f"(got {list(x.shape)} on {x.device})"
        )
    return x.contiguous()
