"""Reading and checking the forms in which PyG passes a graph."""

import torch
from torch import Tensor
from torch_geometric import EdgeIndex
from torch_geometric.index import ptr2index
from torch_geometric.typing import Adj, SparseTensor

from pyg_magna import _compat

_INDEX_DTYPES = (torch.int64, torch.int32, torch.int16, torch.int8, torch.uint8)


def is_edge_list(adj: Adj) -> bool:
    return isinstance(adj, Tensor) and adj.layout == torch.strided


def index_tensors(adj: Adj) -> tuple[Tensor, ...]:
    """The dense tensors that hold the structure of ``adj``, without a copy."""
    if isinstance(adj, SparseTensor):
        return adj.storage.col(), adj.storage.row()
    if isinstance(adj, EdgeIndex):
        # Its cached pointers go stale on edits and its sort order is unchecked: use neither.
        return (adj.as_tensor(),)
    if adj.layout == torch.sparse_coo:
        return (_compat.coo_indices(adj),)
    if adj.layout == torch.sparse_csr:
        return adj.col_indices(), adj.crow_indices()
    if adj.layout == torch.sparse_csc:
        return adj.ccol_indices(), adj.row_indices()
    return (adj,)


def endpoints(adj: Adj) -> tuple[Tensor, Tensor]:
    """Each edge's source and target. A sparse matrix has one row per target, as in PyG."""
    if is_edge_list(adj):
        (index,) = index_tensors(adj)
        return index[0], index[1]
    if isinstance(adj, SparseTensor):
        return adj.storage.col(), adj.storage.row()
    if adj.layout == torch.sparse_csr:
        return adj.col_indices(), ptr2index(adj.crow_indices(), output_size=num_edges(adj))
    if adj.layout == torch.sparse_csc:
        return ptr2index(adj.ccol_indices(), output_size=num_edges(adj)), adj.row_indices()
    target, source = _compat.coo_indices(adj)
    return source, target


def num_edges(adj: Adj) -> int:
    if isinstance(adj, SparseTensor):
        return adj.nnz()
    return (adj.row_indices() if adj.layout == torch.sparse_csc else index_tensors(adj)[0]).size(-1)


def check_edges(adj: Adj, device: torch.device) -> None:
    """Check the type, shape and device of ``adj``. Reads none of its values."""
    if not isinstance(adj, (Tensor, SparseTensor)):
        raise ValueError(f"'edge_index' must be a tensor (got {type(adj).__name__})")
    if is_edge_list(adj):
        if adj.dtype not in _INDEX_DTYPES:
            raise ValueError(f"'edge_index' must hold integers (got {adj.dtype})")
        if adj.dim() != 2 or adj.size(0) != 2:
            raise ValueError(f"'edge_index' must have shape [2, E] (got {list(adj.shape)})")
    elif isinstance(adj, Tensor) and adj.layout not in (
        torch.sparse_coo,
        torch.sparse_csr,
        torch.sparse_csc,
    ):
        raise ValueError(f"'edge_index' must be dense, COO, CSR or CSC (got {adj.layout})")
    found = adj.device() if isinstance(adj, SparseTensor) else adj.device
    if found != device:
        raise ValueError(f"'edge_index' is on {found}, but 'x' is on {device}")


def check_range(name: str, what: str, index: Tensor, size: int) -> None:
    """Raise unless every entry of ``index`` lies in [0, size). Waits for the device."""
    if index.numel() == 0:
        return
    low, high = map(int, torch.aminmax(index))
    if low < 0 or high >= size:
        raise IndexError(
            f"'{name}' holds the {what} {low if low < 0 else high}, outside the range [0, {size})"
        )


def check_endpoints(source: Tensor, target: Tensor, num_sources: int, num_targets: int) -> None:
    check_range("edge_index", "source node", source, num_sources)
    check_range("edge_index", "target node", target, num_targets)
