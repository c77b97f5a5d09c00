"""Triples as queries with their answers, and filtered ranks."""

import torch
from torch import Tensor
from torch_geometric.utils import cumsum


def both_ways(triples: Tensor, num_relations: int) -> Tensor:
    """The triples, then their inverses in the same order. The inverse of ``r`` is ``r + R``."""
    inverses = triples.flip(1)
    inverses[:, 1] += num_relations
    return torch.cat([triples, inverses])


class Answers:
    """For each distinct ``(head, relation)``, the triples that answer it."""

    def __init__(self, triples: Tensor, num_relations: int) -> None:
        self.num_relations = num_relations
        keys, self.order = self._key(triples).sort(stable=True)
        self.keys, counts = keys.unique_consecutive(return_counts=True)
        self.ptr = cumsum(counts)
        self.queries = triples[self.order[self.ptr[:-1]], :2]

    def _key(self, queries: Tensor) -> Tensor:
        return queries[:, 0] * self.num_relations + queries[:, 1]

    def to(self, queries: Tensor) -> tuple[Tensor, Tensor]:
        """Per answer to ``queries``, its query's position and its triple. Some may have none."""
        keys = self._key(queries)
        numbers = torch.searchsorted(self.keys, keys).clamp(max=len(self.keys) - 1)
        (answered,) = (self.keys[numbers] == keys).nonzero(as_tuple=True)
        row, triple, _ = self.of(numbers[answered])
        return answered[row], triple

    def of(self, numbers: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """Per answer, its query's position in ``numbers`` and its triple; and the counts."""
        counts = self.ptr[numbers + 1] - self.ptr[numbers]
        row = torch.repeat_interleave(counts)
        shift = self.ptr[numbers] - cumsum(counts)[:-1]
        return row, self.order[torch.arange(len(row), device=row.device) + shift[row]], counts


def choose_asked(row: Tensor, counts: Tensor, *, share: float) -> Tensor:
    """Of the answers from :meth:`Answers.of`, this share of each query's, and at least one."""
    asked = torch.rand(len(row)) < share
    asked[cumsum(counts)[:-1] + torch.randint(2**31, counts.shape) % counts] = True
    return asked


def own_rows(row: Tensor, num_queries: int, share: slice) -> Tensor:
    """``row`` renumbered for this process's ``share`` of the queries, and -1 for the others."""
    position = torch.full((num_queries,), -1)
    position[share] = torch.arange(len(position[share]))
    return position[row]


def filtered_ranks(scores: Tensor, answer: Tensor, known: tuple[Tensor, Tensor]) -> Tensor:
    """Each answer's rank, with ties averaged. Overwrites ``scores [queries, entities]``.

    ``known`` lists the (query, entity) pairs that are true, and so are no rivals.
    """
    if not torch.stack(scores.aminmax()).isfinite().all():
        raise FloatingPointError(
            "the model gave a score that is not finite, so it cannot be ranked"
        )
    own = scores.gather(1, answer.unsqueeze(1))
    scores.index_put_(known, scores.new_tensor(-torch.inf)).scatter_(
        1, answer.unsqueeze(1), -torch.inf
    )
    # Rivals count 1, 1/2 or 0 by the sign of their lead. fp32 sums these exactly up to 2^24.
    signs = scores.sub_(own).sign_().sum(1, dtype=torch.double if scores.size(1) > 2**24 else None)
    return 1 + (signs.double() + scores.size(1)) / 2


def rank_metrics(ranks: Tensor) -> dict[str, float]:
    hits = {f"hits@{k}": float((ranks <= k).double().mean()) for k in (1, 3, 10)}
    return {"mrr": float(ranks.reciprocal().mean()), "mr": float(ranks.mean())} | hits
