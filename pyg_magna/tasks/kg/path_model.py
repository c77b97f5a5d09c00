"""PathMAGNA, with an embedding score added where the entities are known."""

from typing import Any

import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.nn import PathMAGNA
from pyg_magna.tasks.kg.embeddings import DistMult
from pyg_magna.tasks.kg.scoring import WHOLE, Scorer


class PathCompletion(torch.nn.Module):
    """Each part has a loss of its own, so the path score also stands alone, as on new entities.

    ``num_relations`` includes the inverses. Further options are :class:`PathMAGNA`'s.
    """

    inductive = True
    embedding_weight: Tensor  # Chosen on validation data.

    def __init__(
        self,
        num_entities: int,
        num_relations: int,
        *,
        embedding_channels: int | None = None,
        **options: Any,
    ) -> None:
        super().__init__()
        self.paths = PathMAGNA(num_relations // 2, **options)
        self.embedding = None
        if embedding_channels is not None:
            self.embedding = DistMult(
                num_entities,
                num_relations,
                channels=embedding_channels,
                init_std=0.02,
                decoder="complex",
            )
        self.register_buffer("embedding_weight", torch.zeros(()))

    def forward(
        self,
        queries: Tensor,
        edge_index: Tensor,
        edge_type: Tensor,
        num_entities: int,
        edge_mask: Tensor | None = None,
    ) -> Tensor:
        """The path scores of ``queries [Q, 2]``."""
        head, relation = queries.T
        return self.paths(edge_index, edge_type, head, relation, num_entities, edge_mask=edge_mask)

    def scorer(self, triples: Tensor, num_entities: int) -> Scorer:
        graph = path_graph(triples)
        if self.embedding is None:
            return lambda queries: {WHOLE: self(queries, *graph, num_entities)}
        by_embedding = self.embedding.scorer(triples, num_entities)

        def score(queries: Tensor) -> dict[str, Tensor]:
            path, embedding = self(queries, *graph, num_entities), by_embedding(queries)[WHOLE]
            whole = torch.addcmul(path, embedding, self.embedding_weight)
            return {WHOLE: whole, "path": path, "embedding": embedding}

        return score

    def queries_at_once(self, triples: Tensor, num_entities: int) -> int:
        """A query may come to hold a state for every entity."""
        numbers = num_entities * self.paths.channels
        return min(max(1, (1 << (28 if triples.is_cuda else 25)) // numbers), 256)

    def embed(self, triples: Tensor) -> Tensor:
        if self.embedding is None:
            raise UsageError(
                "the path score has no vector per entity; vectors need 'embedding_channels' and "
                "the entities that the run was trained on"
            )
        return self.embedding.embed(triples)


def path_graph(triples: Tensor) -> tuple[Tensor, Tensor]:
    """``edge_index`` and ``edge_type`` of the facts, from triples that list them both ways."""
    facts = triples[: len(triples) // 2]
    return facts[:, ::2].T.contiguous(), facts[:, 1].contiguous()
