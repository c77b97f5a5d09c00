"""Refusing a model that cannot fit, before the operating system kills the process for it."""

import psutil
import torch

from pyg_magna.tasks.base import Task
from pyg_magna.tasks.settings.changes import recipes_of

_COPIES = 5  # The weights, their gradients, Adam's two moments and the best model so far.


def check_model(task: Task) -> None:
    """Build the model without memory, so that bad options and absurd sizes fail at once."""
    recipes = recipes_of(type(task), task.settings).values() or [task.settings]
    with torch.device("meta"):
        models = [task.create_model(settings, task.model_args) for settings in recipes]
    needed = _COPIES * max(sum(each.nbytes for each in model.parameters()) for model in models)
    if task.device.type == "cuda":
        total = torch.cuda.get_device_properties(task.device).total_memory
    else:
        total = psutil.virtual_memory().total
    if needed > total:
        raise MemoryError(
            f"training this model takes at least {needed / 1e9:,.1f} GB, and the limit of the "
            f"device '{task.device}' is {total / 1e9:,.1f} GB"
        )
