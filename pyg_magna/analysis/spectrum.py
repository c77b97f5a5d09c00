"""The eigenvalues of the attention matrix, before and after diffusion."""

from typing import Any, NamedTuple

import torch
from numpy.polynomial.polynomial import polyval
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna.analysis.attention import read_attention
from pyg_magna.analysis.checks import count_nodes, whole_number


class Spectrum(NamedTuple):
    before: Tensor  # [N], complex, by falling real part
    after: Tensor  # What each of them becomes.


def attention_spectrum(
    conv: torch.nn.Module,
    x: Tensor,
    edge_index: Adj,
    *,
    head: int = 0,
    channel: int = 0,
    max_nodes: int = 4000,
    **inputs: Any,
) -> Spectrum:
    """The eigenvalues of one head's ``A`` and of ``sum_k theta_k A^k``, on the CPU.

    This needs the dense matrix and cubic time, so a graph of more than ``max_nodes`` nodes is
    refused before anything runs. With ``theta="gate"``, the sum is that of the head's ``channel``.
    """
    if (size := count_nodes(x)) > whole_number("max_nodes", max_nodes, 0):
        raise ValueError(
            f"'x' has {size:,} nodes, but 'max_nodes' is {max_nodes:,}: the spectrum would need "
            f"about {16 * size**2 / 1e9:,.1f} GB. Take a subgraph, or raise 'max_nodes'"
        )
    attention = read_attention(conv, x, edge_index, **inputs).of_head(head)
    before = torch.linalg.eigvals(torch.from_numpy(attention.matrix().toarray()))
    before = before[before.real.argsort(descending=True, stable=True)]
    # A polynomial of a matrix has that polynomial of its eigenvalues, diagonalisable or not.
    return Spectrum(before, torch.as_tensor(polyval(before.numpy(), attention.decay(channel))))
