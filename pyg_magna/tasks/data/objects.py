"""From PyG's objects to the graphs that tasks take."""

from collections.abc import Mapping, Sequence
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data, Dataset, HeteroData

from pyg_magna.errors import UsageError
from pyg_magna.tasks.base import SPLITS
from pyg_magna.tasks.data import hetero
from pyg_magna.tasks.data.amounts import are_amounts, describe_task
from pyg_magna.tasks.data.checks import edge_list, matrix, tensor
from pyg_magna.tasks.data.conform import EDGE_INPUTS, conform, fit_inputs
from pyg_magna.tasks.data.edges import describe_edges
from pyg_magna.tasks.data.form import Form, GraphData, Level
from pyg_magna.tasks.data.reading import Reading
from pyg_magna.tasks.data.splits import complete_splits
from pyg_magna.tasks.names import unknown

_SPLIT_NAMES = {"train": ["train"], "val": ["val", "valid"], "test": ["test"]}
_SURELY_CLASSES = 50  # Integers below this are class numbers, as everywhere in PyG.


def read_objects(data: object, reading: Reading, *, as_given: bool = False) -> GraphData:
    """Decide how to read ``data``, and record that in the form.

    Args:
        as_given: Read as releases up to 0.4.0 did: no edge data, reverses or amounts.
    """
    reading.allow_only("target", "split", "ignore", "directed", "task", data="PyG objects")
    graphs, splits = _arranged(data)
    form, rows = Form(directed=reading.directed or as_given), None
    if not str(reading.split or 0).isdecimal():
        raise UsageError(f"--split must be a column of the masks, from 0 (got {reading.split!r})")
    form.split, ignored = int(reading.split or 0), _ignored(graphs[0], reading.ignore)
    if isinstance(graphs[0], HeteroData):
        hetero.fit_types(graphs[0], form, target=reading.target, ignored=ignored)
        graph, rows = hetero.flattened(graphs[0], form)
        graphs, ignored = [graph], []
    else:
        form.target = reading.target or "y"
    form.level = "separate" if splits else _level(graphs, target=_attribute(form))
    fit_inputs(graphs, form, ignored=EDGE_INPUTS if as_given else ignored)
    if form.level == "nodes" and not (as_given or form.featureless):
        x = matrix(graphs[0], "x")
        form.featureless = x is not None and torch.equal(
            x.amin(0), x.amax(0)
        )  # As PyG's `Constant` makes.
    checked, added = _checked(graphs, form, rows=rows)
    if unlabelled := [number for number, graph in enumerate(checked) if "y" not in graph]:
        where = f"graph {unlabelled[0]}" if len(graphs) > 1 else "the data"
        raise UsageError(f"{where} needs a tensor {_attribute(form)!r}; --target names another")

    y = torch.cat([graph.y for graph in checked])
    form.several, form.regression = y.dim() == 2, reading.task == "regression"
    if reading.task is None and not as_given:
        form.regression = _are_amounts(y)
    form.mirrored = added > 0
    listed = sum(graph.num_edges for graph in checked) - added
    notes = [describe_edges(listed=listed, added=added, directed=form.directed)] * form.mirrored
    notes += _describe_inputs(graphs[0], form)
    if form.regression:
        known = y[form.labelled(y)]
        notes.append(describe_task(form, detail=f"from {known.min():g} to {known.max():g}"))
    if form.level == "nodes":
        notes += _complete_masks(checked[0], form)
    elif form.level == "separate" and splits is None:
        splits, note = _split_graphs(len(checked))
        notes.append(note)
    return GraphData(graphs=checked, form=form, splits=splits, rows=rows, notes=notes)


def read_new_objects(data: object, reading: Reading, *, form: Form) -> GraphData:
    """Graphs like those that a run was trained on. They need no labels."""
    reading.allow_only(data="new PyG objects")
    (graphs, splits), form, rows = _arranged(data), deepcopy(form), None
    if isinstance(graphs[0], HeteroData) != (form.hetero is not None):
        raise UsageError(f"the run needs a {'HeteroData' if form.hetero else 'Data'} object")
    if form.table is not None:
        raise UsageError("the run was trained on tables, so give new data as tables too")
    if form.hetero is not None:
        graph, rows = hetero.flattened(graphs[0], form)
        graphs = [graph]
    checked, _ = _checked(graphs, form, rows=rows)
    return GraphData(graphs=checked, form=form, splits=splits, rows=rows)


