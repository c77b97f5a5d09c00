"""Run by torchrun: each task's gradient over two ranks against one process on the whole batch."""

import sys

import torch
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.typing import WITH_TORCH_SPARSE

from pyg_magna.tasks import distributed, read_triples
from pyg_magna.tasks.kg.completion import Completion
from pyg_magna.tasks.loop import backward_step
from pyg_magna.tasks.node import InductiveNodes, MaskedNodes
from pyg_magna.tasks.recipe import Recipe
from tests.tasks.samples import communities, separate_graphs

cases = [
    (InductiveNodes, separate_graphs(), Recipe()),
    (MaskedNodes, communities(), Recipe("gat")),
    (Completion, read_triples(sys.argv[1]), Recipe(options={"channels": 16}, count_power=0.5)),
]
if WITH_TORCH_SPARSE:
    cases.append((MaskedNodes, communities(), Recipe(options={"K": 2}, num_neighbors=[-1, -1])))

with distributed.joined("cpu") as device:
    for kind, data, recipe in cases:
        for batch in (
            torch.tensor([4, 0, 2]),
            torch.tensor([1]),
        ):  # Uneven shares, then an idle rank.
            torch.manual_seed(0)
            task = kind(data, recipe, device)
            model = task.build_model()
            loss, weight = task.loss(model, batch, slice(None))
            expected = torch.autograd.grad(loss / weight, list(model.parameters()))
            wrapped = DistributedDataParallel(model)
            backward_step(task, wrapped, batch)
            found = [parameter.grad for parameter in model.parameters()]
            torch.testing.assert_close(found, list(expected), rtol=1e-4, atol=1e-6)
            if distributed.rank() == 0:
                print("agree")
