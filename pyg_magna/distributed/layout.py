"""Which rank computes which columns of a layer's ``[nodes, heads * channels]`` tensors."""

from functools import cache
from itertools import accumulate, pairwise
from typing import NamedTuple


class Part(NamedTuple):
    """One rank's: several whole heads, or some channels of one. A rank too many has no channels."""

    heads: range
    channels: range

    @property
    def width(self) -> int:
        return len(self.heads) * len(self.channels)


def split_evenly(count: int, pieces: int) -> list[range]:
    """As ``tensor_split`` does."""
    sizes = (count // pieces + (piece < count % pieces) for piece in range(pieces))
    return [range(*ends) for ends in pairwise(accumulate(sizes, initial=0))]


@cache
def split_heads(heads: int, channels: int, ranks: int) -> tuple[Part, ...]:
    """Each rank's part. In the order of the ranks, they cover the columns from left to right."""
    if heads >= ranks:
        return tuple(Part(own, range(channels)) for own in split_evenly(heads, ranks))
    return tuple(
        Part(range(head, head + 1), own)
        for head, sharers in enumerate(split_evenly(ranks, heads))
        for own in split_evenly(channels, len(sharers))
    )
