"""Triton kernels. :class:`pyg_magna.ops.kernels.Kernels` says what each one does."""

from pyg_magna.ops.cuda.elementwise import dot, drop, empty, move_rows
from pyg_magna.ops.cuda.hop import hop, hop_backward
from pyg_magna.ops.cuda.scores import scores, scores_backward
from pyg_magna.ops.cuda.softmax import softmax, softmax_backward

__all__ = [
    "dot",
    "drop",
    "empty",
    "hop",
    "hop_backward",
    "move_rows",
    "scores",
    "scores_backward",
    "softmax",
    "softmax_backward",
]
