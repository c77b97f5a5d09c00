"""Recognising a run's own nodes in new data."""

import torch
from torch import Tensor

from pyg_magna.tasks.data.edges import contained, pair_keys
from pyg_magna.tasks.data.form import GraphData


def same_nodes(new: GraphData, own: GraphData) -> Tensor:
    """For each node of ``new``, its number in ``own``, or -1.

    A node is the same if it has the same id, or without ids the same number and features. Another
    graph may reuse those, so at least half of the old edges between these nodes must remain.
    """
    (graph,), (old,) = new.graphs, own.graphs
    if new is own:
        return torch.arange(len(graph.x))
    places = torch.full((len(graph.x),), -1)
    if new.ids is not None and own.ids is not None:
        number = {name: k for k, name in enumerate(own.ids)}
        places = torch.tensor([number.get(name, -1) for name in new.ids])
    else:
        shared = min(new.rows or len(graph.x), own.rows or len(old.x))
        same = (graph.x[:shared] == old.x[:shared]).all(1) | own.form.featureless
        places[:shared] = torch.arange(shared).where(same, -1)
        if new.rows is not None and own.rows is not None:
            # The other node types have shifted, so these nodes' degrees vouch for the graph.
            degrees = [g.edge_index[1].bincount(minlength=shared)[:shared] for g in (graph, old)]
            return places if (degrees[0] >= degrees[1]).float().mean() > 0.9 else places.fill_(-1)

    moved = torch.full((len(old.x),), -1)
    moved[places[places >= 0]] = (places >= 0).nonzero().squeeze(1)
    old_edges = moved[old.edge_index]
    old_edges = old_edges[:, (old_edges >= 0).all(0)]
    remain = contained(pair_keys(old_edges), pair_keys(graph.edge_index))
    return places if 2 * remain.sum() >= max(len(remain), 1) else places.fill_(-1)
