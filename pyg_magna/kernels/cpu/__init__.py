"""Numba kernels. :class:`pyg_magna.kernels.protocol.Kernels` says what each one does."""

from pyg_magna.kernels.cpu.elementwise import column_dots, drop, move_rows
from pyg_magna.kernels.cpu.hop import hop, hop_backward
from pyg_magna.kernels.cpu.pairs import pair_scores
from pyg_magna.kernels.cpu.paths import new_targets, path_hop, path_hop_backward
from pyg_magna.kernels.cpu.runtime.memory import empty, scratch
from pyg_magna.kernels.cpu.scores import scores, scores_backward
from pyg_magna.kernels.cpu.softmax import softmax, softmax_backward

__all__ = [
    "column_dots",
    "drop",
    "empty",
    "hop",
    "hop_backward",
    "move_rows",
    "new_targets",
    "pair_scores",
    "path_hop",
    "path_hop_backward",
    "scratch",
    "scores",
    "scores_backward",
    "softmax",
    "softmax_backward",
]
