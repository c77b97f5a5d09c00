"""Triton kernels. :class:`pyg_magna.kernels.protocol.Kernels` says what each one does."""

from pyg_magna.kernels.cuda.elementwise import column_dots, drop, empty, move_rows, scratch
from pyg_magna.kernels.cuda.hop import hop, hop_backward
from pyg_magna.kernels.cuda.pairs import pair_scores
from pyg_magna.kernels.cuda.paths import new_targets, path_hop, path_hop_backward
from pyg_magna.kernels.cuda.scores import scores, scores_backward
from pyg_magna.kernels.cuda.softmax import softmax
from pyg_magna.kernels.cuda.softmax_backward import softmax_backward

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
