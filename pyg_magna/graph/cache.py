"""The cache of prepared graphs.

An entry is found by the memory that the caller's indices occupy, is checked against their present
state on every use, and goes when that memory is freed.
"""

import weakref
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
import xxhash
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna.graph.adjacency import (
    check_endpoints,
    check_range,
    endpoints,
    index_tensors,
    is_edge_list,
)
from pyg_magna.graph.build import build
from pyg_magna.graph.prepared import Graph, Loops, count_slots, packed_size

CAPACITY = 256
# Slices of one tensor may overlap without end. Their graphs get this many bytes, or this multiple
# of the tensor's own, whichever is more.
SLICE_BYTES, SLICE_MULTIPLE = 256 << 20, 8


class _Entry(NamedTuple):
    graph: Graph
    stamps: list[Any]
    watchers: list[weakref.ref]


# Only single dict operations touch this: a lock could deadlock in a finaliser or after a fork.
_entries: dict[tuple, _Entry] = {}


def prepare(adj: Adj, num_sources: int, num_targets: int, loops: Loops = "none") -> Graph:
    """The prepared form of ``adj``, built on first sight and after every edit."""
    if torch.compiler.is_compiling() and is_edge_list(adj):
        index = index_tensors(adj)[0]
        slots = count_slots(index.size(-1), num_sources, num_targets, loops)
        return _traced(index, num_sources, num_targets, slots, loops)
    return _lookup(adj, num_sources, num_targets, loops)


def prepare_types(edge_type: Tensor, num_types: int, num_loops: int) -> Graph:
    """A graph whose incoming rows list the edges of each type, and in one more row the loops."""
    sizes = num_loops + 1, num_types + 1  # Only the first source is used: the count is a cache key.
    if torch.compiler.is_compiling():
        return _traced(edge_type, *sizes, edge_type.size(0) + num_loops, "none")
    return _lookup(edge_type, *sizes, "none")


@torch.compiler.disable  # Reached with sparse matrices, which torch.compile cannot take.
def _lookup(
    adj: Adj, num_sources: int, num_targets: int, loops: str, versioned: bool = True
) -> Graph:
    parts = index_tensors(adj)
    storages = [part.untyped_storage() for part in parts]
    places = [(part.data_ptr(), part.shape, part.stride(), part.dtype) for part in parts]
    layout = getattr(adj, "layout", None)
    key = *map(id, storages), *places, layout, num_sources, num_targets, loops
    stamps = [_stamp(adj, part, versioned) for part in parts]

    entry = _entries.get(key)
    if entry is None or not all(map(_same, stamps, entry.stamps)):
        entry = None
        _entries.pop(key, None)
        with torch.inference_mode(False):  # Inference tensors could not be saved for backward.
            graph = _checked_build(adj, num_sources, num_targets, loops)
        entry = _entries[key] = _Entry(
            graph,
            [stamp.clone() if isinstance(stamp, Tensor) else stamp for stamp in stamps],
            [weakref.ref(storage, lambda _, d=_entries: d.pop(key, None)) for storage in storages],  # type: ignore[misc]
        )
        _evict(key, max(SLICE_BYTES, SLICE_MULTIPLE * storages[0].nbytes()))
    if parts[0].is_cuda and torch.cuda.is_current_stream_capturing():
        # Replays read this memory, so it must outlive its entry for as long as the edges live.
        weakref.finalize(storages[0], lambda graph: None, entry.graph)
    return entry.graph


def _evict(newest: tuple, room: int) -> None:
    """Drop the oldest entries past the capacity, and past ``room`` among the newest's siblings."""
    for age, (key, entry) in enumerate(reversed(_entries.copy().items())):
        sibling = key[0] == newest[0]
        room -= entry.graph.data.nbytes if sibling else 0
        if age >= CAPACITY or (sibling and room < 0 and key != newest):
            _entries.pop(key, None)


def _checked_build(adj: Adj, num_sources: int, num_targets: int, loops: str) -> Graph:
    if is_edge_list(adj) and adj.dim() == 1:
        check_range("edge_type", "relation", adj, num_targets - 1)
        types = F.pad(adj, (0, num_sources - 1), value=num_targets - 1)
        return build(torch.zeros_like(types), types, num_sources, num_targets, loops)
    source, target = endpoints(adj)
    check_endpoints(source, target, num_sources, num_targets)
    return build(source, target, num_sources, num_targets, loops)


def _stamp(adj: Adj, part: Tensor, versioned: bool) -> Any:
    """Something that changes whenever ``part`` is edited."""
    if part.is_cpu:  # Writes through NumPy leave the version as it was.
        return xxhash.xxh3_128_digest(part.contiguous().numpy())  # type: ignore[arg-type]
    owner = adj if isinstance(adj, Tensor) else part
    if versioned and not (part.is_inference() or owner.is_inference()):
        return owner._version, part._version  # Needs no wait for the device.
    return part


def _same(stamp: Any, stored: Any) -> bool:
    if isinstance(stamp, Tensor) or isinstance(stored, Tensor):
        return type(stamp) is type(stored) and torch.equal(stamp, stored)
    return stamp == stored


def _traced(index: Tensor, num_sources: int, num_targets: int, slots: int, loops: str) -> Graph:
    data, counts = torch.ops.pyg_magna.prepare_graph(index, num_sources, num_targets, slots, loops)
    return Graph(data, counts, num_sources, num_targets, slots)


@torch.library.custom_op(
    "pyg_magna::prepare_graph", mutates_args=(), tags=(torch.Tag.cudagraph_unsafe,)
)
def _prepare_graph(
    index: Tensor, num_sources: int, num_targets: int, slots: int, loops: str
) -> tuple[Tensor, Tensor]:
    # Compiled code reuses buffers, its inputs' and our outputs', without counting versions.
    graph = _lookup(index, num_sources, num_targets, loops, versioned=False)
    return graph.data.clone(), graph.counts.clone()


@_prepare_graph.register_fake
def _(
    index: Tensor, num_sources: int, num_targets: int, slots: int, loops: str
) -> tuple[Tensor, Tensor]:
    data = index.new_empty(packed_size(num_sources, num_targets, slots, index), dtype=torch.int32)
    return data, torch.empty(5, dtype=torch.int64, device="cpu")
