"""Pair scores on any device's kernels: ``att . (key * query)`` or ``att . leaky(key + query)``.

Each side's gradient is one hop with the scores' gradient as its weights, so no tensor of edges x
channels is needed in either direction.
"""

from typing import Any

from torch import Tensor

from pyg_magna.graph import Index
from pyg_magna.kernels.masks import KEEP_ALL
from pyg_magna.kernels.precision import cast_to
from pyg_magna.kernels.protocol import Gate, Kernels
from pyg_magna.ops.propagate.arguments import Problem


def _terms(problem: Problem) -> tuple[Tensor, Tensor, Any, float | None]:
    """The key, the query, the vector, and the slope if there is a LeakyReLU."""
    value, key, query, att = problem.operands[:4]
    slope = problem.settings.negative_slope if problem.settings.pair == "sum" else None
    return value if key is None else key, value if query is None else query, att, slope


def score_pairs(kernels: Kernels, problem: Problem, index: Index, out: Tensor) -> None:
    kernels.pair_scores(index.incoming, *_terms(problem), out)


def score_pairs_backward(
    kernels: Kernels, problem: Problem, index: Index, by_source: Tensor, grad_value: Tensor
) -> list[Tensor | None]:
    """Gradients of the key, the query and the vector, from the scores' in source order.

    Where the value served as key or query, that gradient is added to ``grad_value``.
    """
    key, query, att, slope = _terms(problem)
    by_target = kernels.empty(by_source.shape, by_source.dtype, by_source)
    kernels.move_rows(by_source, index.slot, by_target, None)
    grads: list[Tensor | None] = []
    grad_att: Any = 0
    for given, rows, weights, own, other in (
        (problem.operands.key, index.outgoing, by_source, key, query),
        (problem.operands.query, index.incoming, by_target, query, key),
    ):
        sums = kernels.empty(own.shape, weights.dtype, own)
        gate = None if slope is None else Gate(own, slope)
        kernels.hop(rows, index.slot, weights, other, other, sums, 1.0, 0.0, None, KEEP_ALL, gate)
        # A LeakyReLU is its slope times its argument, which splits into the two ends' shares.
        if gate is not None or not grads:
            grad_att = grad_att + kernels.column_dots(own, sums)
        if given is None:
            grad_value.addcmul_(sums, att.view(-1))
        grads.append(None if given is None else cast_to(sums.mul_(att.view(-1)), own.dtype))
    return [*grads, cast_to(grad_att.view(att.shape), att.dtype)]
