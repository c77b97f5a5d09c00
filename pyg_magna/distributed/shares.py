"""A rank's share of a call: its rows for the dense steps, and its heads for the messages."""

from collections.abc import Sequence
from contextlib import AbstractContextManager

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.typing import OptTensor

from pyg_magna.distributed.layout import Part, split_heads
from pyg_magna.distributed.randomness import seeded
from pyg_magna.distributed.ranks import Ranks
from pyg_magna.distributed.refusals import needs_kernels
from pyg_magna.graph import Graph
from pyg_magna.kernels.masks import draw_seeds
from pyg_magna.nn.conv.share import Share
from pyg_magna.ops.dispatch import obstacle
from pyg_magna.ops.node_scores import node_scores
from pyg_magna.ops.propagate import Operands, Settings, propagate


class Rows(Share):
    """Between the layers. ``counts`` holds each rank's number of rows."""

    def __init__(self, ranks: Ranks, counts: list[int]) -> None:
        self.ranks, self.counts = ranks, counts

    def num_nodes(self, rows: int) -> int:
        return sum(self.counts)

    def own_rows(self, x: Tensor) -> Tensor:
        return x.split(self.counts)[self.ranks.rank]


class Heads(Rows):
    """Within one call of a layer. All ranks have the same ``seed``."""

    def __init__(
        self, ranks: Ranks, counts: list[int], *, heads: int, seed: int, label: str
    ) -> None:
        super().__init__(ranks, counts)
        self.heads, self.seed, self.label = heads, seed, label
        self.ranges = [part.heads for part in split_heads(heads, 1, ranks.size)]
        self.own = self.ranges[ranks.rank]

    def allow_reference(self, x: Tensor, reason: str | None) -> None:
        raise needs_kernels(self.label, reason or obstacle(x) or "the backend is 'reference'")

    def own_heads(self, x: Tensor, dim: int) -> Tensor:
        block = x.size(dim) // self.heads
        return x.narrow(dim, self.own.start * block, len(self.own) * block)

    def to_heads(self, *tensors: Tensor) -> Sequence[Tensor]:
        distinct = {id(x): x for x in tensors}
        received = self._collect([self._by_heads(x) for x in distinct.values()])
        return [received[list(distinct).index(id(x))] for x in tensors]

    def to_rows(self, x: Tensor) -> Tensor:
        parts = split_heads(self.heads, x.size(-1) // len(self.own), self.ranks.size)
        own = parts[self.ranks.rank]
        return self._return(x.narrow(-1, own.channels.start, own.width), parts)

    def drop_weights(self, alpha: Tensor, p: float) -> Tensor:
        with self._stream_of_heads(alpha.device):
            return super().drop_weights(alpha, p)

    def propagate(self, graph: Graph, operands: Operands, settings: Settings) -> Tensor:
        parts = split_heads(self.heads, operands.value.size(-1) // self.heads, self.ranks.size)
        widths, rank = [part.width for part in parts], self.ranks.rank

        def padded(x: Tensor) -> Tensor:
            # A rank without channels runs on one of zeros, so that its backward pass has all steps.
            return x if widths[rank] else F.pad(x, (0, 1))

        def own_columns(x: OptTensor) -> OptTensor:
            return None if x is None else padded(x.split(widths, -1)[rank])

        operands, settings = self._with_ends_to_send(operands, settings)
        ends = {id(x): x for x in (operands.key, operands.query) if x is not None}
        value, *received = self._collect(
            [operands.value.split(widths, -1), *map(self._by_heads, ends.values())]
        )
        own_ends = dict(zip(ends, received, strict=True))
        att_src, att_dst = (
            None if att is None else self.own_heads(att, dim=1)
            for att in (operands.att_src, operands.att_dst)
        )
        operands = operands._replace(
            value=padded(value),
            key=own_ends.get(id(operands.key)),
            query=own_ends.get(id(operands.query)),
            att_src=att_src,
            att_dst=att_dst,
            learned_gains=own_columns(operands.learned_gains),
            bias=own_columns(operands.bias),
        )
        settings = settings._replace(heads=len(self.own), projected=True)
        out = propagate(graph, operands, settings, self._seeds(settings, value.device))
        return self._return(out if widths[rank] else out[..., :0], parts)

    def _with_ends_to_send(
        self, operands: Operands, settings: Settings
    ) -> tuple[Operands, Settings]:
        """The same call, with the least that must travel as its key and its query."""
        key, query = (operands.value if x is None else x for x in (operands.key, operands.query))
        # A score can go on reading the values only if every rank gets whole heads of them.
        reads_values = self.heads >= self.ranks.size and (
            settings.pair or key is query is operands.value
        )
        if operands.att_src is None or reads_values:
            return operands, settings
        if settings.pair:
            return operands._replace(key=key, query=query), settings
        # An additive score needs only one number per node and head from either end.
        assert operands.att_dst is not None
        key, query = (
            node_scores(x, att, use_tanh=settings.use_tanh, dtype=settings.dtype)
            for x, att in ((key, operands.att_src), (query, operands.att_dst))
        )
        ones = key.new_ones(1, self.heads, 1)
        operands = operands._replace(key=key, query=query, att_src=ones, att_dst=ones)
        return operands, settings._replace(use_tanh=False)

    def _seeds(self, settings: Settings, device: torch.device) -> Tensor | None:
        """Ranks that share a head drop the same weights. Each has features of its own to drop."""
        if settings.dropout == 0 and settings.hop_dropout == 0:
            return None
        hops = len(settings.gains) - 1
        with self._stream_of_heads(device):
            of_weights = draw_seeds(hops, device)
        return torch.cat([of_weights, draw_seeds(hops + 2, device)])

    def _stream_of_heads(self, device: torch.device) -> AbstractContextManager[None]:
        return seeded(device, self.seed, "head", self.own.start)

    def _by_heads(self, x: Tensor) -> list[Tensor]:
        """For each rank, the whole heads of which it has any part."""
        distinct, channels = list(dict.fromkeys(self.ranges)), x.size(-1) // self.heads
        pieces = x.split([len(heads) * channels for heads in distinct], -1)
        return [pieces[distinct.index(heads)] for heads in self.ranges]

    def _collect(self, tensors: Sequence[Sequence[Tensor]]) -> list[Tensor]:
        """Send each rank its piece of every tensor. Returns all rows of this rank's pieces."""
        own = [pieces[self.ranks.rank] for pieces in tensors]
        shapes = [[(*x.shape[:-2], count, x.size(-1)) for x in own] for count in self.counts]
        received = self.ranks.exchange(list(zip(*tensors, strict=True)), shapes)
        return [torch.cat(pieces, -2) for pieces in zip(*received, strict=True)]

    def _return(self, x: Tensor, parts: Sequence[Part]) -> Tensor:
        """From all rows of this rank's columns to all columns of its rows."""
        shapes = [[(*x.shape[:-2], self.counts[self.ranks.rank], part.width)] for part in parts]
        received = self.ranks.exchange([[rows] for rows in x.split(self.counts, -2)], shapes)
        return torch.cat([piece for (piece,) in received], -1)
