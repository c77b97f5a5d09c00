"""The scores that read both ends of an edge at once: ``att . term(key, query)``.

A term works channel by channel, and is symmetric in its two ends. Each device's ``pair_terms.py``
has its value and its derivative, under the number ``kind``.
"""

from collections.abc import Callable
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

PRODUCT, LEAKY_SUM = 0, 1


class PairTerm(NamedTuple):
    kind: int
    reference: Callable[[Tensor, Tensor, float], Tensor]  # Of key, query and negative slope.
    # If term(c key, c query) = c^degree term(key, query), backward saves a sweep over the edges.
    degree: int | None = None


PAIR_TERMS = {
    "product": PairTerm(PRODUCT, lambda key, query, _: key * query, degree=2),
    "sum": PairTerm(
        LEAKY_SUM, lambda key, query, slope: F.leaky_relu(key + query, slope), degree=1
    ),
}
