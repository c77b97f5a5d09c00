"""PyG's own models before and after ``accelerate``: a whole step, with the optimiser.

Every step gets new tensors, as it would from a loader, so no prepared graph is used twice.
"""

import copy
import itertools
import json

import torch
import torch.nn.functional as F
import torch_geometric.nn as pyg
from torch_geometric.datasets import Planetoid

from benchmarks import graphs, harness
from pyg_magna import accelerate


def cora(root):
    """The two layers of PyG's GAT example."""
    _, edge_index, nodes = graphs.load("Cora", root)
    x = torch.rand(nodes, 1433) if root is None else Planetoid(root, "Cora")[0].x
    y = torch.randint(7, (nodes,))
    model = pyg.GAT(1433, 64, 2, 7, dropout=0.6, act="elu", heads=8)
    return model, [(edge_index,)], lambda model, edges: F.cross_entropy(model(x, edges), y)


def molecule_batches():
    """Batches of 24 to 40 generated molecules of 25 atoms."""
    for count in range(24, 41):
        edge_index, nodes = graphs.generate("molecules", 52 * count)
        attr, batch = torch.randn(edge_index.size(1), 8), torch.arange(nodes) // 25
        yield torch.randn(nodes, 32), edge_index, attr, batch


def molecules(v2):
    def loss(model, x, edge_index, attr, batch):
        return pyg.global_mean_pool(model(x, edge_index, edge_attr=attr), batch).square().mean()

    return pyg.GAT(32, 64, 4, 1, heads=4, edge_dim=8, v2=v2), list(molecule_batches()), loss


def attentive_fp():
    model = pyg.AttentiveFP(32, 64, 1, edge_dim=8, num_layers=3, num_timesteps=2)
    return model, list(molecule_batches()), lambda model, *batch: model(*batch).square().mean()


def link_prediction():
    """A GAT encoder on 200,000 edges, and a dot product on 4,096 edges and as many random pairs."""

    def loss(model, edge_index, pairs):
        z = model(x, edge_index)
        logits = (z.index_select(0, pairs[0]) * z.index_select(0, pairs[1])).sum(1)
        return F.binary_cross_entropy_with_logits(logits, labels)

    x, labels, batches = torch.randn(20_000, 64), (torch.arange(8192) < 4096).float(), []
    for seed in range(4):
        edges = graphs.power_law(20_000, 204_096, seed=seed)
        pairs = torch.cat([edges[:, :4096], torch.randint(20_000, (2, 4096))], 1)
        batches.append((edges[:, 4096:], pairs))
    return pyg.GAT(64, 64, 2, heads=4), batches, loss


def heterogeneous():
    """Two node types of 10,000 nodes, and three edge types of 70,000 edges."""
    kinds = [("user", "knows", "user"), ("user", "buys", "item"), ("item", "suits", "user")]
    x = {"user": torch.randn(10_000, 64), "item": torch.randn(10_000, 64)}
    model = pyg.to_hetero(pyg.GAT((64, 64), 64, 2, heads=4, add_self_loops=False), (list(x), kinds))
    batches = [
        [graphs.power_law(10_000, 70_000, seed=3 * k + j) for j in range(3)] for k in range(4)
    ]

    def loss(model, *edges):
        out = model(x, dict(zip(kinds, edges, strict=True)))
        return sum(z.square().mean() for z in out.values())

    return model, batches, loss


def cases(root):
    return {
        "GAT on Cora": lambda: cora(root),
        "GAT with edge features, on molecules": lambda: molecules(v2=False),
        "GATv2 with edge features, on molecules": lambda: molecules(v2=True),
        "AttentiveFP, on molecules": attentive_fp,
        "Link prediction with GAT": link_prediction,
        "GAT through `to_hetero`": heterogeneous,
    }


def training_step(model, batches, loss):
    optimizer, loader = torch.optim.Adam(model.parameters(), 1e-4), itertools.cycle(batches)

    def step():
        optimizer.zero_grad()
        loss(model, *[tensor.clone() for tensor in next(loader)]).backward()
        optimizer.step()

    step()
    return step


if __name__ == "__main__":
    args, rows = harness.arguments(__doc__).parse_args(), []
    for name, build in cases(args.root).items():
        if args.only in name:
            torch.manual_seed(0)
            model, batches, loss = build()
            models = {"pyg_magna": accelerate(copy.deepcopy(model)), "PyG": model}
            losses = [[loss(each.eval(), *batches[0]).detach()] for each in models.values()]
            harness.check_agreement("PyG", *losses)
            steps = {k: training_step(each.train(), batches, loss) for k, each in models.items()}
            rows.append({"model": name, "ms": harness.time_side_by_side(steps, "cpu", 2)})
            print(json.dumps(rows[-1]), flush=True)
    harness.save(args.out, "models_cpu", "cpu", rows=rows)
