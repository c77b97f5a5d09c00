"""A CPU training step of RMAGNAConv on FB15k-237 with inverse triples: 8 heads x 16, K=6."""

import json
from pathlib import Path

import torch
from torch_geometric.datasets import FB15k_237
from torch_geometric.nn import RGATConv

from benchmarks import harness, peers
from pyg_magna import backend
from pyg_magna.nn import MAGNAConv, RMAGNAConv

HEADS, CHANNELS, WIDTH, RELATIONS = 8, 16, 128, 474
SUBGRAPH = 20_000  # RGATConv makes a weight matrix per edge: 36 GB for the whole graph.


def measure(label, edge_index, edge_type, nodes, with_peers):
    torch.manual_seed(0)
    conv = RMAGNAConv(WIDTH, CHANNELS, RELATIONS, heads=HEADS)
    x, grad = torch.randn(nodes, WIDTH, requires_grad=True), torch.randn(nodes, WIDTH)
    steps = {
        "RMAGNAConv": harness.training_step(lambda x: conv(x, edge_index, edge_type), conv, x, grad)
    }
    expected = steps["RMAGNAConv"]()
    if with_peers:
        untyped = MAGNAConv(WIDTH, CHANNELS, HEADS)
        steps["MAGNAConv"] = harness.training_step(
            lambda x: untyped(x, edge_index), untyped, x, grad
        )
        for name, builder in peers.available("cpu").items():
            steps[name] = harness.training_step(
                builder(conv, edge_index, nodes, edge_type), conv, x, grad
            )
            harness.check_agreement(name, steps[name](), expected)
        steps["MAGNAConv"]()
    else:
        rgat = RGATConv(WIDTH, CHANNELS, RELATIONS, heads=HEADS)
        name = "RGATConv (one hop, another model)"
        steps[name] = harness.training_step(lambda x: rgat(x, edge_index, edge_type), rgat, x, grad)
        steps[name]()
    row = {"graph": label, "ms": harness.time_side_by_side(steps, "cpu", 2)}
    print(json.dumps(row), flush=True)
    return row


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    args = parser.parse_args()
    if args.root is None:
        parser.error("this benchmark needs --root")
    data = FB15k_237(str(Path(args.root) / "FB15k_237"))[0]
    edges = torch.cat([data.edge_index, data.edge_index.flip(0)], 1)
    types = torch.cat([data.edge_type, data.edge_type + RELATIONS // 2])
    some = torch.randperm(len(types), generator=torch.Generator().manual_seed(0))[:SUBGRAPH]
    with backend("fused"):
        rows = [
            measure("FB15k-237", edges, types, data.num_nodes, True),
            measure(
                f"{SUBGRAPH:,} of its edges", edges[:, some], types[some], data.num_nodes, False
            ),
        ]
    harness.save(args.out, "relations_cpu", "cpu", rows=rows)