def _arranged(data: object) -> tuple[list[Data], list[str] | None]:
    """The graphs in order, and their splits if the user has named those."""
    splits: list[str] | None = None
    if isinstance(data, Mapping) and "edge_index" in data:
        data = Data.from_dict(dict(data))
    if isinstance(data, Batch):
        graphs = data.to_data_list()
    elif isinstance(data, Data | HeteroData):
        graphs = [data]
    elif isinstance(data, Mapping):
        graphs, splits = [], []
        for split, names in _SPLIT_NAMES.items():
            given: Any = next((data[name] for name in names if name in data), [])
            part = [given] if isinstance(given, Data) else list(given)
            graphs, splits = graphs + part, splits + [split] * len(part)
    elif isinstance(data, list | tuple | Dataset):
        graphs = list(data)
    else:
        raise UsageError(
            f"'data' cannot be a {type(data).__name__}; see help(train) for what it can be"
        )
    if not graphs:
        raise UsageError("the data needs a graph, or lists of them for 'train', 'val' and 'test'")
    for graph in graphs:
        if not isinstance(graph, Data) and not (isinstance(graph, HeteroData) and len(graphs) == 1):
            raise UsageError(f"each graph must be a Data object (got {type(graph).__name__})")
    return graphs, splits


def _attribute(form: Form) -> str:
    """Where the labels are. A HeteroData's target is a node type."""
    return "y" if form.hetero else form.target


def _ignored(graph: Data, names: Sequence[str]) -> list[str]:
    for name in set(names) - set(graph.keys()):
        raise unknown("attribute", name, sorted(graph.keys()))
    return list(names)


def _level(graphs: list[Data], *, target: str) -> Level:
    if len(graphs) == 1:
        return "nodes"
    for graph in graphs:  # The first graph of several nodes tells.
        y = tensor(graph, target)
        if y is not None and (graph.num_nodes or 0) > 1:
            return "separate" if y.dim() > 0 and len(y) == graph.num_nodes else "graphs"
    return "graphs"


def _checked(graphs: list[Data], form: Form, *, rows: int | None) -> tuple[list[Data], int]:
    """The graphs as tasks take them, and the number of reverses that were added."""
    checked: list[Data] = []
    added = 0
    for number, given in enumerate(graphs):
        try:
            graph = conform(given, form)
            graph.y = _labels(given, form, rows=rows or len(graph.x))
            if form.level == "nodes":
                graph.update(_masks(given, form, rows=rows or len(graph.x)))
            if not len(graph.x):
                raise UsageError("it has no node")
            for name in {"x", "y"} & set(graph.keys()) & set(checked[0].keys() if checked else ()):
                if graph[name].shape[1:] != checked[0][name].shape[1:]:
                    raise UsageError(f"'{name}' must have as many columns as the first graph's")
        except UsageError as error:
            raise UsageError(f"graph {number}: {error}" if len(graphs) > 1 else error) from None
        checked.append(graph)
        added += graph.num_edges - edge_list(given)[0].size(1)
    return checked, added


def _labels(graph: Data, form: Form, *, rows: int) -> Tensor | None:
    """One label, or one row of several, for each node or for the whole graph."""
    name = _attribute(form)
    if (y := tensor(graph, name)) is None:
        return None
    if form.level == "graphs":
        return y.reshape(1, -1).squeeze(1)
    if y.dim() not in (1, 2) or len(y) != rows:
        raise UsageError(f"'{name}' must have one row per node (got shape {list(y.shape)})")
    return y.squeeze(1) if y.dim() == 2 else y


