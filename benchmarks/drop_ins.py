"""TransformerConv and APPNP beside their peers, and a batch on one graph beside a loop over it."""

import copy
import json
from importlib.util import find_spec

import torch
import torch_geometric.nn as pyg
from torch_geometric.utils import add_self_loops, degree, sort_edge_index, to_torch_csr_tensor

from benchmarks import graphs, harness, peers
from pyg_magna import accelerate, backend, nn

NODES, EDGES = 20_000, 200_000
# Heads, channels and edge features. APPNP has K=10.
CASES = [
    ("TransformerConv", 4, 16, None),
    ("TransformerConv", 4, 16, 8),
    ("APPNP", 1, 64, None),
    ("APPNP", 1, 8, None),
]
BATCHED = {
    "GATConv": lambda: nn.GATConv(32, 8, heads=4),
    "GATv2Conv": lambda: nn.GATv2Conv(32, 8, heads=4),
    "TransformerConv": lambda: nn.TransformerConv(32, 8, heads=4),
    "AGNNConv": nn.AGNNConv,
    "APPNP": lambda: nn.APPNP(10, 0.1),
    "MAGNAConv": lambda: nn.MAGNAConv(32, 8, heads=4),
    "MAGNA": lambda: nn.MAGNA(32, 32, 2, heads=4),
}


def dgl_transformer(conv, edge_index, attr):
    from dgl import ops

    graph = peers.dgl_graph(edge_index, NODES)

    def forward(x):
        lins = conv.lin_query, conv.lin_key, conv.lin_value
        query, key, value = (lin(x).view(NODES, conv.heads, -1) for lin in lins)
        score = ops.u_dot_v(graph, key, query)
        if attr is not None:
            by_edge = conv.lin_edge(attr).view(len(attr), conv.heads, -1)
            score = score + ops.e_dot_v(graph, by_edge, query)
        weight = ops.edge_softmax(graph, score * conv.out_channels**-0.5)
        out = ops.u_mul_e_sum(graph, value, weight)
        if attr is not None:
            out = out + ops.copy_e_sum(graph, by_edge * weight)
        return out.flatten(1) + conv.lin_skip(x)

    return forward


def dgl_appnp(conv, edge_index, attr):
    from dgl import ops

    edge_index = add_self_loops(edge_index, num_nodes=NODES)[0]
    graph, scale = peers.dgl_graph(edge_index, NODES), degree(edge_index[1]).rsqrt().unsqueeze(1)

    def forward(x):
        state = x
        for _ in range(conv.K):
            state = (ops.copy_u_sum(graph, state * scale) * scale).lerp(x, conv.alpha)
        return state

    return forward


def layer_steps(name, heads, channels, edge_dim, device):
    """The peers get sorted edges, and APPNP's cache its normalisation. Ours gets neither."""
    torch.manual_seed(0)
    edges, width = graphs.power_law(NODES, EDGES, device), heads * channels
    attr = None if edge_dim is None else torch.randn(edges.size(1), edge_dim, device=device)
    ordered, ordered_attr = sort_edge_index(edges, attr, NODES, sort_by_row=False)
    conv = (
        pyg.APPNP(10, 0.1)
        if name == "APPNP"
        else pyg.TransformerConv(width, channels, heads, edge_dim=edge_dim)
    )
    conv = conv.to(device)
    ours, by_matrix = accelerate(copy.copy(conv)), copy.copy(conv)  # They share its parameters.
    conv.cached = by_matrix.cached = True
    torch.compiler.reset()
    compiled = torch.compile(conv, dynamic=False)
    forwards = {
        "pyg_magna": lambda x: ours(x, edges, attr),
        "PyG": lambda x: conv(x, ordered, ordered_attr),
        "PyG compiled": lambda x: compiled(x, ordered, ordered_attr),
    }
    if name == "APPNP":
        matrix = to_torch_csr_tensor(edges.flip(0), size=NODES)
        forwards["CSR"] = lambda x: by_matrix(x, matrix)
    if device == "cpu" and find_spec("dgl"):
        forwards["DGL"] = (dgl_appnp if name == "APPNP" else dgl_transformer)(
            conv, ordered, ordered_attr
        )
    x = torch.randn(NODES, width, device=device, requires_grad=True)
    grad = torch.randn_like(x)
    return {k: harness.training_step(forward, conv, x, grad) for k, forward in forwards.items()}


def batch_steps(build, device):
    torch.manual_seed(0)
    conv, edges = build().to(device), graphs.power_law(300, 2_400, device)
    x = torch.randn(32, 300, 32, device=device, requires_grad=True)
    forwards = {
        "pyg_magna": lambda x: conv(x, edges),
        "loop": lambda x: torch.stack([conv(sample, edges) for sample in x]),
    }
    grad = torch.randn_like(x)
    return {k: harness.training_step(forward, conv, x, grad) for k, forward in forwards.items()}


def timed(steps, device):
    with backend("fused"):
        expected = steps["pyg_magna"]()
        for name, step in steps.items():  # The gradient of a key's bias is zero but for rounding.
            harness.check_agreement(name, step(), expected, least=1.0)
        return harness.time_side_by_side(steps, device, seconds=1, rounds=3)


def run(args, device):
    rows, batches = [], []
    for name, heads, channels, edge_dim in CASES:
        shape = f"{heads}x{channels}" + f", {edge_dim} edge features" * bool(edge_dim)
        ms = timed(layer_steps(name, heads, channels, edge_dim, device), device)
        rows.append({"layer": name, "graph": "power-law 200k", "shape": shape, "ms": ms})
        print(json.dumps(rows[-1]), flush=True)
    for name, build in BATCHED.items():
        batches.append({"layer": name, "ms": timed(batch_steps(build, device), device)})
        print(json.dumps(batches[-1]), flush=True)
    harness.save(args.out, f"drop_ins_{device}", device, rows=rows, batches=batches)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cpu")
    args = parser.parse_args()
    run(args, args.device)
