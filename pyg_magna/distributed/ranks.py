"""The collectives that sharding needs, on one process group."""

from collections.abc import Iterable, Sequence
from math import prod
from typing import TypeVar

import torch
import torch.distributed as dist
from torch import Tensor

from pyg_magna import _compat

T = TypeVar("T")


class Ranks:
    """All ranks of the group must call the same methods in the same order."""

    def __init__(self, group: "dist.ProcessGroup | None" = None) -> None:
        if not (dist.is_available() and dist.is_initialized()):
            raise RuntimeError("Call 'torch.distributed.init_process_group' before 'shard'")
        self.group = dist.group.WORLD if group is None else group
        self.rank, self.size = dist.get_rank(self.group), dist.get_world_size(self.group)
        if self.rank < 0:
            raise ValueError("This process is not a member of 'group'")

    def __deepcopy__(self, memo: dict) -> "Ranks":
        return self

    def gather(self, *numbers: int) -> list[list[int]]:
        """For each of the numbers, its value on every rank."""
        device = "cuda" if dist.get_backend(self.group) == "nccl" else "cpu"
        table = torch.zeros(self.size, len(numbers), dtype=torch.long, device=device)
        dist.all_gather(list(table), table.new_tensor(numbers), group=self.group)
        return table.T.tolist()

    def gather_objects(self, value: T) -> list[T]:
        values = [value] * self.size
        dist.all_gather_object(values, value, group=self.group)
        return values

    def copy_from_first(self, tensors: Iterable[Tensor]) -> None:
        for tensor in tensors:
            packed = tensor.detach().clone(memory_format=torch.contiguous_format)
            dist.broadcast(packed, group=self.group, group_src=0)
            if self.rank > 0:
                tensor.data.copy_(packed)

    def sum(self, x: Tensor) -> Tensor:
        """Differentiable, and with the same bits on every rank."""
        return _compat.all_reduce(x, self.group)

    def exchange(
        self, outgoing: Sequence[Sequence[Tensor]], shapes: Sequence[Sequence[tuple[int, ...]]]
    ) -> list[Sequence[Tensor]]:
        """A differentiable all-to-all: send ``outgoing[r]`` to rank ``r``, and get tensors of the
        ``shapes[r]`` from it. Those of one message differ only in their last dimension."""
        own, others = outgoing[self.rank], [r for r in range(self.size) if r != self.rank]
        if not others:
            return [own]
        # What stays on this rank is never copied.
        messages = {r: _joined(outgoing[r], dim=-1).flatten() for r in others}
        send = [len(messages[r]) if r in messages else 0 for r in range(self.size)]
        receive = [sum(map(prod, shapes[r])) if r in messages else 0 for r in range(self.size)]
        buffer = _joined([messages.pop(r) for r in others], dim=0).contiguous()
        buffer = _compat.all_to_all(buffer, send=send, receive=receive, group=self.group)

        incoming: list[Sequence[Tensor]] = [own] * self.size
        for r, message in zip(others, _cut(buffer, [receive[r] for r in others]), strict=True):
            widths = [shape[-1] for shape in shapes[r]]
            pieces = _cut(message.view(*shapes[r][0][:-1], sum(widths)), widths)
            incoming[r] = [x.to(like.dtype) for x, like in zip(pieces, own, strict=True)]
        return incoming


def _joined(tensors: Sequence[Tensor], dim: int) -> Tensor:
    return tensors[0] if len(tensors) == 1 else torch.cat(list(tensors), dim)


def _cut(x: Tensor, widths: list[int]) -> Sequence[Tensor]:
    return [x] if len(widths) == 1 else x.split(widths, -1)  # Backward would copy a single piece.
