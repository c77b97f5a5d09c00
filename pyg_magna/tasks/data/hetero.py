"""A ``HeteroData`` as one graph whose edge types are its relations."""

from collections.abc import Collection

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.data import Data, HeteroData

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.checks import check_ends, edge_list, matrix
from pyg_magna.tasks.data.edges import add_reverses, one_way
from pyg_magna.tasks.data.form import Form
from pyg_magna.tasks.names import unknown


def fit_types(
    data: HeteroData, form: Form, *, target: str | None, ignored: Collection[str]
) -> None:
    """Record the types in ``form``. The nodes to predict come first."""
    labelled = [name for name in data.node_types if "y" in data[name]]
    if target is None and len(labelled) != 1:
        raise UsageError(
            f"{len(labelled)} node types have a 'y'; give it to one, or name one with --target"
        )
    if (target := target or labelled[0]) not in labelled:
        raise unknown("node type with a 'y'", target, labelled)
    if not data.edge_types:
        raise UsageError("the data needs a relation with an 'edge_index'")
    centers = {}  # Each type has columns of its own, so zero must be a typical value in them.
    for name in sorted(data.node_types, key=lambda name: name != target):
        x = None if "x" in ignored else matrix(data[name], "x")
        centers[name] = [] if x is None or not len(x) else x.median(0).values.tolist()
    widths = [
        0
        if "edge_attr" in ignored or (attr := matrix(store, "edge_attr")) is None
        else attr.size(1)
        for store in data.edge_stores
    ]
    form.target = target
    form.hetero = {
        "centers": centers,
        "relations": [list(relation) for relation in data.edge_types],
        "widths": widths,
        "weighted": "edge_weight" in data and "edge_weight" not in ignored,
    }


def flattened(data: HeteroData, form: Form) -> tuple[Data, int]:
    """The one graph, and the number of its first nodes that ``y`` and the masks cover.

    An added reverse has a relation of its own, since "wrote" and "was written by" differ.
    """
    assert form.hetero is not None
    centers, relations = form.hetero["centers"], list(map(tuple, form.hetero["relations"]))
    for name in set(centers) - set(data.node_types):
        raise UsageError(f"the data needs the node type {name!r}")
    for relation in set(data.edge_types) - set(relations):
        raise UsageError(f"the run was not trained on the relation {relation}")
    blocks = {name: _features(data, name, center=center) for name, center in centers.items()}
    sizes = {name: len(block) for name, block in blocks.items()}
    first = {name: sum(list(sizes.values())[:k]) for k, name in enumerate(sizes)}

    parts = []
    for number, relation in enumerate(relations):
        if relation not in data.edge_types:
            continue
        store, (source, _, target) = data[relation], relation
        edge_index = edge_list(store)[0].long()
        check_ends(edge_index, sources=sizes[source], targets=sizes[target])
        edges, widths = edge_index.size(1), form.hetero["widths"]
        attr = matrix(store, "edge_attr", rows=edges) if widths[number] else torch.zeros(edges, 0)
        if attr is None or attr.size(1) != widths[number]:
            raise UsageError(f"{relation} needs an 'edge_attr' of {widths[number]} columns")
        weight = matrix(store, "edge_weight", rows=edges) if form.hetero["weighted"] else None
        parts.append(
            (
                edge_index.T + torch.tensor([first[source], first[target]]),
                torch.full((edges,), number),
                F.pad(attr, (sum(widths[:number]), sum(widths[number + 1 :]))),
                torch.ones(edges) if weight is None else weight.flatten(),
            )
        )
    if not parts:
        raise UsageError("the data needs a relation with an 'edge_index'")
    ends, edge_type, attr, weight = map(torch.cat, zip(*parts, strict=True))
    graph = Data(torch.block_diag(*blocks.values()), ends.T, edge_attr=attr, edge_weight=weight)
    if not form.directed:
        positions = one_way(graph.edge_index)
        add_reverses(graph, positions)
        edge_type = torch.cat([edge_type, edge_type[positions] + len(relations)])
    # Types are one-hot here, so that new data may lack a relation or a reverse.
    graph.edge_attr = torch.cat([graph.edge_attr, F.one_hot(edge_type, 2 * len(relations))], 1)
    for name, value in data[form.target].items():
        if name == "y" or name.endswith(("_mask", "_idx")):
            graph[name] = value
    return graph, sizes[form.target]


def _features(data: HeteroData, name: str, *, center: list[float]) -> Tensor:
    """A type's features, and a column of ones that marks the type."""
    store = data[name]
    x = matrix(store, "x") if center else None
    if x is None:
        x = torch.zeros(len(store["y"]) if "y" in store else store.num_nodes or 0, 0)
    if x.size(1) != len(center):
        raise UsageError(f"the node type {name!r} needs an 'x' of {len(center)} columns")
    return F.pad(x - torch.tensor(center), (0, 1), value=1)
