"""Training under ``torchrun``. In a lone process all of this does nothing."""

import os
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TypeVar, cast

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_magna.errors import UsageError

T = TypeVar("T")

# gloo raises a plain RuntimeError, which only its text tells apart.
_LOST_PEER = re.compile(r"Connection (closed|reset) by peer|Broken pipe|Timed out waiting \d+ms")
_alone = False


def check_device(name: str | torch.device) -> torch.device:
    try:
        return torch.zeros(1, device=name).add(1).cpu().to(name).device
    except Exception as error:  # Each kind of device fails in its own way.
        raise UsageError(f"cannot use the device {str(name)!r}: {error}".split("\n")[0]) from None


def _is_active() -> bool:
    return dist.is_available() and dist.is_initialized() and not _alone


@contextmanager
def alone() -> Iterator[None]:
    """A block that the other ranks need not run."""
    global _alone
    previous, _alone = _alone, True
    try:
        yield
    finally:
        _alone = previous


def rank() -> int:
    return dist.get_rank() if _is_active() else 0


def world_size() -> int:
    return dist.get_world_size() if _is_active() else 1


@contextmanager
def joined(name: str, *, timeout: float | None = None) -> Iterator[torch.device]:
    """Join the process group that ``torchrun`` describes, if any. Gives this rank's device.

    Args:
        timeout: The most seconds to wait for a rank that is silent. The default is torch's.
    """
    if "LOCAL_RANK" not in os.environ:
        yield check_device(name)
        return
    device = check_device(f"cuda:{os.environ['LOCAL_RANK']}" if name == "cuda" else name)
    if device.type == "cuda":
        torch.cuda.set_device(device)
    limit = None if timeout is None else timedelta(seconds=timeout)
    dist.init_process_group("nccl" if device.type == "cuda" else "gloo", timeout=limit)
    try:
        yield device
    except RuntimeError as error:
        if not (found := _LOST_PEER.search(str(error))):
            raise
        raise ConnectionError(
            f"another process has stopped ({found[0]}); with --out, the same command resumes"
        ) from error
    finally:
        dist.destroy_process_group()


def from_first_rank(value: T, *, group: "dist.ProcessGroup | None" = None) -> T:
    """Rank 0's value. It also makes the others wait for rank 0."""
    box = [value]
    if _is_active():
        dist.broadcast_object_list(box, group=group)
    return box[0]


def on_first_rank(action: Callable[[], T], *, may_take_long: bool = False) -> T:
    """Call ``action`` on rank 0 alone. Every rank gets its result, or raises its error."""
    if not _is_active():
        return action()
    group = dist.new_group(backend="gloo", timeout=timedelta(days=1)) if may_take_long else None
    outcome: T | Exception | None = None
    if rank() == 0:
        try:
            outcome = action()
        except Exception as error:  # The others would wait for rank 0 in vain.
            outcome = error
    outcome = from_first_rank(outcome, group=group)
    if group is not None:
        dist.destroy_process_group(group)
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
