"""Each hop's achieved bandwidth, beside a copy on the same device.

Bytes are those that the hop asks for: one gathered row, an index and the weights per edge, and each
node tensor once. A graph that fits in cache can therefore exceed the copy.
"""

import json

import torch

from benchmarks import graphs, harness
from benchmarks.speed import CASES
from pyg_magna.graph import prepare
from pyg_magna.ops.kernels import kernels_for
from pyg_magna.ops.masks import KEEP_ALL


def milliseconds(function, device):
    """Device time. On a GPU the launches are replayed from a graph, which leaves the host out."""
    function()
    repeats = 1
    if device == "cuda":
        graph, repeats = torch.cuda.CUDAGraph(), 5
        with torch.cuda.graph(graph):
            for _ in range(repeats):
                function()
        function = graph.replay
    return harness.time_side_by_side({"": function}, device, 0.1, rounds=3)[""][1] / repeats


def hops(case, edge_index, nodes):
    """A middle hop in each direction, with the bytes that it moves."""
    index = prepare(edge_index, nodes, nodes, "replace").unpack()
    kernels, slots = kernels_for(edge_index), len(index.slot)

    def random(*shape):
        return kernels.empty(shape, torch.float, edge_index).uniform_()

    state, value, grad, out = (random(nodes, case.heads * case.channels) for _ in range(4))
    weights, grad_weights = random(slots, case.heads), random(slots, case.heads)
    rest = 0.85, 0.15, None, KEEP_ALL
    shared = slots * (state[0].nbytes + 4) + weights.nbytes + 2 * state.nbytes

    def forward():
        kernels.hop(index.incoming, index.slot, weights, state, value, out, *rest)

    def backward():
        args = weights, True, state, grad, out, value, True, grad_weights, True
        kernels.hop_backward(index.outgoing, *args, *rest)

    more = 2 * weights.nbytes + 3 * state.nbytes
    return {"forward": (forward, shared), "backward": (backward, shared + more)}


def run(args, device):
    source = torch.rand(2**28, device=device)
    target = source.clone()
    copies = (
        lambda: target.copy_(source),
        lambda: torch.neg(source, out=target),
    )  # The faster counts.
    copy = 2 * source.nbytes / min(milliseconds(each, device) for each in copies) / 1e6
    rows = []
    for case in CASES[device]:
        if case.layer == "MAGNA" and args.only in " ".join(map(str, case)):
            label, edge_index, nodes = graphs.load(case.graph, args.root, device)
            rows.append(case.row(label, edge_index))
            for name, (function, size) in hops(case, edge_index, nodes).items():
                taken = milliseconds(function, device)
                rows[-1][name] = {"ms": round(taken, 4), "gb_per_s": round(size / taken / 1e6)}
            print(json.dumps(rows[-1]), flush=True)
    harness.save(args.out, f"bandwidth_{device}", device, copy_gb_per_s=round(copy), rows=rows)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--device", choices=CASES, default="cpu")
    args = parser.parse_args()
    run(args, args.device)
