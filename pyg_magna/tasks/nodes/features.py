"""Holding node features as dense or CSR matrices."""

import warnings

import torch
from torch import Tensor

from pyg_magna.tasks.scaling import ColumnScaler  # noqa: F401  Pickles of 0.4.0 look for it here.

_SPARSE_BELOW = 0.15  # Features with a smaller share of non-zeros are multiplied as CSR.


def compressed(x: Tensor) -> Tensor:
    """``x`` as CSR if it is sparse enough for that to be quicker."""
    if x.count_nonzero() >= _SPARSE_BELOW * x.numel():
        return x
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Sparse CSR tensor support is in beta")
        csr = x.to_sparse_csr()
        # The cache of graphs reads the indices on every call, so they are kept short.
        index_dtype = torch.int32 if x.numel() < 2**31 else torch.int64
        ptr, column = (part.to(index_dtype) for part in (csr.crow_indices(), csr.col_indices()))
        return torch.sparse_csr_tensor(ptr, column, csr.values(), x.shape, check_invariants=False)


def scale_rows(x: Tensor, factor: Tensor) -> Tensor:
    if x.layout == torch.strided:
        return x * factor.unsqueeze(1)
    ptr, entries = x.crow_indices(), x.values()
    entries = entries * factor.repeat_interleave(ptr.diff(), output_size=len(entries))
    return torch.sparse_csr_tensor(ptr, x.col_indices(), entries, x.shape, check_invariants=False)
