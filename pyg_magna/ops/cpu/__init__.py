"""Numba kernels. :class:`pyg_magna.ops.kernels.Kernels` says what each one does."""

from pyg_magna.ops.cpu.elementwise import dot, drop, move_rows
from pyg_magna.ops.cpu.hop import hop, hop_backward
from pyg_magna.ops.cpu.memory import empty
from pyg_magna.ops.cpu.scores import scores, scores_backward
from pyg_magna.ops.cpu.softmax import softmax, softmax_backward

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
