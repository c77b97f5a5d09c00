"""Steps of many random walks at once, weighted by the type of each neighbour."""

import torch
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna.graph.adjacency import check_endpoints, endpoints


class Walker:
    """A step draws a type, then a neighbour of that type, so a hub costs no more than a leaf."""

    def __init__(self, adj: Adj, node_type: Tensor, num_types: int) -> None:
        source, target = (nodes.long() for nodes in endpoints(adj))
        size = len(node_type)
        check_endpoints(source, target, size, size)
        # A node with no neighbour gets a loop, and so stays put.
        stuck = (source.bincount(minlength=size) == 0).nonzero().squeeze(1)
        source, target = torch.cat([source, stuck]), torch.cat([target, stuck])
        group = source * num_types + node_type[target]
        counts = group.bincount(minlength=size * num_types)
        self.counts = counts.view(size, num_types)
        self.begins = (counts.cumsum(0) - counts).view(size, num_types)
        self.neighbours = target[group.argsort(stable=True)]

    def step(self, node: Tensor, rank: Tensor) -> tuple[Tensor, Tensor]:
        """Each walk's next node, drawn in proportion to ``exp(rank)`` of its type, and the log of
        its probability."""
        counts = self.counts.index_select(0, node)
        weights = torch.where(counts > 0, rank.float(), -torch.inf).softmax(1)
        reach = (weights.detach() * counts).cumsum(1)
        # Counting down from the total keeps the draw above zero, and so off the absent types.
        draw = reach[:, -1:] * (1 - torch.rand_like(reach[:, -1:]))
        kind = torch.where(draw.isnan(), counts.argmax(1, True), (reach < draw).sum(1, True))
        within = torch.randint_like(node, 2**62) % counts.gather(1, kind).squeeze(1)
        probability = weights.gather(1, kind).squeeze(1) / (weights * counts).sum(1)
        return self.neighbours[self.begins[node, kind.squeeze(1)] + within], probability.log()
