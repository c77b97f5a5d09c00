"""One relational hop for a batch of queries, each with its own senders and relation vectors."""

from typing import NamedTuple, cast

import torch
from torch import Tensor
from torch_geometric.utils import cumsum, scatter

from pyg_magna import _compat
from pyg_magna.graph.relational import RelationalGraph
from pyg_magna.kernels.precision import compute_dtype
from pyg_magna.kernels.protocol import Paths, kernels_for
from pyg_magna.ops.dispatch import can_read_values, kernels_allowed
from pyg_magna.ops.library import Context, differentiable_gradients


class Reached(NamedTuple):
    """The nodes that each query has reached. A *cell* is ``query * nodes + node``."""

    cells: Tensor  # Of each row of the state.
    query: Tensor
    row: Tensor  # [queries, nodes]: each cell's row, or -1

    @classmethod
    def of(cls, cells: Tensor, *, num_queries: int, num_nodes: int) -> "Reached":
        row = cells.new_full((num_queries, num_nodes), -1, dtype=torch.int32)
        return cls(cells[:0], cells[:0], row).extended(cells)

    def extended(self, cells: Tensor) -> "Reached":
        """With further rows. ``row`` is shared, since earlier hops never read the new cells."""
        first, (_, nodes) = len(self.cells), self.row.shape
        rows = torch.arange(first, first + len(cells), dtype=torch.int32, device=cells.device)
        self.row.view(-1).index_copy_(0, cells, rows)
        query = cells.div(nodes, rounding_mode="trunc")
        return Reached(torch.cat([self.cells, cells]), torch.cat([self.query, query]), self.row)


class Messages(NamedTuple):
    """A hop's messages one by one, as the reference implementation takes them."""

    sender: Tensor  # A row of the senders' state.
    cell: Tensor  # The target.
    relation: Tensor  # query * types + type
    weight: Tensor


def paths_from(senders: Tensor, reached: Reached, graph: RelationalGraph, weight: Tensor) -> Paths:
    """``senders`` are rows of ``reached``, in the order of their queries."""
    queries = torch.arange(reached.row.size(0) + 1, device=senders.device)
    return Paths(
        edges=graph.edges,
        by_type=graph.by_type,
        source=graph.source,
        edge_type=graph.edge_type,
        weight=weight.to(compute_dtype(weight.dtype)),
        senders=reached.cells.index_select(0, senders),
        ptr=torch.searchsorted(reached.query.index_select(0, senders), queries),
        row=reached.row,
    )


def list_messages(paths: Paths) -> Messages:
    outgoing = paths.edges.outgoing
    query, node = paths.senders // outgoing.size, paths.senders % outgoing.size
    begin, degree = outgoing.ptr[node], outgoing.ptr.diff()[node].long()
    sender = torch.repeat_interleave(degree)
    edge = torch.arange(len(sender), device=sender.device) + (begin - cumsum(degree)[:-1])[sender]
    visible = paths.weight[edge] != 0
    sender, edge = sender[visible], edge[visible]
    return Messages(
        sender=sender,
        cell=query[sender] * outgoing.size + outgoing.neighbour[edge],
        relation=query[sender] * paths.by_type.incoming.size + paths.edge_type[edge],
        weight=paths.weight[edge],
    )


def new_targets(paths: Paths) -> Tensor:
    """The cells that this hop is the first to reach, in ascending order."""
    if kernels_allowed(paths.weight) and can_read_values(paths.weight):
        return kernels_for(paths.weight).new_targets(paths)
    cells = list_messages(paths).cell.unique()
    return cells[paths.row.view(-1)[cells] < 0]


def path_hop(state: Tensor, relation: Tensor, paths: Paths, cells: Tensor) -> Tensor:
    """At each of ``cells``, the sum of ``weight * state[sender] * relation[query, type]``.

    It keeps no tensor of messages, forward or backward. ``weight`` gets no gradient.
    """
    out = _apply(state.contiguous(), relation.contiguous(), paths, cells)
    return out.to(torch.result_type(state, relation))


class _PathHop(torch.autograd.Function):
    """Its sizes depend on the data, so nothing traces it, and it needs no registered operator."""

    @staticmethod
    def forward(
        ctx: Context, state: Tensor, relation: Tensor, paths: Paths, cells: Tensor
    ) -> Tensor:
        ctx.save_for_backward(state, relation)
        ctx.rest = (paths,)
        return kernels_for(state).path_hop(paths=paths, state=state, relation=relation, cells=cells)

    @staticmethod
    def backward(ctx: Context, grad: Tensor) -> tuple[Tensor | None, ...]:  # type: ignore[override]
        (state, relation), (paths,) = cast(tuple[Tensor, ...], ctx.saved_tensors), ctx.rest
        if torch.is_grad_enabled() or not can_read_values(grad):
            listed = list_messages(paths)

            def reference(state: Tensor, relation: Tensor) -> Tensor:
                terms = state[listed.sender] * relation.flatten(0, 1)[listed.relation]
                target = paths.row.view(-1)[listed.cell].long()
                return scatter(terms * listed.weight[:, None], target, dim_size=len(grad))

            with torch.enable_grad():
                return *differentiable_gradients(reference, [state, relation], grad), None, None
        grads = kernels_for(state).path_hop_backward(
            paths=paths, state=state, relation=relation, grad=grad.contiguous()
        )
        return *grads, None, None


_apply = _compat.direct_apply(_PathHop)
