"""The prepared graph that every kernel reads, with its validation and its cache."""

from pyg_magna.graph.adjacency import check_edges, endpoints, num_edges
from pyg_magna.graph.preparation import prepare, prepare_types
from pyg_magna.graph.prepared import SEGMENT, Graph, Index, Loops, Rows

__all__ = [
    "SEGMENT",
    "Graph",
    "Index",
    "Loops",
    "Rows",
    "check_edges",
    "endpoints",
    "num_edges",
    "prepare",
    "prepare_types",
]
