"""The operator behind every layer: scores, a softmax over each node's edges, then K hops."""

from pyg_magna.ops.propagate.arguments import Operands, Settings
from pyg_magna.ops.propagate.calls import edge_softmax, propagate, propagate_with_attention

__all__ = ["Operands", "Settings", "edge_softmax", "propagate", "propagate_with_attention"]
