"""One training step of a layer beside its peers, each checked first to give our numbers."""

import gc
import json
import os

import torch

from benchmarks import graphs, harness, peers
from benchmarks.harness import Case
from pyg_magna import backend

# Without this, fragmentation keeps PyG from the largest graph that it can just hold.
os.environ.setdefault("PYTORCH_CUDA_ALLOC_CONF", "expandable_segments:True")

CASES = {
    "cpu": [
        Case("GAT", "Cora", 8, 8),
        Case("GAT", "PubMed", 8, 8),
        Case("GAT", "PPI", 4, 64),
        Case("GAT", "PPI", 4, 256),
        Case("GAT", "FB15k-237", 8, 16),
        Case("GAT", "power-law 2M", 8, 8),
        Case("MAGNA", "Cora", 8, 8),
        Case("MAGNA", "Cora", 8, 64),
        Case("MAGNA", "PubMed", 8, 8),
        Case("MAGNA", "PPI", 4, 64),
        Case("MAGNA", "FB15k-237", 8, 16),
        Case("MAGNA", "power-law 2M", 8, 8),
    ],
    "cuda": [
        Case(layer, *rest)
        for layer in ("GAT", "MAGNA")
        for rest in [
            ("Cora", 8, 8),
            ("PPI", 4, 64),
            ("PPI, 20 graphs", 4, 64),
            ("FB15k-237", 8, 16),
            ("power-law 2M", 8, 8),
            ("power-law 60M", 4, 16),
        ]
    ],
}
FAMILY = [
    Case("GATv2", "PPI", 4, 64),
    Case("GATv2", "power-law 2M", 8, 8),
    Case("AGNN", "PPI", 1, 256),
    Case("AGNN", "power-law 2M", 1, 64),
]


def gpu_peak(builder, conv, x, grad, edge_index):
    """Peak MB of one step, with the input and the prepared graph."""
    gc.collect()
    before = torch.cuda.memory_allocated()
    step = harness.training_step(builder(conv, edge_index.clone(), len(x)), conv, x, grad)
    step()
    torch.cuda.reset_peak_memory_stats()
    step()
    return step, round((torch.cuda.max_memory_allocated() - before + x.nbytes) / 2**20, 1)


def measure(case, root, device):
    label, edge_index, nodes = graphs.load(case.graph, root, device)
    conv, x, grad = case.build(nodes, device)
    builders = {"pyg_magna": peers.ours, **peers.available(device, case.layer)}
    builders |= {} if case in FAMILY else {"products": peers.products}
    steps, peaks, expected = {}, {}, None
    for name, builder in builders.items():
        try:
            if device == "cuda":
                step, peaks[name] = gpu_peak(builder, conv, x, grad, edge_index)
            else:
                step = harness.training_step(builder(conv, edge_index, nodes), conv, x, grad)
            found = step()
        except torch.OutOfMemoryError:
            step = None
            continue
        expected = expected or found
        if name != "products":
            harness.check_agreement(name, found, expected)
        steps[name] = step
    del found, expected
    step = None
    seconds, rounds = (0.5, 5) if device == "cuda" else (2, 3)
    times = harness.time_side_by_side(steps, device, seconds, rounds)
    row = case.row(label, edge_index) | {"nodes": nodes}
    row["ms"] = {name: times.get(name) for name in builders}
    return row | ({"peak_mb": peaks} if peaks else {})


def run(args, device):
    for table, cases in ("speed", CASES[device]), ("family", FAMILY):
        rows = []
        for case in cases:
            if args.only in " ".join(map(str, (table, *case))):
                with backend("fused"):
                    rows.append(measure(case, args.root, device))
                print(json.dumps(rows[-1]), flush=True)
                harness.save(args.out, f"{table}_{device}", device, rows=rows)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--device", choices=CASES, default="cpu")
    args = parser.parse_args()
    run(args, args.device)
