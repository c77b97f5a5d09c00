"""Small generated data sets, and short ways to train on them."""

import csv
from contextlib import contextmanager

import pytest
import torch
from torch_geometric.data import Data

from pyg_magna.tasks import KnowledgeGraph, Reading, train
from pyg_magna.tasks.data.objects import read_objects
from pyg_magna.tasks.registry import task_for


def communities(nodes=120, seed=0, multi_label=False):
    """Noisy features that neighbours, which share the class, make clear."""
    generator = torch.Generator().manual_seed(seed)
    node = torch.arange(nodes)
    y, source = node % 3, node.repeat(6)
    target = (source + 3 * torch.randint(nodes // 3, source.shape, generator=generator)) % nodes
    x = torch.eye(3, 6)[y] + 0.7 * torch.randn(nodes, 6, generator=generator)
    part = node // 3 % 3
    masks = {"train_mask": part == 0, "val_mask": part == 1, "test_mask": part == 2}
    return Data(x, torch.stack([source, target]), y=torch.eye(3)[y] if multi_label else y, **masks)


def separate_graphs():
    graphs = [communities(30 + 6 * seed, seed, multi_label=True) for seed in range(7)]
    return {"train": graphs[:5], "val": graphs[5:6], "test": graphs[6:]}


def molecules():
    """Rings of 5 to 9 atoms. In class 1, every other atom is of another type."""
    graphs = []
    for number in range(60):
        node, y = torch.arange(5 + number % 5), number % 2
        edges = torch.stack([node, node.roll(1)])
        graphs.append(Data(torch.eye(3)[node % 2 * y], edges, y=torch.tensor([y])))
    return graphs


def write_towns(folder):
    """People who know those of their own town. Returns the folder."""
    lines = [f"person {k}\tlives in\ttown {k % 4}" for k in range(32)]
    lines += [
        f"person {a}\tknows\tperson {b}" for a in range(32) for b in range(a % 4, 32, 4) if a != b
    ]
    order = torch.randperm(len(lines), generator=torch.Generator().manual_seed(0)).tolist()
    folder.mkdir(exist_ok=True)
    for name, part in ("train", order[40:]), ("valid", order[:20]), ("test", order[20:40]):
        (folder / f"{name}.txt").write_text("".join(f"{lines[k]}\n" for k in part))
    return folder


def make_task(data, device="cpu", **settings):
    """The task for this data, with these settings and no preset."""
    data = data if isinstance(data, KnowledgeGraph) else read_objects(data, Reading(directed=True))
    kind = task_for(data)
    return kind(data, settings=kind.settings_type(**settings), device=torch.device(device))


def quiet(data, model=None, epochs=20, settings=None, **options):
    """Train briefly. The default's race is left out, to save time."""
    settings = {"epochs": epochs, "recipes": None} | (settings or {})
    return train(data, model, settings=settings, progress=False, **options)


@contextmanager
def full_disk(room):
    """No file can grow beyond ``room`` bytes."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


SMALL_KG = {"options.channels": 16, "epochs": 25, "lr": 0.03}


def write_tables(folder, nodes=60, **columns):
    """Users of three teams, who link within their team. Returns what ``train`` needs besides.

    Each of ``columns`` maps a user's number to a cell, or removes the column if it is ``None``.
    """
    columns = {
        "user": lambda k: f"u{k}",
        "score": lambda k: k % 3 + k * 7 % 11 / 4,
        "city": lambda k: ["Köln", "New York"][k % 2],
        "team": lambda k: "" if k % 10 == 9 else "abc"[k % 3],
    } | columns
    columns = {name: cell for name, cell in columns.items() if cell is not None}
    name = columns["user"]
    rows = ([cell(k) for cell in columns.values()] for k in range(nodes))
    pairs = [(k, k - step) for k in range(nodes) for step in (3, 9) if k >= step]
    edges = ([name(a), name(b)] for a, b in pairs)
    folder.mkdir(exist_ok=True)
    for file, table in ("nodes", [columns, *rows]), ("edges", [["a", "b"], *edges]):
        with open(folder / f"{file}.csv", "w", encoding="utf-8", newline="") as out:
            csv.writer(out, lineterminator="\n").writerows(table)
    return folder / "nodes.csv", {"edges": folder / "edges.csv", "target": "team"}
