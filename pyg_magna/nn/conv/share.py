"""The part of a call that this process computes. Unless the model is sharded, that is all of it.

Under :func:`pyg_magna.distributed.shard`, a process holds some *rows* of the node tensors for the
dense steps, and all nodes for some *heads* while it passes messages.
"""

import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from torch import Tensor

from pyg_magna.graph import Graph
from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.propagate import Operands, Settings, propagate


class Share:
    """That of a lone process."""

    def num_nodes(self, rows: int) -> int:
        """Of the whole graph, of which this process holds so many rows."""
        return rows

    def own_rows(self, x: Tensor) -> Tensor:
        """Of a tensor that has a row for every node."""
        return x

    def own_heads(self, x: Tensor, dim: int) -> Tensor:
        """Of a tensor that has an equal block for every head along ``dim``."""
        return x

    def to_heads(self, *tensors: Tensor) -> Sequence[Tensor]:
        """From the own rows of ``[nodes, H * C]`` tensors to all rows of the own heads."""
        return tensors

    def to_rows(self, x: Tensor) -> Tensor:
        """The inverse of :meth:`to_heads`."""
        return x

    def drop_weights(self, alpha: Tensor, p: float) -> Tensor:
        """Dropout on the own heads' attention weights."""
        return dropout(alpha, p, training=True)

    def propagate(self, graph: Graph, operands: Operands, settings: Settings) -> Tensor:
        """The operator, from own rows to own rows. The ``edge_score`` is that of the own heads."""
        return propagate(graph, operands, settings)

    def allow_reference(self, x: Tensor, reason: str | None) -> None:
        """Raise if the reference implementation cannot run on this share."""


class _Current(threading.local):
    def __init__(self) -> None:
        self.share = Share()


_current = _Current()


def current_share() -> Share:
    return _current.share


@contextmanager
def computing(share: Share) -> Iterator[None]:
    """Have the layers that this thread calls compute only ``share``."""
    previous, _current.share = _current.share, share
    try:
        yield
    finally:
        _current.share = previous
