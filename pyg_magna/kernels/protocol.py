"""What a device must provide, and which package provides it."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import NamedTuple, Protocol, cast

import torch
from torch import Tensor

from pyg_magna.graph import Index, Rows, prepared
from pyg_magna.kernels.masks import Mask


class Gate(NamedTuple):
    """Turns a hop's message ``m`` to row ``i`` into the slope of ``leaky(own[i] + m)``."""

    own: Tensor
    slope: float


class Kernels(Protocol):
    """Tensors are contiguous. Node tensors are ``[rows, heads * channels]`` in any float dtype.
    Scores and weights are ``[rows or slots, heads]`` in the compute dtype."""

    def empty(self, shape: Sequence[int], dtype: torch.dtype, like: Tensor) -> Tensor:
        """An uninitialised tensor on the device of ``like``."""

    def scores(self, x: Tensor, atts: list[Tensor], use_tanh: bool, outs: list[Tensor]) -> None:
        """``out = (att * x).sum(-1)`` for one or two vectors, with ``tanh(x)`` if ``use_tanh``."""

    def scores_backward(
        self, x: Tensor, atts: list[Tensor], use_tanh: bool, grads: list[Tensor], grad_x: Tensor,
        accumulate: bool,
    ) -> Sequence[Tensor]:  # fmt: skip
        """Write or add to ``grad_x``, and return the gradients of ``atts``."""

    def pair_scores(
        self, rows: Rows, key: Tensor, query: Tensor, att: Tensor, slope: float | None, out: Tensor
    ) -> None:
        """By target, ``att . (key * query)``, or with a slope ``att . leaky(key + query)``."""

    def softmax(
        self, index: Index, source_score: Tensor | None, target_score: Tensor | None,
        pair_score: Tensor | None, edge_score: Tensor | None, mask: Tensor | None, slope: float,
        top_k: int | None, by_target: Tensor, by_source: Tensor | None,
    ) -> None:  # fmt: skip
        """Attention weights of the live slots, in both orders.

        ``pair_score`` is by target, and ``edge_score`` and ``mask`` are in the caller's order. In
        ``by_source`` a weight is negated where its score was not positive, so that backward needs
        no scores, masks or thresholds.
        """

    def softmax_backward(
        self, index: Index, by_source: Tensor, grad: Tensor, slope: float, grad_source: Tensor,
        grad_target: Tensor, keep: bool, grad_log_weight: Tensor | None,
    ) -> None:  # fmt: skip
        """Gradients of the node scores from ``grad``, that of the weights, in source order.

        With ``keep``, ``grad`` is overwritten with the gradient of each slot's own score.
        """

    def hop(
        self, rows: Rows, slot: Tensor, weights: Tensor | None, state: Tensor, value: Tensor,
        out: Tensor, carry: float, restart: float, gain: Tensor | None, mask: Mask,
        gate: Gate | None = None,
    ) -> None:  # fmt: skip
        """``out = carry * mask(weights) @ state + restart * gain * value``.

        Without ``weights`` each is 1 and there is one head. Without ``gain`` it is 1.
        """

    def hop_backward(
        self, rows: Rows, weights: Tensor, signed: bool, state: Tensor, grad: Tensor,
        grad_state: Tensor | None, grad_value: Tensor, value_started: bool,
        grad_weights: Tensor | None, weights_started: bool, carry: float, restart: float,
        gain: Tensor | None, mask: Mask,
    ) -> None:  # fmt: skip
        """All gradients of one hop, in one sweep over the outgoing rows.

        A gradient that has ``started`` is added to. Without ``grad_state``, the state is the value
        and its gradient joins ``grad_value``.
        """

    def drop(self, x: Tensor, out: Tensor, mask: Mask) -> None:
        """Dropout, where ``out`` may be ``x``."""

    def move_rows(self, x: Tensor, x_row: Tensor, out: Tensor, out_row: Tensor | None) -> None:
        """``out[out_row] = x[x_row]``, for two permutations. None is the identity."""

    def column_dots(self, a: Tensor, b: Tensor) -> Tensor:
        """``(a * b).sum(0)`` in the compute dtype, with the same bits on every run."""


@cache
def _package(name: str) -> Kernels:
    return cast(Kernels, import_module(f"pyg_magna.kernels.{name}"))


def kernels_for(tensor: Tensor) -> Kernels:
    """Numba or Triton is imported here, on the first call that needs it."""
    return _package("cuda" if prepared.is_scheduled(tensor) else "cpu")
