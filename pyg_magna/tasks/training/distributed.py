"""Data-parallel training under ``torchrun``. In a lone process all of this does nothing."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_magna.errors import UsageError

T = TypeVar("T")


def check_device(name: str | torch.device) -> torch.device:
    try:
        return torch.zeros(1, device=name).add(1).cpu().to(name).device
    except Exception as error:  # Each kind of device fails in its own way.
        raise UsageError(f"cannot use the device {str(name)!r}: {error}".split("\n")[0]) from None


def _is_active() -> bool:
    return dist.is_available() and dist.is_initialized()


def rank() -> int:
    return dist.get_rank() if _is_active() else 0


def world_size() -> int:
    return dist.get_world_size() if _is_active() else 1


@contextmanager
def joined(name: str) -> Iterator[torch.device]:
    """Join the process group that ``torchrun`` describes, if any. Gives this rank's device."""
    if "LOCAL_RANK" not in os.environ:
        yield check_device(name)
        return
    device = check_device(f"cuda:{os.environ['LOCAL_RANK']}" if name == "cuda" else name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo")
    try:
        yield device
    finally:
        dist.destroy_process_group()


def from_first_rank(value: T) -> T:
    """Rank 0's value. It also makes the others wait for rank 0."""
    box = [value]
    if _is_active():
        dist.broadcast_object_list(box)
    return box[0]


def on_first_rank(action: Callable[[], T]) -> T:
    """Call ``action`` on rank 0 alone. Every rank gets its result, or raises its error."""
    if not _is_active():
        return action()
    outcome: T | Exception | None = None
    if rank() == 0:
        try:
            outcome = action()
        except Exception as error:  # The others would wait for rank 0 in vain.
            outcome = error
    outcome = from_first_rank(outcome)
    if isinstance(outcome, Exception):
        raise outcome
    return cast(T, outcome)


def from_every_rank(value: T) -> list[T]:
    values = [value] * world_size()
    if _is_active():
        dist.all_gather_object(values, value)
    return values


def total(value: Tensor) -> Tensor:
    if _is_active():
        dist.all_reduce(value)
    return value
