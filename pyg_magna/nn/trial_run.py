"""Running a model to learn about it, with no effect on the model or on the random state."""

import copy
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy
import torch
from torch import Tensor


def copied(model: torch.nn.Module) -> torch.nn.Module:
    """``deepcopy`` refuses lazy buffers, and tensors that a module has computed and kept."""
    memo: dict[int, object] = {}
    found: list[object] = [vars(module) for module in model.modules()]
    while found:
        item = found.pop()
        if isinstance(item, torch.nn.UninitializedBuffer):
            memo[id(item)] = type(item)(device=item.device, dtype=item.dtype)  # type: ignore[call-arg]
        elif isinstance(item, Tensor) and item.grad_fn is not None:
            memo[id(item)] = item.detach().clone()
        elif isinstance(item, dict | list | tuple):
            found += item.values() if isinstance(item, dict) else item
    return copy.deepcopy(model, memo)


@contextmanager
def random_state_kept() -> Iterator[None]:
    of_python, of_numpy = random.getstate(), numpy.random.get_state()
    devices = range(torch.cuda.device_count()) if torch.cuda.is_initialized() else []
    try:
        with torch.random.fork_rng(devices):
            yield
    finally:
        random.setstate(of_python)
        numpy.random.set_state(of_numpy)
