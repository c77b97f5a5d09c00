"""One training step: the gradients, the optimizer and its learning rate."""

import math

import torch
from torch import Tensor

from pyg_magna.tasks.base import Task
from pyg_magna.tasks.settings.shared import Settings
from pyg_magna.tasks.training import distributed

_WARM_UP = 0.02  # The share of the steps over which the learning rate rises.


def make_optimizer(model: torch.nn.Module, settings: Settings) -> torch.optim.Optimizer:
    attention: list[Tensor] = []
    others: list[Tensor] = []
    for name, parameter in model.named_parameters():
        (attention if name.rpartition(".")[2].startswith("att") else others).append(parameter)
    decay = settings.weight_decay if settings.attention_decay is None else settings.attention_decay
    groups: list[dict] = [{"params": others}, {"params": attention, "weight_decay": decay}]
    return torch.optim.Adam(
        groups,
        lr=settings.lr,
        weight_decay=settings.weight_decay,
        fused=others[0].is_cpu or others[0].is_cuda,
    )


def cosine_factor(done: float) -> float:
    """What scales the learning rate once this share of the steps is done."""
    return min(done / _WARM_UP, (1 + math.cos(math.pi * done)) / 2)


def backward_step(task: Task, model: torch.nn.Module, batch: Tensor) -> Tensor:
    """Leave the gradient of the whole batch's mean loss on every rank, and return that loss."""
    rank, ranks = distributed.rank(), distributed.world_size()
    # A sharded task takes the whole batch, and picks the items whose rows it holds.
    first, stride = (0, 1) if task.sharded else (rank, ranks)
    idle = first >= len(batch)  # It must still take part, so it repeats an item at weight zero.
    loss, weight = task.loss(model, batch, slice(0, 1) if idle else slice(first, None, stride))
    if idle:
        loss, weight = loss * 0, weight * 0
    if ranks == 1:
        loss = loss / weight
        loss.backward()
        return loss.detach()
    total_loss, total_weight = distributed.total(
        torch.stack([loss.detach(), torch.as_tensor(weight).to(loss)])
    )
    # DistributedDataParallel averages over the ranks, and a sharded model sums.
    (loss * (1 if task.sharded else ranks) / total_weight).backward()
    return total_loss / total_weight
