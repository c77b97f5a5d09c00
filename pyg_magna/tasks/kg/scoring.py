"""What ranking and predicting ask of a model."""

from collections.abc import Callable
from typing import Protocol

from torch import Tensor

Scorer = Callable[[Tensor], dict[str, Tensor]]
WHOLE = "whole"  # The model's own scores. Any others are those of its parts.


class CompletionModel(Protocol):
    """``triples`` are the facts to reason over, both ways, on the model's device."""

    inductive: bool  # Whether it can answer on new entities.

    def scorer(self, triples: Tensor, num_entities: int) -> Scorer:
        """Do the work that depends only on the graph.

        The result maps queries ``[Q, 2]`` of head and relation to named, finite scores
        ``[Q, num_entities]``, which its caller may overwrite.
        """

    def queries_at_once(self, triples: Tensor, num_entities: int) -> int:
        """How many queries to give the scorer together."""

    def embed(self, triples: Tensor) -> Tensor:
        """A vector per entity."""