def _masks(graph: Data, form: Form, *, rows: int) -> dict[str, Tensor]:
    masks = {}
    for split, names in _SPLIT_NAMES.items():
        for name in [f"{name}_{kind}" for name in names for kind in ("mask", "idx", "index")]:
            if (mask := tensor(graph, name)) is not None:
                masks[f"{split}_mask"] = _mask(mask, name, rows=rows, column=form.split)
                break
    return masks


def _mask(mask: Tensor, name: str, *, rows: int, column: int) -> Tensor:
    if mask.dim() == 2:
        if column >= mask.size(1):
            raise UsageError(f"'{name}' holds {mask.size(1)} splits, so --split {column} is none")
        mask = mask[:, column]
    if name.endswith("mask") and mask.shape == (rows,) and ((mask == 0) | (mask == 1)).all():
        return mask.bool()
    is_index = mask.dim() == 1 and mask.dtype in (torch.int32, torch.int64)
    if is_index and len(mask.unique()) == len(mask) and ((mask >= 0) & (mask < rows)).all():
        return torch.zeros(rows, dtype=torch.bool).index_fill(0, mask.long(), True)
    raise UsageError(f"'{name}' must hold one boolean per node, or distinct node numbers")


def _are_amounts(y: Tensor) -> bool:
    values = y[y.isfinite() & (y != -1) & (y != -100)]  # These often mark an unknown class.
    if y.dim() == 2:
        return bool(((values != 0) & (values != 1)).any())
    if not y.is_floating_point() and (len(values) == 0 or values.max() < _SURELY_CLASSES):
        return bool((values < 0).any()) and are_amounts(values.numpy())
    return are_amounts(values.double().numpy())


def _complete_masks(graph: Data, form: Form) -> list[str]:
    given = {split: graph[f"{split}_mask"] for split in SPLITS if f"{split}_mask" in graph}
    labelled = form.labelled(graph.y)
    for split, mask in given.items():
        if not mask.any():
            raise UsageError(f"'{split}_mask' selects no node")
        if not labelled[mask].all():
            raise UsageError(f"'{split}_mask' selects a node whose 'y' is negative or NaN")
    if given and (torch.stack(list(given.values())).sum(0) > 1).any():
        raise UsageError("'train_mask', 'val_mask' and 'test_mask' overlap")
    if len(given) == len(SPLITS):
        return []
    if len(graph.y[labelled].unique()) < 2:
        raise UsageError("'y' has fewer than two classes; a negative one marks an unknown label")
    masks, note = complete_splits(given, y=graph.y, labelled=labelled, regression=form.regression)
    graph.update({f"{split}_mask": mask for split, mask in masks.items()})
    return [note]


def _split_graphs(count: int) -> tuple[list[str], str]:
    if count < 4:
        raise UsageError(f"give the {count} graphs as a mapping from 'train', 'val' and 'test'")
    masks, note = complete_splits(
        {}, y=torch.zeros(count), labelled=torch.ones(count, dtype=torch.bool), regression=True
    )
    return [next(split for split in SPLITS if masks[split][k]) for k in range(count)], note


def _describe_inputs(graph: Data, form: Form) -> list[str]:
    notes = ["features: none, so the graph and labels"] * form.featureless
    if form.hetero is not None:
        types, relations = len(form.hetero["centers"]), len(form.hetero["relations"])
        notes.append(
            f"predicting {form.target!r}, among {types} node types and {relations} relations"
        )
    elif form.edge_inputs:
        notes.append(f"edge features: {', '.join(form.edge_inputs)}")
    read = {"x", "edge_index", "adj_t", "num_nodes", form.target, *form.edge_inputs}
    masks = "_mask", "_idx", "_index"
    unread = sorted(name for name in set(graph.keys()) - read if not name.endswith(masks))
    if unread and form.hetero is None:
        notes.append(f"left out: {', '.join(unread)}")
    several = [name for name in graph.keys() if name.endswith("_mask")]  # noqa: SIM118
    if any(getattr(graph[name], "ndim", 1) == 2 for name in several):
        notes.append(f"split: column {form.split} of the masks (--split chooses another)")
    return notes
