"""What each option adds to a training step on the CPU."""

import json

import torch

from benchmarks import graphs, harness, peers
from benchmarks.speed import CASES
from pyg_magna import backend

# Arguments of the layer, and whether only MAGNA has them.
OPTIONS = {
    "plain": ({}, False),
    "dropout": ({"dropout": 0.5}, False),
    "8 edge features": ({"edge_dim": 8}, False),
    "returned attention": ({}, False),
    "new graph": ({}, False),
    "top-5": ({"top_k": 5}, True),
    "hop dropout": ({"hop_dropout": 0.2}, True),
    "learned decay": ({"theta": "learn"}, True),
    "gated hops": ({"theta": "gate"}, True),
    "recomputed": ({}, True),
}


def step_with(name, case, edge_index, nodes):
    conv, x, grad = case.build(nodes, "cpu", **OPTIONS[name][0])
    attr = conv.edge_dim and torch.randn(edge_index.size(1), conv.edge_dim)

    def forward(x):
        if name == "returned attention":
            return conv(x, edge_index, return_attention_weights=True)[0]
        return conv(x, edge_index.clone() if name == "new graph" else edge_index, attr)

    run = peers.recomputed(conv, edge_index, nodes) if name == "recomputed" else forward
    step = harness.training_step(run, conv, x, grad)
    step()
    return step


if __name__ == "__main__":
    args, rows = harness.arguments(__doc__).parse_args(), []
    for case in [*CASES["cpu"], harness.Case("GATv2", "FB15k-237", 8, 16)]:
        if case.graph in ("PubMed", "FB15k-237") and args.only in " ".join(map(str, case)):
            label, edge_index, nodes = graphs.load(case.graph, args.root)
            names = [
                name for name, (_, magna) in OPTIONS.items() if case.layer == "MAGNA" or not magna
            ]
            with backend("fused"):
                steps = {name: step_with(name, case, edge_index, nodes) for name in names}
                rows.append(
                    case.row(label, edge_index) | {"ms": harness.time_side_by_side(steps, "cpu", 1)}
                )
            print(json.dumps(rows[-1]), flush=True)
    harness.save(args.out, "options_cpu", "cpu", rows=rows)
