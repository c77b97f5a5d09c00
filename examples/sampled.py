"""Training on sampled neighbourhoods, for graphs too large for one pass. PubMed stands in.

PyG's samplers need pyg-lib or torch_sparse: see docs/pyg.md.
"""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Planetoid
from torch_geometric.loader import NeighborLoader

from pyg_magna.nn import MAGNA

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--root", default="data")
parser.add_argument("--epochs", type=int, default=50)
args = parser.parse_args()

dataset = Planetoid(args.root, "PubMed")
data = dataset[0]
model = MAGNA(dataset.num_features, 64, 2, dataset.num_classes, dropout=0.3, K=2, alpha=0.1)
optimizer = torch.optim.Adam(model.parameters(), lr=0.005, weight_decay=5e-4)


def batches(mask, shuffle=False):
    # One entry per hop that the model can see. Fewer hops would cut its diffusion short.
    fanout = [5] * model.receptive_field
    return NeighborLoader(data, fanout, input_nodes=mask, batch_size=32, shuffle=shuffle)


def predict(batch):
    # With the counts, each block skips the outer hops that can no longer reach the seed nodes.
    return model(
        batch.x,
        batch.edge_index,
        num_sampled_nodes_per_hop=batch.get("num_sampled_nodes"),
        num_sampled_edges_per_hop=batch.get("num_sampled_edges"),
    )[: batch.batch_size]


loader = batches(data.train_mask, shuffle=True)
for _ in range(args.epochs):
    for batch in loader:
        optimizer.zero_grad()
        F.cross_entropy(predict(batch), batch.y[: batch.batch_size]).backward()
        optimizer.step()

model.eval()
with torch.no_grad():
    right = [
        predict(batch).argmax(1) == batch.y[: batch.batch_size] for batch in batches(data.test_mask)
    ]
print(f"Test accuracy: {torch.cat(right).float().mean():.3f}")
