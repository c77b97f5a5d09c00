"""Layers on drawn graphs, shapes and modes on the CPU, each beside its fastest peer."""

import json
import random

import torch

from benchmarks import graphs, harness, peers
from pyg_magna import backend

# Each group's changes to the choices that a case is drawn from.
CHOICES = {
    "layer": ["GAT", "MAGNA", "RMAGNA"],
    "graph": graphs.FAMILIES,
    "edges": [20_000, 60_000, 200_000],
    "shape": [(2, 32), (4, 16), (4, 64), (8, 8), (8, 32), (16, 16), (2, 128), (1, 512)],
    "K": [1, 2, 4, 6, 10, 20],
    "threads": [1, 2],
}
GROUPS = {
    "training": {},
    "odd or narrow": {
        "shape": [
            (1, 1),
            (1, 7),
            (1, 16),
            (1, 47),
            (3, 5),
            (5, 13),
            (16, 1),
            (8, 2),
            (7, 3),
            (6, 21),
        ]
    },
    "inference": {},
    "bf16": {},
    "new graph": {"shape": [(1, 32), (4, 16), (8, 8), (4, 64)], "K": [2, 4, 6]},
    "30 to 300 nodes": {
        "graph": ["grid", "molecules", "uniform"],
        "nodes": [30, 60, 120, 300],
        "shape": [(1, 16), (4, 16), (8, 8), (4, 64)],
        "K": [2, 4, 6],
    },
}
_MOST_NUMBERS = 3e8  # Edges x width x hops. PyG stores that many.
_DEGREES = {"grid": 8, "molecules": 2.1, "uniform": 10}


def draw(group, generator):
    while True:
        case = {name: generator.choice(among) for name, among in (CHOICES | GROUPS[group]).items()}
        case["K"] = 1 if case["layer"] == "GAT" else case["K"]
        if "nodes" in case:
            case["edges"] = round(case.pop("nodes") * _DEGREES[case["graph"]])
        if case["edges"] * case["shape"][0] * case["shape"][1] * case["K"] <= _MOST_NUMBERS:
            return case


def _builders(group):
    if group == "new graph":

        def fresh(conv, edge_index, nodes, edge_type):
            def forward(x):
                kinds = None if edge_type is None else edge_type.clone()
                return peers.ours(conv, edge_index.clone(), nodes, kinds)(x)

            return forward

        return {"pyg_magna": fresh, "PyG": peers.pyg_new_graph, "products": peers.products}
    others = peers.available("cpu")
    del others["PyG compiled"]  # Never the fastest in benchmarks.speed, and slow to build.
    if group == "bf16":
        del others["CSR"]  # torch.sparse has no bf16 on the CPU.
    if group == "30 to 300 nodes":
        others = {"PyG": peers.pyg}
    return {"pyg_magna": peers.ours, **others, "products": peers.products}


def measure(group, drawn, seconds):
    torch.set_num_threads(drawn["threads"])
    edge_index, nodes = graphs.generate(drawn["graph"], drawn["edges"])
    case = harness.Case(drawn["layer"], drawn["graph"], *drawn["shape"])
    kinds = (
        torch.randint(harness.RELATIONS, edge_index.shape[1:]) if case.layer == "RMAGNA" else None
    )
    conv, x, grad = case.build(nodes, "cpu", **({} if case.layer == "GAT" else {"K": drawn["K"]}))
    if group == "bf16":
        conv, x, grad = conv.bfloat16(), x.detach().bfloat16().requires_grad_(), grad.bfloat16()

    steps, expected = {}, None
    for name, builder in _builders(group).items():
        forward = builder(conv, edge_index, nodes, kinds)
        steps[name] = harness.training_step(forward, conv, x, grad)
        if group == "inference":
            steps[name] = torch.no_grad()(lambda forward=forward: [forward(x)])
        found = steps[name]()
        expected = expected or found
        if name != "products" and group != "bf16":  # The peers' bf16 sums drift too far to check.
            # In narrow layers a gradient can be zero but for rounding, so it gets a floor.
            harness.check_agreement(name, found, expected, 2e-2, 1e-3 * expected[0].norm())

    # A peer over twice as slow as another cannot be the fastest, and would take most of the time.
    once = {name: harness.milliseconds(step) for name, step in steps.items()}
    best = min(ms for name, ms in once.items() if name not in ("pyg_magna", "products"))
    close = {
        n: step for n, step in steps.items() if once[n] < 2 * best or n in ("pyg_magna", "products")
    }
    row = case.row(case.graph, edge_index) | {"nodes": nodes, "group": group}
    row |= {"K": drawn["K"], "threads": drawn["threads"]}
    return row | {"ms": harness.time_side_by_side(close, "cpu", seconds, rounds=3)}


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--seed", type=int, default=0, help="draws other cases")
    parser.add_argument("--cases", type=int, default=20, help="per group; twice that for training")
    args, rows, threads = parser.parse_args(), [], torch.get_num_threads()
    for group in [group for group in GROUPS if args.only in group]:
        generator = random.Random(f"{args.seed} {group}")
        for _ in range(args.cases * (1 + (group == "training"))):
            torch.manual_seed(generator.getrandbits(32))
            with backend("fused"):
                rows.append(measure(group, draw(group, generator), 0.25))
            print(json.dumps(rows[-1]), flush=True)
    torch.set_num_threads(threads)
    harness.save(args.out, "sweep_cpu", "cpu", seed=args.seed, rows=rows)
