"""Checks on the nodes, heads and counts that a caller names."""

import math
import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor


def whole_number(name: str, value: Any, low: int, high: float = math.inf) -> int:
    """``value`` as an integer in [low, high)."""
    try:
        number = None if isinstance(value, bool) else operator.index(value)
    except TypeError:
        number = None
    if number is None or not low <= number < high:
        raise ValueError(f"'{name}' must be an integer in [{low}, {high}) (got {value!r})")
    return number


def count_nodes(x: object) -> int:
    if not isinstance(x, Tensor) or x.dim() != 2:
        found = list(x.shape) if isinstance(x, Tensor) else type(x).__name__
        raise ValueError(f"'x' must be one tensor of shape [N, F] (got {found})")
    return x.size(0)


def target_nodes(targets: Tensor | Sequence[int], x: Tensor) -> Tensor:
    """``targets`` as a checked index on the device of ``x``."""
    size, wanted = count_nodes(x), "'targets' must be a list or a 1-D tensor of node numbers"
    try:
        nodes = torch.as_tensor(targets)
    except (TypeError, ValueError, RuntimeError) as error:
        raise ValueError(f"{wanted} ({error})") from None
    whole = not (nodes.is_floating_point() or nodes.is_complex() or nodes.dtype == torch.bool)
    if nodes.dim() != 1 or (len(nodes) > 0 and not whole):
        raise ValueError(f"{wanted} (got {nodes.dtype} of shape {list(nodes.shape)})")
    nodes = nodes.to(x.device, torch.long)
    if len(outside := nodes[(nodes < 0) | (nodes >= size)]) > 0:
        raise ValueError(f"'targets' holds {int(outside[0])}, outside the range [0, {size})")
    return nodes
