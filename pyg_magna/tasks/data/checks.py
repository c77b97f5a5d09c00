"""Checking the graphs and labels that a task is given."""

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data

from pyg_magna.errors import UsageError
from pyg_magna.graph import check_edges, endpoints
from pyg_magna.graph.adjacency import check_endpoints

MAX_CLASSES = 100_000


def checked_graph(data: object, *, normalize: bool) -> Data:
    """A copy with only ``x``, ``edge_index`` and ``y``, on the CPU.

    With ``normalize``, each node's features are scaled to an L1 norm of 1.
    """
    if not isinstance(data, Data):
        raise UsageError(f"a graph must be a Data object (got {type(data).__name__})")
    edge_index = data.edge_index
    if edge_index is None and "adj_t" in data:
        edge_index = torch.stack(endpoints(data.adj_t))
    for name, value in ("x", data.x), ("edge_index", edge_index), ("y", data.y):
        if not isinstance(value, Tensor):
            raise UsageError(f"the data needs a tensor '{name}'")
    x, edge_index = data.x.detach().cpu().to_dense().float(), edge_index.cpu()
    if x.dim() != 2 or not x.isfinite().all():
        raise UsageError("'x' must be a matrix of finite numbers")
    try:  # Once graphs are joined, a stray index would point into the next one.
        check_edges(edge_index, x.device)
        check_endpoints(*endpoints(edge_index), len(x), len(x))
    except (ValueError, IndexError) as error:
        raise UsageError(str(error)) from None
    x = F.normalize(x, p=1) if normalize else x
    return Data(x=x, edge_index=edge_index, y=data.y.cpu())


def count_classes(labels: Tensor) -> int:
    """``labels`` holds a class number per item, or a row of zeros and ones."""
    whole = (labels == labels.long()) & (labels >= 0)
    if not whole.all() or (labels.dim() == 2 and labels.max() > 1):
        raise UsageError("'y' must hold class numbers from 0, or rows of zeros and ones")
    classes = labels.size(1) if labels.dim() == 2 else int(labels.max()) + 1
    if classes > MAX_CLASSES:
        raise UsageError(
            f"'y' calls for {classes:,} classes, and the limit is {MAX_CLASSES:,}; "
            "number the classes from 0 without gaps"
        )
    return classes
