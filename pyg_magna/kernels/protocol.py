"""What a device's kernels must provide, and the records that they take."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Annotated, NamedTuple, Protocol, cast

import torch
from torch import Tensor

from pyg_magna.graph import Index, Rows, prepared
from pyg_magna.kernels.masks import KEEP_ALL, Mask

Constant = Annotated[int, "Fixed at compile time: each value compiles a variant of the kernel."]


class Scores(NamedTuple):
    """A slot scores ``leaky_relu(source + target + pair + edge) + log_weight``. None is zero."""

    source: Tensor | None = None  # [sources, H]
    target: Tensor | None = None  # [targets, H]
    pair: Tensor | None = None  # [slots, H], by target
    edge: Tensor | None = None  # [slots, H], in the caller's order
    log_weight: Tensor | None = None  # [slots], in the caller's order; -inf hides the slot
    negative_slope: float = 1.0


class ScoreGradients(NamedTuple):
    """Where the softmax's backward pass writes."""

    source: Tensor  # [sources, H]
    target: Tensor  # [targets, H]
    log_weight: Tensor | None = None  # [slots, H], by source, still to be summed over the heads
    per_slot: bool = False  # Overwrite the weights' gradient with that of each slot's own term.


class Step(NamedTuple):
    """A hop computes ``carry * A @ state + restart * gain * value``."""

    carry: float = 1.0
    restart: float = 0.0
    gain: Tensor | None = None  # [H * C]; None is one


class HopGradients(NamedTuple):
    """Where a hop's backward pass writes."""

    value: Tensor
    state: Tensor | None  # None: the state is the value, and its gradient joins the value's.
    weights: Tensor | None  # By source. None: not needed.
    accumulate: Constant  # Add to `value` and `weights`, in place of overwriting them.


class PairMessage(NamedTuple):
    """Replaces a hop's message ``m`` to row ``i`` with a pair term of ``own[i]`` and ``m``."""

    own: Tensor | None = None  # None leaves the messages as they are.
    kind: Constant = 0  # See pair_terms.py.
    negative_slope: float = 0.0
    derivative: Constant = True  # The term's derivative in `own`, and not its value.


class Paths(NamedTuple):
    """Typed edges, given in the order of their sources, and the nodes that send for each query.

    A *cell* is one node under one query: ``query * nodes + node``.
    """

    edges: Index
    by_type: Index  # Its incoming rows list the edges of each type.
    source: Tensor  # [edges]
    edge_type: Tensor  # [edges]
    weight: Tensor  # [edges], in the compute dtype; 0 hides the edge
    senders: Tensor  # The cell of each row of the senders' state, in the order of the queries.
    ptr: Tensor  # [queries + 1], into `senders`
    row: Tensor  # [queries, nodes]: each cell's row of the result, or -1


SUM, UNCHANGED = Step(), PairMessage()


class Kernels(Protocol):
    """Tensors are contiguous. Node tensors are ``[rows, H * C]`` in any float dtype. Scores and
    weights are ``[rows or slots, H]`` in the compute dtype. Attention vectors are ``[1, H, C]``."""

    def empty(self, shape: Sequence[int], dtype: torch.dtype, like: Tensor) -> Tensor:
        """An uninitialised tensor on the device of ``like``."""

    def scratch(self, shape: Sequence[int], dtype: torch.dtype, like: Tensor) -> Tensor:
        """The same, for a tensor that is never returned to the user."""

    def scores(self, *, x: Tensor, atts: list[Tensor], use_tanh: bool, outs: list[Tensor]) -> None:
        """``out = (att * x).sum(-1)`` for one or two vectors, with ``tanh(x)`` if ``use_tanh``."""

    def scores_backward(
        self,
        *,
        x: Tensor,
        atts: list[Tensor],
        use_tanh: bool,
        grads: list[Tensor],
        grad_x: Tensor,
        accumulate: bool,
    ) -> Sequence[Tensor]:
        """Write or add to ``grad_x``, and return the gradients of ``atts``."""

    def pair_scores(
        self,
        *,
        rows: Rows,
        key: Tensor,
        query: Tensor,
        att: Tensor,
        kind: int,
        negative_slope: float,
        out: Tensor,
    ) -> None:
        """By target, ``att . term(key, query)`` for one of the terms in pair_terms.py."""

    def softmax(
        self,
        *,
        index: Index,
        scores: Scores,
        top_k: int | None,
        by_target: Tensor,
        by_source: Tensor | None,
    ) -> None:
        """Attention weights of the live slots, in both orders.

        In ``by_source`` a weight is negated where the LeakyReLU's input was not positive, so that
        backward needs no scores or thresholds.
        """

    def softmax_backward(
        self,
        *,
        index: Index,
        by_source: Tensor,
        grad: Tensor,
        negative_slope: float,
        out: ScoreGradients,
    ) -> None:
        """Gradients of the scores from ``grad``, that of the weights by source."""

    def hop(
        self,
        *,
        rows: Rows,
        slot: Tensor,
        weights: Tensor | None,
        state: Tensor,
        value: Tensor,
        out: Tensor,
        step: Step = SUM,
        mask: Mask = KEEP_ALL,
        pair: PairMessage = UNCHANGED,
        bias: Tensor | None = None,
    ) -> None:
        """One ``step`` plus ``bias``, with ``mask`` on the ``weights``, which default to 1."""

    def hop_backward(
        self,
        *,
        rows: Rows,
        weights: Tensor,
        signed: bool,
        state: Tensor,
        grad: Tensor,
        out: HopGradients,
        step: Step,
        mask: Mask,
    ) -> None:
        """All gradients of one hop, in one sweep over the outgoing rows.

        ``signed`` weights carry the softmax's sign bit, which is not part of their value.
        """

    def new_targets(self, paths: Paths) -> Tensor:
        """The cells without a row that a sender's edge leads to, in ascending order."""

    def path_hop(self, *, paths: Paths, state: Tensor, relation: Tensor, cells: Tensor) -> Tensor:
        """Sum ``weight * state[sender] * relation[query, type]`` at each edge's target.

        The result has a row for each of ``cells``. It and the gradients have the compute dtype.
        """

    def path_hop_backward(
        self, *, paths: Paths, state: Tensor, relation: Tensor, grad: Tensor
    ) -> tuple[Tensor, Tensor]:
        """The gradients of ``state`` and ``relation``."""

    def drop(self, *, x: Tensor, out: Tensor, mask: Mask) -> None:
        """Dropout, where ``out`` may be ``x``."""

    def move_rows(
        self, *, x: Tensor, x_row: Tensor, out: Tensor, out_row: Tensor | None = None
    ) -> None:
        """``out[out_row] = x[x_row]``. None is the identity."""

    def column_dots(self, a: Tensor, b: Tensor) -> Tensor:
        """``(a * b).sum(0)`` in the compute dtype, with the same bits on every run."""


@cache
def _package(name: str) -> Kernels:
    return cast(Kernels, import_module(f"pyg_magna.kernels.{name}"))


def kernels_for(tensor: Tensor) -> Kernels:
    """Numba or Triton is imported here, on the first call that needs it."""
    return _package("cuda" if prepared.is_scheduled(tensor) else "cpu")
