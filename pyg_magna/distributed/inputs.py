"""The tensors among a call's arguments, and which of them hold a row per node."""

import copy
import inspect
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import torch
import xxhash
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.typing import SparseTensor

from pyg_magna.distributed.ranks import Ranks
from pyg_magna.distributed.refusals import ShardingError
from pyg_magna.graph.adjacency import index_tensors

_NOT_PER_NODE = ("edge", "adj", "rel")  # How such arguments' names begin.


def map_leaves(function: Callable[[str, Any], Any], tree: Any, name: str = "") -> Any:
    """A copy of nested containers with ``function(name, leaf)`` in each leaf's place."""
    if isinstance(tree, dict | Data):
        out = copy.copy(tree)
        for key, item in tree.items():
            out[key] = map_leaves(function, item, key if isinstance(key, str) else name)
        return out
    if isinstance(tree, list | tuple):
        items = [map_leaves(function, item, name) for item in tree]
        return getattr(tree, "_make", list if isinstance(tree, list) else tuple)(items)
    return function(name, tree)


def leaves(tree: Any) -> list[tuple[str, Any]]:
    found: list[tuple[str, Any]] = []
    map_leaves(lambda name, leaf: found.append((name, leaf)), tree)
    return found


class Call:
    """The arguments of one call of ``forward``."""

    def __init__(self, forward: Callable, args: tuple, kwargs: dict[str, Any]) -> None:
        self.bound = inspect.signature(forward).bind(*args, **kwargs)
        self.leaves = leaves(dict(self.bound.arguments))
        named = [(name, x) for name, x in self.leaves if isinstance(x, Tensor)]
        self.names, self.tensors = [name for name, _ in named], [x for _, x in named]

    def run(self, forward: Callable, tensors: Iterable[Tensor]) -> Any:
        """Call ``forward`` with other tensors in the places of these."""
        others, bound = list(tensors), self.bound
        if any(new is not old for new, old in zip(others, self.tensors, strict=True)):
            arguments = map_leaves(
                lambda _, x: others.pop(0) if isinstance(x, Tensor) else x, dict(bound.arguments)
            )
            bound = inspect.BoundArguments(bound.signature, arguments)
        return forward(*bound.args, **bound.kwargs)

    def features(self) -> int:
        """The position of the node features among the tensors."""
        candidates = [k for k, name in enumerate(self.names) if not name.startswith(_NOT_PER_NODE)]
        if not candidates:
            raise ShardingError("A sharded model takes this rank's rows of the node features")
        return self.names.index("x") if "x" in self.names else candidates[0]


class Reading(NamedTuple):
    """Of a call's tensors: the dimension that counts the nodes, or None if it is passed whole."""

    dims: Sequence[int | None]
    features: int

    def rows(self, call: Call) -> int:
        return call.tensors[self.features].size(self.dims[self.features] or 0)

    def whole(self, call: Call) -> list[Tensor]:
        return [x for x, dim in zip(call.tensors, self.dims, strict=True) if dim is None]


def readings(call: Call, ranks: Ranks) -> list[Reading]:
    """The ways to read the ranks' arguments. Only features of three dimensions allow two."""
    features = call.features()
    own = [tuple(x.shape) for x in call.tensors]
    gathered = ranks.gather_objects(own)
    if len({tuple(map(len, shapes)) for shapes in gathered}) > 1:
        raise ShardingError(f"The ranks passed different arguments, of the shapes {gathered}")
    shapes = list(zip(*gathered, strict=True))

    def sizes_along(position: int, dim: int) -> list[int] | None:
        """If the ranks agree on all other dimensions."""
        others = {shape[:dim] + shape[dim + 1 :] for shape in shapes[position]}
        fits = dim < len(own[position]) and len(others) == 1
        return [shape[dim] for shape in shapes[position]] if fits else None

    def node_dim(position: int, dim: int) -> int | None:
        x, name, counts = call.tensors[position], call.names[position], sizes_along(features, dim)
        same = len(set(shapes[position])) == 1
        named_whole = name.startswith(_NOT_PER_NODE) or (same and _is_edge_list(x))
        if position == features or not named_whole:
            for candidate in dim, 0:
                if sizes_along(position, candidate) == counts:
                    return candidate
        if not same:
            raise ShardingError(
                f"Every rank must pass the whole of '{name}' (got the shapes {shapes[position]})"
            )
        return None

    dims = [
        dim for dim in ([1, 0] if len(own[features]) == 3 else [0]) if sizes_along(features, dim)
    ]
    if not dims:
        raise ShardingError(
            f"The ranks' '{call.names[features]}' may differ only in the number of rows "
            f"(got the shapes {shapes[features]})"
        )
    return [Reading([node_dim(k, dim) for k in range(len(own))], features) for dim in dims]


def _is_edge_list(x: Tensor) -> bool:
    return x.dim() == 2 and len(x) == 2 and x.dtype in (torch.int32, torch.int64)


def edge_checksum(call: Call, reading: Reading) -> int:
    """Of the indices that all ranks should have in common. Floats may differ by rounding."""
    graphs = [x for _, x in call.leaves if isinstance(x, SparseTensor)] + reading.whole(call)
    parts = [part for graph in graphs for part in index_tensors(graph)]
    return hash(tuple(_checksum(part) for part in parts if not part.is_floating_point()))


def _checksum(index: Tensor) -> int:
    if index.is_cpu:
        return xxhash.xxh3_64_intdigest(index.contiguous().numpy())  # type: ignore[arg-type]
    return int((index[0] * (index[1] + 1) if _is_edge_list(index) else index).sum())


def check_split(call: Call, reading: Reading, ranks: Ranks) -> None:
    """Refuse the whole ``x`` on every rank, which would pass for a graph with many lone nodes."""
    x, rows = call.tensors[reading.features], reading.rows(call)
    lists = [edges for edges in reading.whole(call) if _is_edge_list(edges) and edges.numel()]
    start = []
    if lists and all(edges.max() < rows for edges in lists):
        start = x.detach().to_dense().flatten()[:10_000].tolist()
    gathered = ranks.gather_objects(start)
    if ranks.size > 1 and len(set(start)) > 1 and all(other == start for other in gathered):
        raise ShardingError(
            "Every rank passed the same node features; rank r passes x.tensor_split(ranks)[r]"
        )
