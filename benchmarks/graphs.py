"""The graphs that the benchmarks run on, as simple directed graphs."""

from pathlib import Path

import torch
from torch_geometric.data import Batch
from torch_geometric.datasets import PPI, FB15k_237, Planetoid
from torch_geometric.utils import coalesce, remove_self_loops, to_undirected

GENERATED = {"power-law 2M": (170_000, 2_300_000), "power-law 60M": (2_000_000, 60_000_000)}
# Nodes and edges of the real graphs, for generated stand-ins where there is no data.
SIZES = {
    "Cora": (2_708, 10_556),
    "PubMed": (19_717, 88_648),
    "PPI": (2_263, 61_000),
    "PPI, 20 graphs": (44_000, 1_200_000),
    "FB15k-237": (14_541, 490_000),
}


def power_law(nodes, edges, device="cpu", seed=0):
    """Both endpoints follow a power law of exponent 2.5, and node numbers say nothing of degree."""
    generator = torch.Generator(device).manual_seed(seed)
    options = {"generator": generator, "device": device}
    rank = (torch.rand(2, int(edges * 1.02), dtype=torch.double, **options) ** 3 * nodes).long()
    drawn = torch.randperm(nodes, **options)[rank]
    drawn = coalesce(remove_self_loops(drawn)[0], num_nodes=nodes)
    return drawn[:, torch.randperm(drawn.size(1), **options)[:edges]]


def load(name, root, device="cpu"):
    """A label, the edges and the node count. Without ``root``, every graph is generated."""
    if name in GENERATED or root is None:
        nodes, edges = (GENERATED | SIZES)[name]
        label = name if name in GENERATED else f"generated, size of {name}"
        return label, power_law(nodes, edges, device), nodes
    root = Path(root)
    if name == "FB15k-237":
        data = FB15k_237(str(root / "FB15k_237"))[0]
        data.edge_index = to_undirected(data.edge_index)
    elif name.startswith("PPI"):
        graphs = PPI(str(root / "PPI"))
        by_size = sorted(graphs, key=lambda graph: graph.num_edges)
        data = by_size[len(by_size) // 2] if name == "PPI" else Batch.from_data_list(by_size)
    else:
        data = Planetoid(str(root), name)[0]
    return name, remove_self_loops(data.edge_index)[0].to(device), data.num_nodes
