"""The cache of prepared graphs.

An entry is found by the memory that the caller's indices occupy, is checked against their contents
on every use, and goes when that memory is freed. A tensor's version counter would be quicker to
check, but it misses writes through NumPy, ``.data``, collectives and other libraries.
"""

import weakref
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, Protocol, TypeVar

import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna import _compat
from pyg_magna.graph import prepared
from pyg_magna.graph.adjacency import (
    check_endpoints,
    check_range,
    endpoints,
    index_tensors,
    is_edge_list,
)
from pyg_magna.graph.build import build
from pyg_magna.graph.prepared import Graph

CAPACITY = 256
# All entries share this many bytes, or this many per edge of the largest graph if that is more.
LEAST_BYTES, BYTES_PER_EDGE = 256 << 20, 128


class _Sized(Protocol):
    @property
    def nbytes(self) -> int: ...


_Prepared = TypeVar("_Prepared", bound=_Sized)


class _Entry(NamedTuple):
    graph: Any
    contents: list[bytes | Tensor]  # Of each index tensor: a hash, or on a GPU a copy.
    size: int  # In bytes.
    num_edges: int
    watchers: list[weakref.ref]


# Only single dict operations touch this: a lock could deadlock in a finaliser or after a fork.
_entries: dict[tuple, _Entry] = {}


@torch.compiler.disable  # Reached with sparse matrices, which torch.compile cannot take.
def lookup(adj: Adj, num_sources: int, num_targets: int, loops: str) -> Graph:
    """The prepared form of a graph, or of a vector of edge types."""
    details = getattr(adj, "layout", None), num_sources, num_targets, loops
    make = partial(_checked_build, adj, num_sources, num_targets, loops)
    return remembered(index_tensors(adj), details, make)


def remembered(
    parts: tuple[Tensor, ...], details: tuple, make: Callable[[], tuple[_Prepared, int]]
) -> _Prepared:
    """What ``make`` builds from the indices in ``parts``. It also returns its number of edges."""
    storages = [part.untyped_storage() for part in parts]
    places = [(part.data_ptr(), part.shape, part.stride(), part.dtype) for part in parts]
    key = *map(id, storages), *places, details
    entry = _entries.get(key)
    if is_capturing(parts[0]):
        return _captured(entry, parts)
    if entry is not None and all(map(_is_unchanged, parts, entry.contents)):
        return entry.graph

    del entry
    _entries.pop(key, None)
    with torch.inference_mode(False):  # Inference tensors could not be saved for backward.
        contents = list(map(_contents, parts))
        graph, num_edges = make()
    copies = [copy for copy in contents if isinstance(copy, Tensor)]
    forget = _entries.pop  # Bound now: at exit, a finaliser may outlive this module's names.
    _entries[key] = _Entry(
        graph=graph,
        contents=contents,
        size=graph.nbytes + sum(copy.nbytes for copy in copies),
        num_edges=num_edges,
        watchers=[weakref.ref(storage, lambda _: forget(key, None)) for storage in storages],
    )
    _evict()
    return graph


def is_capturing(tensor: Tensor) -> bool:
    """Whether work on this tensor is being recorded in a CUDA graph."""
    return tensor.is_cuda and torch.cuda.is_current_stream_capturing()


def _captured(entry: _Entry | None, parts: tuple[Tensor, ...]) -> Any:
    """A replay cannot prepare a graph, so it checks on the device that it has the right one."""
    if entry is None:
        raise RuntimeError("Run one step on this 'edge_index' before capturing it in a CUDA graph")
    for part, copy in zip(parts, entry.contents, strict=True):
        assert isinstance(copy, Tensor)
        _compat.assert_on_device(
            (part == copy).all(), "'edge_index' changed after its CUDA graph was captured"
        )
        # Replays read this memory, so it must outlive its entry for as long as the edges live.
        weakref.finalize(part.untyped_storage(), lambda *kept: None, entry.graph, copy)
    return entry.graph


def _contents(part: Tensor) -> bytes | Tensor:
    if prepared.is_scheduled(part):  # Valid indices fit in 32 bits.
        return part.to(torch.int32, copy=True)
    return xxhash.xxh3_128_digest(part.contiguous().numpy())  # type: ignore[arg-type]


def _is_unchanged(part: Tensor, stored: bytes | Tensor) -> bool:
    return bool((part == stored).all()) if isinstance(stored, Tensor) else _contents(part) == stored


def _evict() -> None:
    """Drop the oldest entries past the bounds. The newest always stays."""
    entries = _entries.copy()
    most_edges = max([entry.num_edges for entry in entries.values()], default=0)
    room = max(LEAST_BYTES, BYTES_PER_EDGE * most_edges)
    for age, (key, entry) in enumerate(reversed(entries.items())):
        room -= entry.size
        if age >= CAPACITY or (age > 0 and room < 0):
            _entries.pop(key, None)


def _checked_build(adj: Adj, num_sources: int, num_targets: int, loops: str) -> tuple[Graph, int]:
    """The graph, and how many edges it was given."""
    if is_edge_list(adj) and adj.dim() == 1:
        check_range("edge_type", "relation", adj, num_targets - 1)
        types = F.pad(adj, (0, num_sources - 1), value=num_targets - 1)
        return build(torch.zeros_like(types), types, num_sources, num_targets, loops), len(adj)
    source, target = endpoints(adj)
    check_endpoints(source, target, num_sources, num_targets)
    return build(source, target, num_sources, num_targets, loops), len(source)
