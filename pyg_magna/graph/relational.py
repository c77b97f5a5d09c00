"""A knowledge graph's facts as edges in both directions, prepared for hops from a query."""

from functools import partial
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.graph.adjacency import check_endpoints, check_range
from pyg_magna.graph.build import build
from pyg_magna.graph.cache import remembered
from pyg_magna.graph.prepared import Index


class RelationalGraph(NamedTuple):
    """The edges are sorted by source, then by type. A *group* is one source's edges of one type.

    The inverse of the relation ``r`` has the type ``r + num_relations``.
    """

    source: Tensor  # [edges]
    edge_type: Tensor  # [edges]
    fact: Tensor  # [edges]: the position, as given, of the fact behind the edge
    group: Tensor  # [edges]
    inverse_group: Tensor  # [edges]: the group of the edge that runs the other way
    groups: Tensor  # [2, groups]: type and source
    edges: Index
    by_type: Index  # Its incoming rows list the edges of each type.

    @property
    def nbytes(self) -> int:
        """An upper estimate: each of the two indexes holds about five numbers per edge."""
        return self.groups.nbytes + 15 * self.source.nbytes + 64 * self.edges.outgoing.size


def prepare_relational(
    edge_index: Tensor, edge_type: Tensor, *, num_nodes: int, num_relations: int
) -> RelationalGraph:
    """Built on first sight and after every edit."""
    make = partial(_build, edge_index, edge_type, num_nodes, num_relations)
    return remembered((edge_index, edge_type), (num_nodes, num_relations), make)


def _build(
    edge_index: Tensor, edge_type: Tensor, num_nodes: int, num_relations: int
) -> tuple[RelationalGraph, int]:
    check_endpoints(edge_index[0], edge_index[1], num_nodes, num_nodes)
    check_range("edge_type", "relation", edge_type, num_relations)
    (head, tail), relation, facts = edge_index.long(), edge_type.long(), len(edge_type)
    types = 2 * num_relations
    keys = torch.cat([head * types + relation, tail * types + relation + num_relations])
    keys, order = keys.sort(stable=True)
    distinct, group = keys.unique_consecutive(return_inverse=True)
    as_given = torch.empty_like(group).index_copy_(0, order, group)
    source, edge_type = (keys // types).int(), (keys % types).int()
    graph = RelationalGraph(
        source=source,
        edge_type=edge_type,
        fact=order.where(order < facts, order - facts).int(),
        group=group.int(),
        inverse_group=as_given.roll(facts)[order].int(),
        groups=torch.stack([distinct % types, distinct // types]),
        edges=build(source, torch.cat([tail, head])[order], num_nodes, num_nodes, "none").unpack(),
        by_type=build(torch.zeros_like(source), edge_type, 1, types, "none").unpack(),
    )
    return graph, 2 * facts
