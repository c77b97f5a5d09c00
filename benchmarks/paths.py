"""PathMAGNA on the CPU: its relational hop beside the peers', and whole training queries."""

import json
from functools import partial
from importlib.util import find_spec

import torch
from torch_geometric.nn import MessagePassing
from torch_geometric.utils import to_torch_csr_tensor

from benchmarks import harness, peers  # noqa: F401 (`peers` silences torch.sparse's warnings)
from pyg_magna.graph.relational import prepare_relational
from pyg_magna.ops.path_hop import Reached, path_hop, paths_from
from pyg_magna.tasks.data import datasets
from pyg_magna.tasks.setup import set_up
from pyg_magna.tasks.training.step import backward_step, make_optimizer

CHANNELS = 32
HOPS = {"fb15k-237": 4, "wn18rr": 4, "kinship": 32}  # Queries at once.
QUERIES = [("fb15k-237", 4, 512), ("fb15k-237", 4, None), ("wn18rr", 6, 512), ("kinship", 6, 512)]


class FixedProduct(torch.autograd.Function):
    """``matrix @ x``, with the transpose made beforehand."""

    @staticmethod
    def forward(ctx, matrix, transposed, x):
        ctx.transposed = transposed
        return matrix @ x

    @staticmethod
    def backward(ctx, grad):
        return None, None, ctx.transposed @ grad


def csr_sum(source, target, size):
    edges = torch.stack([target, source])
    pair = (
        to_torch_csr_tensor(edges, size=size),
        to_torch_csr_tensor(edges.flip(0), size=size[::-1]),
    )
    return partial(FixedProduct.apply, *pair)


def dgl_sum(source, target, size):
    import dgl

    graph = dgl.create_block((source.int(), target.int()), *size[::-1])
    return partial(dgl.ops.copy_u_sum, graph)


def grouped(summer, source, edge_type, target, nodes, types):
    """Sum per target and relation, multiply, and sum per target. No tensor has a row per edge."""
    groups, group = (target * types + edge_type).unique(return_inverse=True)
    numbers = torch.arange(len(groups))
    gather = summer(source, group, (len(groups), nodes))
    spread = summer(groups % types, numbers, (len(groups), types))
    collect = summer(numbers, groups // types, (nodes, len(groups)))
    return lambda state, relation: collect(gather(state) * spread(relation))


class PyGHop(MessagePassing):
    def forward(self, state, relation, edge_index, edge_type):
        return self.propagate(edge_index, state=state, factor=relation.index_select(0, edge_type))

    def message(self, state_j, factor):
        return state_j * factor


def step_of(forward, state, relation, grad):
    inputs = [x.contiguous().requires_grad_() for x in (state.clone(), relation.clone())]

    def step():
        out = forward(*inputs)
        return [out.detach(), *torch.autograd.grad(out, inputs, grad)]

    return step


def measure_hop(name, queries, root):
    """Every entity sends. The peers hold all queries of a node side by side, as suits them."""
    data = datasets.load(name, root)
    facts, nodes, types = data.train, len(data.entities), 2 * len(data.relations)
    graph = prepare_relational(
        facts[:, ::2].T, facts[:, 1], num_nodes=nodes, num_relations=types // 2
    )
    cells = torch.arange(queries * nodes)
    reached = Reached.of(cells, num_queries=queries, num_nodes=nodes)
    paths = paths_from(cells, reached, graph, torch.ones(2 * len(facts)))
    state, grad = torch.randn(2, queries * nodes, CHANNELS)
    relation = torch.randn(queries, types, CHANNELS)
    ours = step_of(partial(path_hop, paths=paths, cells=cells), state, relation, grad)

    def by_node(x):
        return x.view(queries, -1, CHANNELS).transpose(0, 1).flatten(1)

    edges = graph.source.long(), graph.edge_type.long(), graph.edges.outgoing.neighbour.long()
    forwards = {
        "torch.sparse": grouped(csr_sum, *edges, nodes, types),
        "PyG": partial(PyGHop(), edge_index=torch.stack(edges[::2]), edge_type=edges[1]),
    }
    if find_spec("dgl"):
        forwards["DGL"] = grouped(dgl_sum, *edges, nodes, types)
    steps = {"pyg_magna": ours}
    for peer, forward in forwards.items():
        steps[peer] = step_of(forward, *map(by_node, (state, relation, grad)))
        harness.check_agreement(peer, steps[peer](), map(by_node, ours()))
    return {"graph": name, "queries": queries, "ms": harness.time_side_by_side(steps, "cpu", 0.5)}


def measure_queries(name, hops, frontier, root):
    """Whole steps of the path model alone: the batch, the loss, backward and Adam."""
    options = {"num_hops": hops, "frontier": frontier, "embedding_channels": None}
    setup = set_up(name, preset="triples-path-magna", changes={"options": options}, root=root)
    task = setup.task(torch.device("cpu"))
    model = task.build_model()
    optimizer = make_optimizer(model, task.settings)

    def step():
        optimizer.zero_grad()
        backward_step(task, model, torch.randperm(task.num_items)[: task.batch_size])
        optimizer.step()

    for _ in range(10):  # The frontier's cost follows from the scores.
        step()
    (ms,) = harness.time_side_by_side({"step": step}, "cpu", 2).values()
    return {"graph": name, "hops": hops, "frontier": frontier, "ms": ms[1] / task.batch_size}


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    args = parser.parse_args()
    if args.root is None:
        parser.error("this benchmark needs --root")
    torch.manual_seed(0)
    hops = [measure_hop(name, queries, args.root) for name, queries in HOPS.items()]
    steps = [measure_queries(*case, args.root) for case in QUERIES]
    print(json.dumps(harness.save(args.out, "paths_cpu", "cpu", hops=hops, steps=steps)))
