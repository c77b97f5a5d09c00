"""Each kernel's achieved rate, beside a copy and a large matrix product on the same device.

Bytes are those that a kernel asks for: each tensor once, and per edge its indices and any gathered
row. A graph that fits in cache can therefore exceed the copy.
"""

import json
from functools import partial

import torch

from benchmarks import graphs, harness
from benchmarks.speed import CASES
from pyg_magna.graph import prepare
from pyg_magna.kernels.masks import KEEP_ALL, draw_seeds, make_mask
from pyg_magna.kernels.pair_terms import LEAKY_SUM
from pyg_magna.kernels.protocol import HopGradients, ScoreGradients, Scores, Step, kernels_for
from pyg_magna.ops.linear import matmul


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


def kernel_calls(case, edge_index, nodes):
    """A call of each kernel, with the bytes that it moves. The hops are middle ones."""
    index = prepare(edge_index, nodes, nodes, "replace").unpack()
    kernels, slots, heads = kernels_for(edge_index), len(index.slot), case.heads

    def random(count, *shape):
        return [kernels.empty(shape, torch.float, edge_index).uniform_() for _ in range(count)]

    state, value, grad, out = random(4, nodes, heads * case.channels)
    weights, signed, grad_weights = random(3, slots, heads)
    ends, (att,) = random(2, nodes, heads), random(1, 1, heads, case.channels)
    node, edge, gathered = state.nbytes, weights.nbytes, slots * (state[0].nbytes + 4)
    step, mask = Step(carry=0.85, restart=0.15), make_mask(0.5, draw_seeds(1, state.device), 0)
    calls = {}

    def add(name, size, *args, **named):
        calls[name] = partial(getattr(kernels, name), *args, **named), size

    hop = {"weights": weights, "state": state, "step": step, "mask": KEEP_ALL}
    add(
        "hop",
        gathered + edge + 2 * node,
        **hop,
        rows=index.incoming,
        slot=index.slot,
        value=value,
        out=out,
    )
    add(
        "hop_backward",
        gathered + 3 * edge + 5 * node,
        **hop,
        rows=index.outgoing,
        signed=True,
        grad=grad,
        out=HopGradients(value=value, state=out, weights=grad_weights, accumulate=True),
    )
    add(
        "pair_scores",
        gathered + edge + node,
        rows=index.incoming,
        key=state,
        query=grad,
        att=att,
        kind=LEAKY_SUM,
        negative_slope=0.2,
        out=grad_weights,
    )
    add(
        "softmax",
        3 * edge + 8 * slots,
        index=index,
        scores=Scores(*ends, negative_slope=0.2),
        top_k=None,
        by_target=weights,
        by_source=signed,
    )
    add(
        "softmax_backward",
        5 * edge + 8 * slots,
        index=index,
        by_source=signed,
        grad=grad_weights,
        negative_slope=0.2,
        out=ScoreGradients(*ends),
    )
    scored = {"x": state, "atts": [att], "use_tanh": True}
    add("scores", node, **scored, outs=ends[:1])
    add("scores_backward", 2 * node, **scored, grads=ends[:1], grad_x=out, accumulate=False)
    add(
        "move_rows",
        2 * edge + 8 * slots,
        x=signed,
        x_row=index.slot,
        out=grad_weights,
        out_row=index.edge,
    )
    add("drop", 2 * node, x=state, out=out, mask=mask)
    add("column_dots", 2 * node, state, grad)
    return calls


def gflops(multiply, rows, width, device):
    a, b = torch.rand(rows, width, device=device), torch.rand(width, width, device=device)
    return round(2 * rows * width**2 / milliseconds(partial(multiply, a, b), device) / 1e6)


def run(args, device):
    source = torch.rand(2**28, device=device)
    target = source.clone()
    copies = partial(target.copy_, source), partial(torch.neg, source, out=target)
    copy = 2 * source.nbytes / min(milliseconds(each, device) for each in copies) / 1e6
    rows = []
    for case in CASES[device]:
        if case.layer == "MAGNA" and args.only in " ".join(map(str, case)):
            label, edge_index, nodes = graphs.load(case.graph, args.root, device)
            rows.append(case.row(label, edge_index) | {"kernels": {}})
            for name, (function, size) in kernel_calls(case, edge_index, nodes).items():
                taken = milliseconds(function, device)
                rate = round(size / taken / 1e6)
                rows[-1]["kernels"][name] = {"ms": round(taken, 4), "gb_per_s": rate}
            rows[-1]["product_gflops"] = gflops(matmul, nodes, case.heads * case.channels, device)
            print(json.dumps(rows[-1]), flush=True)
    limits = {"copy_gb_per_s": round(copy), "torch_gflops": gflops(torch.mm, 2048, 2048, device)}
    limits["best_gflops"] = max(limits["torch_gflops"], gflops(matmul, 4096, 256, device))
    harness.save(args.out, f"bandwidth_{device}", device, **limits, rows=rows)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--device", choices=CASES, default="cpu")
    args = parser.parse_args()
    run(args, args.device)
