"""One graph's features and edges, checked and in the form that a run reads."""

from collections.abc import Collection, Sequence

import torch
from torch import Tensor
from torch_geometric.data import Data
from torch_geometric.utils import one_hot

from pyg_magna.errors import UsageError
from pyg_magna.graph.adjacency import is_edge_list
from pyg_magna.tasks.data.checks import check_ends, edge_list, matrix, tensor
from pyg_magna.tasks.data.edges import add_reverses, log_degree, one_way
from pyg_magna.tasks.data.form import MAX_VALUES, Form

EDGE_INPUTS = "edge_weight", "edge_attr", "edge_type"


def fit_inputs(graphs: Sequence[Data], form: Form, *, ignored: Collection[str]) -> None:
    """Record in ``form`` which inputs the graphs have. One that never varies says nothing."""
    x = None if "x" in ignored else tensor(graphs[0], "x")
    form.featureless = x is None or x.numel() == 0
    for name in set(EDGE_INPUTS) - set(ignored):
        if _edge_input(graphs[0], name) is None:
            continue
        parts = [_edge_input(graph, name) for graph in graphs]
        if len({part.size(1) for part in parts if part is not None and len(part)}) > 1:
            raise UsageError(f"'{name}' must have as many columns in every graph")
        filled = [part for part in parts if part is not None and len(part)]
        if not filled or ((values := torch.cat(filled)) == values[0]).all():
            continue
        form.edge_inputs = sorted([*form.edge_inputs, name], key=EDGE_INPUTS.index)
        if name == "edge_type":
            form.edge_types = int(values.max()) + 1
            form.edge_channels += form.edge_types
        elif name == "edge_weight" and values.size(1) == 1 and (values >= 0).all():
            form.weighted = True
        else:  # A signed weight is a feature like any other.
            form.edge_channels += values.size(1)


def conform(given: Data, form: Form) -> Data:
    """A copy with ``x`` and the edges."""
    x = None if form.featureless else matrix(given, "x")
    if x is None and not form.featureless:
        raise UsageError("the data needs a tensor 'x'")
    graph = conform_edges(given, form, nodes=_count_nodes(given) if x is None else len(x))
    graph.x = log_degree(graph.edge_index, graph.num_nodes) if x is None else x
    del graph.num_nodes
    return graph


def conform_edges(given: Data, form: Form, *, nodes: int) -> Data:
    """The given edges in their order, followed by the reverses that they lack."""
    edge_index, _ = edge_list(given)
    check_ends(edge_index, sources=nodes, targets=nodes)
    graph = Data(edge_index=edge_index, num_nodes=nodes)
    graph.update(_edge_data(given, form, edges=edge_index.size(1)))
    if not form.directed:
        add_reverses(graph, one_way(edge_index))
    return graph


def _count_nodes(graph: Data) -> int:
    """Without ``x``, PyG would guess from the edges, and miss the last nodes if they have none."""
    stated = graph.to_dict()
    if "num_nodes" in stated or "x" in stated:
        return int(stated.get("num_nodes") or len(stated["x"]))
    edge_index, _ = edge_list(graph)
    y, linked = tensor(graph, "y"), int(edge_index.max()) + 1 if edge_index.numel() else 1
    return max(linked, len(y) if y is not None and y.dim() > 0 else 0)


def _edge_input(graph: Data, name: str, *, rows: int | None = None) -> Tensor | None:
    if name == "edge_weight" and name not in graph and not _has_edge_list(graph):
        graph = Data(edge_weight=edge_list(graph)[1])
    try:
        return matrix(graph, name, rows=rows)
    except UsageError as error:
        raise UsageError(f"{error}; correct it, or train with --ignore {name}") from None


def _has_edge_list(graph: Data) -> bool:
    return "edge_index" in graph and is_edge_list(graph.edge_index)


def _edge_data(graph: Data, form: Form, *, edges: int) -> dict[str, Tensor]:
    if edges * form.edge_channels > MAX_VALUES:
        raise UsageError(
            f"{edges:,} edges with {form.edge_channels:,} features and types are over the limit of "
            f"{MAX_VALUES:,} values; leave them out with --ignore"
        )
    data, columns = {}, []
    for name in form.edge_inputs:
        if (values := _edge_input(graph, name, rows=edges)) is None:
            raise UsageError(f"the model reads '{name}', so the data needs it too")
        if name == "edge_type":
            types = values.flatten().long()
            if ((values < 0) | (values >= form.edge_types) | (values % 1 != 0)).any():
                raise UsageError(f"'edge_type' must hold numbers from 0 to {form.edge_types - 1}")
            columns.append(one_hot(types, form.edge_types))
        elif name == "edge_weight" and form.weighted:
            if (values < 0).any():
                raise UsageError("'edge_weight' must not be negative, as it was not in training")
            data[name] = values.flatten()
        else:
            columns.append(values)
    if columns:
        attr = torch.cat(columns, 1) if edges else torch.zeros(0, form.edge_channels)
        if attr.size(1) != form.edge_channels:
            raise UsageError("'edge_attr' must have as many columns as in training")
        data["edge_attr"] = attr
    return data
