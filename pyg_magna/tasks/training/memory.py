"""Refusing a model that cannot fit, before the operating system kills the process for it."""

import psutil
import torch

from pyg_magna.tasks.base import Task

_COPIES = 5  # The weights, their gradients, Adam's two moments and the best model so far.


def check_model(task: Task) -> None:
    """Build the model without memory, so that bad options and absurd sizes fail at once."""
    with torch.device("meta"):
        model = task.create_model(task.settings, task.model_args)
    needed = _COPIES * sum(parameter.nbytes for parameter in model.parameters())
    if task.device.type == "cuda":
        total = torch.cuda.get_device_properties(task.device).total_memory
    else:
        total = psutil.virtual_memory().total
    if needed > total:
        raise MemoryError(
            f"training this model takes at least {needed / 1e9:,.1f} GB, and the limit of the "
            f"device '{task.device}' is {total / 1e9:,.1f} GB"
        )
