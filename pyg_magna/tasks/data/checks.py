"""Checking the graphs and labels that a task is given."""

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.data.storage import BaseStorage
from torch_geometric.typing import Adj, SparseTensor

from pyg_magna.errors import UsageError
from pyg_magna.graph import check_edges, endpoints
from pyg_magna.graph.adjacency import check_endpoints, is_edge_list

MAX_CLASSES = 100_000


def tensor(store: Data | BaseStorage, name: str) -> Tensor | None:
    """An attribute as a dense tensor on the CPU, whether it is one, an array or a list."""
    value = store[name] if name in store else None  # noqa: SIM401
    if value is None or isinstance(value, Tensor):
        return None if value is None else value.detach().cpu().to_dense()
    try:
        return torch.from_numpy(np.array(value.toarray() if hasattr(value, "toarray") else value))
    except (TypeError, ValueError):
        raise UsageError(f"'{name}' must hold numbers (got {type(value).__name__})") from None


def matrix(store: Data | BaseStorage, name: str, *, rows: int | None = None) -> Tensor | None:
    """An attribute as finite fp32 features. One number a row is one column."""
    if (value := tensor(store, name)) is None:
        return None
    value = value.float().unsqueeze(1) if value.dim() == 1 else value.float()
    extremes = torch.stack(value.aminmax()) if value.numel() else value  # Spares a large copy.
    if value.dim() != 2 or not extremes.isfinite().all():
        raise UsageError(f"'{name}' must be a matrix of finite numbers")
    if rows not in (None, len(value)):
        raise UsageError(f"'{name}' must have {rows:,} rows (got {len(value):,})")
    return value


def edge_list(store: Data | BaseStorage) -> tuple[Tensor, Tensor | None]:
    """The edges, and the values of a sparse matrix unless they are all 1."""
    adj: Adj | None = store["adj_t"] if "adj_t" in store else None  # noqa: SIM401
    if "edge_index" in store:
        given = store["edge_index"]
        adj = given if isinstance(given, Tensor | SparseTensor) else tensor(store, "edge_index")
    if adj is None:
        raise UsageError("the data needs a tensor 'edge_index'")
    adj = adj.cpu().coalesce() if getattr(adj, "is_sparse", None) is True else adj.cpu()
    try:
        check_edges(adj, torch.device("cpu"))
    except ValueError as error:
        raise UsageError(str(error)) from None
    values = None
    if not is_edge_list(adj):
        values = adj.storage.value() if isinstance(adj, SparseTensor) else adj.values()
    return torch.stack(endpoints(adj)), None if values is None or (values == 1).all() else values


def check_ends(edge_index: Tensor, *, sources: int, targets: int) -> None:
    """Once graphs are joined, a stray index would point into the next one."""
    try:
        check_endpoints(edge_index[0], edge_index[1], sources, targets)
    except IndexError as error:
        raise UsageError(str(error)) from None


def count_classes(labels: Tensor) -> int:
    """``labels`` holds a class number per item, or a row of zeros and ones."""
    whole = (labels == labels.long()) & (labels >= 0)
    if not whole.all() or (labels.dim() == 2 and labels.max() > 1):
        raise UsageError("'y' must hold class numbers from 0, or rows of zeros and ones")
    classes = labels.size(1) if labels.dim() == 2 else int(labels.max()) + 1
    if classes > MAX_CLASSES:
        raise UsageError(
            f"'y' calls for {classes:,} classes, and the limit is {MAX_CLASSES:,}; "
            "number the classes from 0 without gaps, or pass --task regression"
        )
    return classes
