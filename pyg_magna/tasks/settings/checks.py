"""Checking a value against its type annotation and its limits."""

import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, Union, get_args, get_origin

from pyg_magna.errors import UsageError

MAX_LIST_LENGTH = 1_001  # A weight for each of 1,000 hops, and for the node itself.


@dataclass(frozen=True)
class Range:
    """The numbers that a value, or each entry of a list, may hold. Both ends are included."""

    low: float
    high: float = sys.float_info.max

    def __str__(self) -> str:
        if self.high == sys.float_info.max:
            return "be finite" + f" and at least {self.low:,}" * (self.low > -self.high)
        return f"lie in [{self.low:,}, {self.high:,}]"


Probability = Annotated[float, Range(0, 1)]
NonNegative = Annotated[float, Range(0)]


def check_value(label: str, value: object, annotation: object) -> None:
    """Refuse a value that is not of this type, or lies outside an ``Annotated`` :class:`Range`."""
    limits = None
    if get_origin(annotation) is Annotated:
        annotation, limits = get_args(annotation)
    if not _fits(value, annotation):
        name = annotation.__name__ if type(annotation) is type else str(annotation)
        name = name.replace("collections.abc.", "").replace("typing.", "")
        raise UsageError(f"{label} must be of type {name} (got {value!r})")
    entries = value if isinstance(value, list | tuple) else [value]
    if len(entries) > MAX_LIST_LENGTH:
        raise UsageError(f"{label} may list {MAX_LIST_LENGTH:,} entries (got {len(entries):,})")
    for entry in entries:
        is_number = isinstance(entry, int | float) and not isinstance(entry, bool)
        if limits and is_number and not limits.low <= entry <= limits.high:
            raise UsageError(f"{label} must {limits} (got {entry})")


def check_count(name: str, count: object, *, limit: int) -> None:
    check_value(f"'{name}'", count, Annotated[int, Range(1, limit)])


def _fits(value: object, annotation: object) -> bool:
    origin, arguments = get_origin(annotation) or annotation, get_args(annotation)
    if origin is Any:
        return True
    if origin in (Union, UnionType):
        return any(_fits(value, choice) for choice in arguments)
    if origin is Literal:
        return value in arguments
    if origin in (int, float):  # To Python a bool is an int, but `heads=true` is a mistake.
        return isinstance(value, (int, origin)) and not isinstance(value, bool)
    if origin in (list, tuple, Sequence):
        entry_type = arguments[0] if arguments else Any
        return isinstance(value, list | tuple) and all(_fits(x, entry_type) for x in value)
    if origin is Callable:
        return callable(value)
    return isinstance(value, origin if isinstance(origin, type) else NoneType)
