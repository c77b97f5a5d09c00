"""Run by torchrun: each task's gradient over two ranks against one process on the whole batch."""

import sys

import torch
from torch.nn.parallel import DistributedDataParallel
from torch_geometric.typing import WITH_TORCH_SPARSE

from pyg_magna.tasks import read_triples
from pyg_magna.tasks.training import distributed
from pyg_magna.tasks.training.step import backward_step
from tests.tasks.samples import communities, make_task, separate_graphs

cases = [
    (separate_graphs(), {}),
    (communities(), {"model": "gat"}),
    (read_triples(sys.argv[1]), {"options": {"channels": 16}, "count_power": 0.5}),
]
if WITH_TORCH_SPARSE:
    cases.append((communities(), {"options": {"K": 2}, "num_neighbors": [-1, -1]}))

with distributed.joined("cpu") as device:
    for data, settings in cases:
        for batch in (
            torch.tensor([4, 0, 2]),
            torch.tensor([1]),
        ):  # Uneven shares, then an idle rank.
            torch.manual_seed(0)
            task = make_task(data, device, **settings)
            model = task.build_model()
            loss, weight = task.loss(model, batch, slice(None))
            expected = torch.autograd.grad(loss / weight, list(model.parameters()))
            wrapped = DistributedDataParallel(model)
            backward_step(task, wrapped, batch)
            found = [parameter.grad for parameter in model.parameters()]
            torch.testing.assert_close(found, list(expected), rtol=1e-4, atol=1e-6)
            if distributed.rank() == 0:
                print("agree")
