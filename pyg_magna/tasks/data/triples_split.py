"""Splitting one list of facts into training, validation and test facts."""

from collections import Counter

import numpy as np
import torch
from torch import Tensor

LEAST_FACTS = 3
_HELD_OUT = 10  # Validation and test each get one fact in this many.


def split_facts(facts: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Split distinct facts 80/10/10. Where it can, training keeps every entity and relation."""
    # NumPy promises that this generator never changes, so a run resumes in any later release.
    facts = facts[np.random.RandomState(0).permutation(len(facts))]
    rows = facts.tolist()
    entities = Counter(entity for head, _, tail in rows for entity in {head, tail})
    relations = Counter(relation for _, relation, _ in rows)
    wanted = 2 * max(1, len(rows) // _HELD_OUT)
    chosen: list[int] = []
    for number, (head, relation, tail) in enumerate(rows):
        if len(chosen) == wanted:
            break
        if min(entities[head], relations[relation], entities[tail]) > 1:
            entities.subtract({head, tail})
            relations[relation] -= 1
            chosen.append(number)
    # Validation and test need a fact each, even if training then lacks one of its names.
    chosen += [number for number in (0, 1) if number not in chosen][: max(0, 2 - len(chosen))]
    kept = torch.ones(len(rows), dtype=torch.bool)
    kept[chosen] = False
    return facts[kept], facts[chosen[::2]], facts[chosen[1::2]]
