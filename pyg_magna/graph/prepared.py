"""The layout of a prepared graph.

A *slot* is an edge or an added loop. Slots come in three orders: as the caller gave them (edges,
then one loop per node), sorted by target, and sorted by source. Slots that are out of use, such as
replaced self-loops, sort last and belong to no row. Every size therefore follows from the input's
shape alone, which is what lets ``torch.compile`` trace a layer without looking at the data.
"""

from itertools import islice
from typing import Literal, NamedTuple

import torch
from torch import Tensor

# "replace" drops the caller's self-loops first; "isolated" loops only nodes that no edge enters.
Loops = Literal["none", "replace", "add", "isolated"]

SEGMENT = 256  # A row longer than this is a hub, and a GPU works on it in segments.
ALIGN = 4  # Sections start at multiples of 16 bytes.


class Rows(NamedTuple):
    """The slots grouped by one endpoint."""

    ptr: Tensor  # [rows + 1]
    neighbour: Tensor  # [slots], the other endpoint
    tasks: Tensor  # (row, begin, end, partial or -1) per hub segment, then per short row
    hubs: Tensor  # (row, first partial, end of its partials, -1) per hub
    size: int
    num_hubs: int
    num_segments: int


class Index(NamedTuple):
    """The arrays of a :class:`Graph`."""

    incoming: Rows
    outgoing: Rows
    slot: Tensor  # position by target -> position by source
    edge: Tensor  # position by target -> position as given
    num_live: int

    def edge_by_source(self) -> Tensor:
        """Position by source -> position as given."""
        return torch.empty_like(self.edge).index_put_((self.slot,), self.edge)


class Graph(NamedTuple):
    """An immutable graph, packed in one tensor so that an operator takes it cheaply."""

    data: Tensor  # int32
    counts: Tensor  # On the host: all slots, live slots, then hubs and segments of each direction.
    num_sources: int
    num_targets: int
    num_slots: int

    @property
    def nbytes(self) -> int:
        return self.data.nbytes

    def in_degree(self) -> Tensor:
        """Live slots per target, loops included."""
        return self.data[1 : self.num_targets + 1] - self.data[: self.num_targets]

    def may_have_unused_slots(self) -> bool:
        """False only if that is known without reading a tensor that may be traced."""
        if torch.compiler.is_compiling():
            return True
        index = getattr(self.data, "unpacked", None)
        return index is None or index.num_live < self.num_slots

    def unpack(self) -> Index:
        if index := getattr(self.data, "unpacked", None):
            return index
        num_slots, num_live, *rest = self.counts.tolist()
        if num_slots != self.num_slots:
            raise RuntimeError("The layer was traced for another number of edges")
        sizes = section_sizes(
            self.num_sources, self.num_targets, self.num_slots, is_scheduled(self.data)
        )
        padded = [n for size in sizes for n in (size, -size % ALIGN)]
        # `.data` avoids a reference cycle through `unpacked`.
        sections = iter(self.data.data.split_with_sizes(padded)[::2])
        counts = iter(rest)

        def rows(size: int) -> Rows:
            ptr, neighbour, tasks, hubs = islice(sections, 4)
            return Rows(
                ptr, neighbour, tasks, hubs, size, num_hubs=next(counts), num_segments=next(counts)
            )

        return Index(
            incoming=rows(self.num_targets),
            outgoing=rows(self.num_sources),
            slot=next(sections),
            edge=next(sections),
            num_live=num_live,
        )


def is_scheduled(tensor: Tensor) -> bool:
    """Whether graphs on this tensor's device carry task lists."""
    return tensor.is_cuda


def count_slots(num_edges: int, num_sources: int, num_targets: int, loops: str) -> int:
    return num_edges if loops == "none" else num_edges + min(num_sources, num_targets)


def section_sizes(num_sources: int, num_targets: int, slots: int, scheduled: bool) -> list[int]:
    def direction(rows: int) -> list[int]:
        most_hubs = slots // SEGMENT
        schedule = [4 * (rows + most_hubs), 4 * most_hubs] if scheduled else [0, 0]
        return [rows + 1, slots, *schedule]

    return [*direction(num_targets), *direction(num_sources), slots, slots]


def packed_size(num_sources: int, num_targets: int, slots: int, like: Tensor) -> int:
    sizes = section_sizes(num_sources, num_targets, slots, is_scheduled(like))
    return sum((size + ALIGN - 1) // ALIGN * ALIGN for size in sizes)
