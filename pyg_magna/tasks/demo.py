"""A generated task that only a long reach can solve."""

import torch
import torch.nn.functional as F
from torch_geometric.data import Data
from torch_geometric.utils import to_undirected

from pyg_magna.tasks.training.run import train

CHAINS, LENGTH, CLASSES = 200, 7, 4


def chains() -> Data:
    """Generate a graph on which a model needs a long reach.

    Returns:
        200 paths of 7 nodes, with the three masks. All nodes of a path share a class that only the
        first node's features show. ``distance`` holds each node's distance from that first node.
    """
    generator = torch.Generator().manual_seed(0)
    node = torch.arange(CHAINS * LENGTH)
    chain, distance = node // LENGTH, node % LENGTH
    y = torch.randint(CLASSES, (CHAINS,), generator=generator)[chain]
    x = F.one_hot(y.where(distance == 0, CLASSES), CLASSES + 1).float()
    edge_index = to_undirected(torch.stack([node - 1, node])[:, distance > 0])
    masks = {"train_mask": chain % 4 < 2, "val_mask": chain % 4 == 2, "test_mask": chain % 4 == 3}
    return Data(x, edge_index, y=y, distance=distance, **masks)


def demo() -> None:
    """Train GAT and MAGNA on :func:`chains`, and print their accuracy by distance."""
    data = chains()
    print(
        f"Generated data: {CHAINS} chains of {LENGTH} nodes. Each chain has one of {CLASSES}"
        "\nclasses, which only its first node shows. The first run also compiles the kernels.\n"
    )
    print(f"{'Test accuracy by distance':<28}{''.join(f'{d:>6}' for d in range(LENGTH))}   all")
    shared = {"epochs": 200, "lr": 0.01, "weight_decay": 0.0, "recipes": None}
    shared |= {"input_dropout": 0.0, "options.dropout": 0.0}
    for label, model, settings in (
        ("GAT, 2 layers", "gat", {}),
        ("MAGNA, 2 blocks of 6 hops", "magna", {"options.num_layers": 2, "options.K": 6}),
    ):
        run = train(data, model, settings=shared | settings)
        right = run.models[0](data.x, data.edge_index).argmax(1) == data.y
        shares = [
            right[data.test_mask & (data.distance == d)].float().mean() for d in range(LENGTH)
        ]
        shares.append(run.result["test"]["accuracy"]["mean"])
        print(f"{label:<28}{''.join(f'{share:>6.0%}' for share in shares)}")
