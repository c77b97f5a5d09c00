"""Sorting edges into rows."""

import pytest
import torch

from pyg_magna.graph import prepare


@pytest.mark.parametrize("nodes", [2**16 - 1, 2**16, 2**16 + 1])
def test_rows_list_their_slots_in_the_callers_order(nodes):
    # Few nodes, so that rows are long, among them the first and the last.
    edge_index = torch.tensor([0, 1, 300, nodes - 2, nodes - 1])[torch.randint(5, (2, 200))]
    index = prepare(edge_index, nodes, nodes, "replace").unpack()
    source, target = torch.cat([edge_index, torch.arange(nodes).expand(2, -1)], 1)
    live = [k for k in range(200) if source[k] != target[k]] + [*range(200, 200 + nodes)]
    order = sorted(live, key=target.tolist().__getitem__)
    assert index.num_live == len(live) and index.edge[: len(live)].tolist() == order
    assert torch.equal(index.incoming.ptr.diff(), target[live].bincount())
    assert torch.equal(index.outgoing.ptr.diff(), source[live].bincount())
    assert torch.equal(index.incoming.neighbour[: len(live)], source[order])
    assert torch.equal(index.outgoing.neighbour[index.slot[: len(live)]], target[order])
