"""How far each node's attention is from uniform."""

from typing import Any

import torch
from torch import Tensor
from torch_geometric.typing import Adj
from torch_geometric.utils import degree, scatter

from pyg_magna.analysis.attention import read_attention


def attention_discrepancy(
    conv: torch.nn.Module, x: Tensor, edge_index: Adj, **inputs: Any
) -> Tensor:
    r"""The discrepancy :math:`\|A_i - U_i\|_2 / d_i` of every node and head, ``[N, H]``.

    :math:`A_i` holds the one-hop attention on the :math:`d_i` edges that enter node i, added loops
    included, and :math:`U_i` holds :math:`1 / d_i` for each. A node without an edge gets 0.
    """
    attention = read_attention(conv, x, edge_index, **inputs)
    target, weight, size = attention.target, attention.weight, attention.num_nodes
    count = degree(target, size, weight.dtype).clamp(min=1).unsqueeze(1)
    return scatter((weight - 1 / count[target]).square(), target, 0, size, "sum").sqrt() / count
