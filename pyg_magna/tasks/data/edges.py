"""Letting an edge that is listed once inform both its ends."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import degree

EDGE_DATA = "edge_weight", "edge_attr"


def pair_keys(edge_index: Tensor) -> np.ndarray:
    """One number per edge, which sorts by target and then by source."""
    source, target = edge_index.cpu().long().numpy()
    return target << 32 | source


def contained(keys: np.ndarray, among: np.ndarray) -> np.ndarray:
    """``np.isin``, several times quicker on millions of keys of which all or few are found."""

    def search(wanted: np.ndarray, ordered: np.ndarray) -> np.ndarray:
        if len(ordered) == 0:
            return np.zeros(len(wanted), bool)
        return ordered.take(ordered.searchsorted(wanted), mode="clip") == wanted

    ordered = np.sort(keys)
    found = search(ordered, np.sort(among))
    if 2 * found.sum() > len(keys):
        return ~search(keys, ordered[~found])
    return search(keys, ordered[found])


def stable_order(keys: np.ndarray) -> np.ndarray:
    """A stable ``argsort``. NumPy's unstable one is several times quicker, and ties are few."""
    order = keys.argsort()
    repeats = np.diff(keys[order]) == 0
    tied = np.flatnonzero(np.r_[repeats, False] | np.r_[False, repeats])
    order[tied] = order[tied][np.lexsort((order[tied], keys[order[tied]]))]
    return order


def one_way(edge_index: Tensor, *, kind: np.ndarray | int = 0) -> Tensor:
    """The positions of the edges that have no reverse with the same hash ``kind``."""
    has_reverse = contained(pair_keys(edge_index.flip(0)) ^ kind, pair_keys(edge_index) ^ kind)
    return torch.from_numpy(np.flatnonzero(~has_reverse))


def add_reverses(graph: Data, positions: Tensor) -> None:
    """Append the reverses of these edges, with the same weights and features."""
    if len(positions) == 0:
        return
    for name in EDGE_DATA:
        if name in graph:
            graph[name] = torch.cat([graph[name], graph[name][positions]])
    graph.edge_index = torch.cat([graph.edge_index, graph.edge_index[:, positions].flip(0)], 1)


def log_degree(edge_index: Tensor, num_nodes: int) -> Tensor:
    """The one feature of a node that has none."""
    return degree(edge_index[1].long(), num_nodes, torch.float).log1p().unsqueeze(1)


def describe_edges(*, listed: int, added: int, directed: bool) -> str:
    if directed:
        return f"edges: {listed:,}, each informing only its destination"
    return f"edges: {listed:,}, and {added:,} reverses added (--directed adds none)"
