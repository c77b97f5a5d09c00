"""Scaling node features, and holding them as dense or CSR matrices."""

import math
import warnings

import torch
from torch import Tensor

_SPARSE_BELOW = 0.15  # Features with a smaller share of non-zeros are multiplied as CSR.


class ColumnScaler(torch.nn.Module):
    """Maps each column to ``asinh((x - center) / scale)``, whatever its unit.

    ``center`` is the column's median, and ``scale`` the median distance from it among the entries
    that differ from it. So a column of mostly zeros keeps its zeros, and a rare word weighs no
    more than a common one. ``asinh`` is linear near 0 and logarithmic beyond, which tames counts.
    """

    center: Tensor
    scale: Tensor

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.register_buffer("center", torch.zeros(channels))
        self.register_buffer("scale", torch.ones(channels))

    def fit(self, x: Tensor) -> None:
        width = 64  # A few columns at a time, because each step copies them.
        for start in range(0, x.size(1), width):
            columns = x[:, start : start + width].T.contiguous()
            center = columns.median(dim=1).values
            distance = (columns - center.unsqueeze(1)).abs()
            scale = distance.masked_fill(distance == 0, math.nan).nanmedian(dim=1).values
            self.center[start : start + width] = center
            self.scale[start : start + width] = scale.nan_to_num(1.0)

    def forward(self, x: Tensor) -> Tensor:
        return ((x - self.center) / self.scale).clamp(-1e18, 1e18).asinh()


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
