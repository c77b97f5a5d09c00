"""Node classification on Cora with one attention diffusion layer."""

import argparse

import torch
import torch.nn.functional as F
from torch_geometric.datasets import Planetoid

from pyg_magna.nn import MAGNAConv


class Net(torch.nn.Module):
    def __init__(self, in_channels, out_channels):
        super().__init__()
        self.conv = MAGNAConv(in_channels, 8, heads=8, dropout=0.2, alpha=0.1)
        self.lin = torch.nn.Linear(64, out_channels)

    def forward(self, x, edge_index):
        x = self.conv(F.dropout(x, 0.6, self.training), edge_index)
        return self.lin(F.dropout(x.relu(), 0.5, self.training))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--root", default="data")
    parser.add_argument("--epochs", type=int, default=200)
    args = parser.parse_args()

    dataset = Planetoid(args.root, "Cora")
    data, model = dataset[0], Net(dataset.num_features, dataset.num_classes)
    optimizer = torch.optim.Adam(model.parameters(), 0.01, weight_decay=0.01)
    masks, scores = (data.val_mask, data.test_mask), []
    for _ in range(args.epochs):
        optimizer.zero_grad()
        out = model.train()(data.x, data.edge_index)[data.train_mask]
        F.cross_entropy(out, data.y[data.train_mask]).backward()
        optimizer.step()
        with torch.no_grad():
            out = model.eval()(data.x, data.edge_index)
        right = out.argmax(dim=1) == data.y
        scores.append([right[mask].float().mean() for mask in masks])
    val, test = max(scores, key=lambda pair: pair[0])
    print(f"Val: {val:.4f}, Test: {test:.4f}")


if __name__ == "__main__":
    main()
