"""Graphs for node classification as plain ``Data``, so that no name can select a preset."""

import csv
from pathlib import Path

import numpy as np
import torch
from torch_geometric.data import Data
from torch_geometric.utils import index_to_mask, to_undirected

from pyg_magna.tasks.data import datasets

PLANETOID = "cora", "citeseer", "pubmed"
HETEROPHILOUS = "minesweeper", "chameleon", "actor"
SPLITS = "train", "val", "test"


def load(name, *, root, split):
    """``cora`` has only its public split. ``cora-60`` and Twitch are split 60/20/20 at random."""
    if name in PLANETOID:
        return datasets.load(name, root)
    root = Path(root or "data")
    if name in HETEROPHILOUS:
        return _heterophilous(root / name.capitalize() / "raw" / "graph.npz", split=split)
    base, _, variant = name.partition("-")
    if base == "twitch":
        data = _twitch(root / "Twitch" / "raw", target=variant)
    else:
        data = datasets.load(base, root)
    order = torch.randperm(data.num_nodes, generator=torch.Generator().manual_seed(split))
    parts = order.tensor_split([int(0.6 * len(order)), int(0.8 * len(order))])
    for part, nodes in zip(SPLITS, parts, strict=True):
        data[f"{part}_mask"] = index_to_mask(nodes, len(order))
    return data


def _heterophilous(path, *, split):
    """A file of Platonov et al. (2023). It lists each edge once, and has ten splits."""
    arrays = {name: torch.from_numpy(array) for name, array in np.load(path).items()}
    return Data(
        x=arrays["node_features"],
        edge_index=to_undirected(arrays["edges"].T),
        y=arrays["node_labels"],
        **{f"{part}_mask": arrays[f"{part}_masks"][split] for part in SPLITS},
    )


def _twitch(folder, *, target):
    """The other columns are the features, in their own units: days, views, and a yes or no."""
    with (folder / "users.csv").open(newline="") as file:
        users = sorted(csv.DictReader(file), key=lambda user: int(user["user"]))
    columns = {
        name: torch.tensor([float({"False": 0, "True": 1}.get(u[name], u[name])) for u in users])
        for name in ("days", "mature", "views", "partner")
    }
    y = columns.pop(target).long()
    edges = np.loadtxt(folder / "edges.csv", dtype=np.int64, delimiter=",", skiprows=1)
    x = torch.stack(list(columns.values()), dim=1)
    return Data(x=x, edge_index=to_undirected(torch.from_numpy(edges).T), y=y)
