"""Models with a vector per entity: a decoder, alone or on a MAGNA encoder."""

from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn import Parameter

from pyg_magna.nn import MAGNABlock
from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.projection import project
from pyg_magna.tasks.kg.scoring import WHOLE, Scorer

Decoder = Literal["distmult", "complex"]


class DistMult(torch.nn.Module):
    """Scores ``(h, r, t)`` as ``sum(h * r * t)``. ``num_relations`` includes the inverses.

    With ``decoder="complex"`` a vector's halves are real and imaginary parts, and the score is
    ``Re(sum(h * r * conj(t)))``. That one can tell ``(h, r, t)`` from ``(t, r, h)``.
    """

    inductive = False
    decoder: Decoder = "distmult"

    def __init__(
        self,
        num_entities: int,
        num_relations: int,
        *,
        channels: int = 128,
        entity_dropout: float = 0.0,
        relation_dropout: float = 0.0,
        init_std: float = 0.1,
        decoder: Decoder = "distmult",
    ) -> None:
        super().__init__()
        if decoder == "complex" and channels % 2:
            raise ValueError("a complex decoder needs an even number of channels")
        self.decoder = decoder
        self.entity_dropout, self.relation_dropout = entity_dropout, relation_dropout
        self.entity = Parameter(init_std * torch.randn(num_entities, channels))
        self.relation = Parameter(init_std * torch.randn(num_relations, channels))

    def encode(self, edge_index: Tensor, edge_type: Tensor, edge_mask: Tensor | None) -> Tensor:
        return self.entity

    def ask(self, entities: Tensor, queries: Tensor) -> Tensor:
        """A vector per ``(head, relation)``, whose product with an entity's is the score."""
        head = dropout(entities.index_select(0, queries[:, 0]), self.entity_dropout, self.training)
        relation = self.relation.index_select(0, queries[:, 1])
        return self.product(head, dropout(relation, self.relation_dropout, self.training))

    def product(self, a: Tensor, b: Tensor, *, conjugate: bool = False) -> Tensor:
        """``a * b`` in the decoder's numbers, or ``conj(a) * b``."""
        if self.decoder == "distmult":
            return a * b
        (real_a, imag_a), (real_b, imag_b) = a.chunk(2, 1), b.chunk(2, 1)
        imag_a = -imag_a if conjugate else imag_a
        return torch.cat([real_a * real_b - imag_a * imag_b, real_a * imag_b + imag_a * real_b], 1)

    def cubed_norms(self, x: Tensor) -> Tensor:
        """Each row's sum of cubed magnitudes."""
        squares = x * x
        if self.decoder == "complex":
            squares = torch.add(*squares.chunk(2, 1))
        return (squares * (squares + 1e-12).sqrt()).sum(1)  # The root has no slope at zero.

    def forward(
        self,
        queries: Tensor,
        edge_index: Tensor,
        edge_type: Tensor,
        edge_mask: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """The vectors of the queries and of all entities."""
        entities = self.encode(edge_index, edge_type, edge_mask)
        return self.ask(entities, queries), dropout(entities, self.entity_dropout, self.training)

    def embed(self, triples: Tensor) -> Tensor:
        """The vectors of all entities."""
        return self.encode(*encoder_graph(triples), edge_mask=None)

    def scorer(self, triples: Tensor, num_entities: int) -> Scorer:
        entities, loopless = self.embed(triples), loopless_relations(triples, len(self.relation))
        return lambda queries: {
            WHOLE: score_entities(self.ask(entities, queries), entities, queries, loopless)
        }

    def queries_at_once(self, triples: Tensor, num_entities: int) -> int:
        """On the CPU, malloc reuses a buffer of up to 32 MB."""
        return max(1, (1 << (27 if triples.is_cuda else 22)) // num_entities)


class MAGNADistMult(DistMult):
    """Entities pass through relation-aware MAGNA blocks first. Further options are the blocks'."""

    def __init__(
        self,
        num_entities: int,
        num_relations: int,
        *,
        channels: int = 128,
        entity_dropout: float = 0.0,
        relation_dropout: float = 0.0,
        init_std: float = 0.1,
        decoder: Decoder = "distmult",
        num_layers: int = 1,
        embedding_channels: int | None = None,
        rel_channels: int = 32,
        embedding_dropout: float = 0.0,
        block_scale: float = 1.0,
        **options: Any,
    ) -> None:
        super().__init__(
            num_entities,
            num_relations,
            channels=channels,
            entity_dropout=entity_dropout,
            relation_dropout=relation_dropout,
            init_std=init_std,
            decoder=decoder,
        )
        self.embedding_dropout, self.block_scale = embedding_dropout, block_scale
        if block_scale <= 0:
            raise ValueError("'block_scale' must be positive")
        self.lin_in = None
        if embedding_channels is not None:
            self.entity = Parameter(init_std * torch.randn(num_entities, embedding_channels))
            self.lin_in = torch.nn.Linear(embedding_channels, channels)
        self.blocks = torch.nn.ModuleList(
            MAGNABlock(channels, num_relations=num_relations, rel_channels=rel_channels, **options)
            for _ in range(num_layers)
        )

    def encode(self, edge_index: Tensor, edge_type: Tensor, edge_mask: Tensor | None) -> Tensor:
        x = dropout(self.entity, self.embedding_dropout, self.training)
        if self.lin_in is not None:
            x = project(self.lin_in, x)
        x = x / self.block_scale  # The blocks normalise their input, so this scales what they add.
        for block in self.blocks:
            x = block(x, edge_index, edge_type, edge_mask=edge_mask)
        return x * self.block_scale


def loopless_relations(triples: Tensor, num_relations: int) -> Tensor:
    """The relations under which fewer than 1 in 100 triples link an entity to itself.

    DistMult cannot score a symmetric relation well without favouring ``(h, r, h)`` most of all, so
    for these relations the entity that was asked about is placed last.
    """
    loops = triples[triples[:, 0] == triples[:, 2], 1].bincount(minlength=num_relations)
    return 100 * loops < triples[:, 1].bincount(minlength=num_relations)


def score_entities(vectors: Tensor, entities: Tensor, queries: Tensor, loopless: Tensor) -> Tensor:
    """Scores ``[queries, entities]``."""
    scores, head = vectors @ entities.T, queries[:, :1]
    last = scores.amin(1, keepdim=True) - 1
    return scores.scatter_(1, head, last.where(loopless[queries[:, 1:2]], scores.gather(1, head)))


def encoder_graph(triples: Tensor) -> tuple[Tensor, Tensor]:
    """``edge_index`` and ``edge_type``: a triple carries its tail's features to its head."""
    return triples[:, [2, 0]].T.contiguous(), triples[:, 1].contiguous()
