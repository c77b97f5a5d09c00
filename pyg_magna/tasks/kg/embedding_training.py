"""The loss of a model that has a vector per entity."""

from functools import partial
from typing import cast

import torch
import torch.nn.functional as F
from torch import Tensor

from pyg_magna.ops.projection import multiply
from pyg_magna.tasks.kg.answers import Answers, choose_asked, own_rows
from pyg_magna.tasks.kg.embeddings import DistMult, encoder_graph, loopless_relations
from pyg_magna.tasks.kg.facts import Facts
from pyg_magna.tasks.kg.loss import smoothed_loss
from pyg_magna.tasks.kg.settings import CompletionSettings


class EmbeddingTraining:
    """An epoch asks each distinct query once."""

    usual_batch_size = 1024

    def __init__(self, facts: Facts, *, settings: CompletionSettings, device: torch.device) -> None:
        self.triples, self.settings, self.device = facts.triples, settings, device
        self.answers = Answers(self.triples, 2 * facts.num_relations)
        self.num_items = len(self.answers.queries)
        self.edge_index, self.edge_type = encoder_graph(self.triples.to(device))
        self.loopless = loopless_relations(self.triples, 2 * facts.num_relations)

    def loss(
        self, model: torch.nn.Module, batch: Tensor, share: slice, *, epoch: int
    ) -> tuple[Tensor, Tensor]:
        row, triple, counts = self.answers.of(batch)
        asked = choose_asked(row, counts, share=self.settings.ask)
        visible = torch.ones(2, len(self.triples) // 2, dtype=torch.bool)
        visible[:, triple[asked] % visible.size(1)] = False  # The triple and its inverse.

        queries, row = self.answers.queries[batch[share]], own_rows(row, len(batch), share)
        pairs, asked = torch.stack([row, self.triples[triple, 2]])[:, row >= 0], asked[row >= 0]
        # Neither the answers that are not asked for nor a head that is placed last are rivals.
        last = self.loopless[queries[:, 1]]
        last[pairs[0, pairs[1] == queries[pairs[0], 0]]] = False
        heads = torch.stack([torch.arange(len(queries)), queries[:, 0]])[:, last]
        weight = counts[share].float() ** self.settings.count_power
        skipped, pairs = torch.cat([pairs[:, ~asked], heads], 1), pairs[:, asked]

        move = partial(Tensor.to, device=self.device, non_blocking=True)
        vectors, entities = model(
            move(queries), self.edge_index, self.edge_type, move(visible.flatten())
        )
        weight = move(weight)
        loss = smoothed_loss(
            vectors,
            entities,
            weight=weight,
            asked=move(pairs),
            skipped=move(skipped),
            smoothing=self.settings.label_smoothing,
        )
        if self.settings.n3 or self.settings.relation_prediction:
            one = choose_asked(pairs[0], pairs[0].bincount(), share=0)  # Stands for the others.
            triples = move(torch.cat([queries, pairs[1, one, None]], 1))
            decoder = cast(DistMult, getattr(model, "module", model))
            loss = loss + self._penalties(decoder, entities, triples) @ weight
        return loss, weight.sum()

    def _penalties(self, decoder: DistMult, entities: Tensor, triples: Tensor) -> Tensor:
        """N3 (Lacroix et al. 2018), and the loss of naming the relation (Chen et al. 2021)."""
        head, tail = entities.index_select(0, triples[:, ::2].T.flatten()).chunk(2)
        relation = decoder.relation.index_select(0, triples[:, 1])
        norms = decoder.cubed_norms(torch.cat([head, relation, tail])).view(3, -1).sum(0)
        scores = multiply(decoder.product(head, tail, conjugate=True), decoder.relation)
        naming = F.cross_entropy(scores, triples[:, 1], reduction="none")
        return self.settings.n3 * norms + self.settings.relation_prediction * naming
