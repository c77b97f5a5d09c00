"""A node table and an edge table as one graph."""

from collections.abc import Iterable, Sequence
from copy import deepcopy
from pathlib import Path

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data import edges as edge_lists
from pyg_magna.tasks.data.edges import EDGE_DATA, contained, pair_keys
from pyg_magna.tasks.data.form import Form, GraphData
from pyg_magna.tasks.data.reading import Reading
from pyg_magna.tasks.data.splits import complete_splits
from pyg_magna.tasks.data.tables.cells import Column
from pyg_magna.tasks.data.tables.features import (
    Feature,
    describe_feature,
    encode,
    fit_features,
    read_numbers,
    width,
)
from pyg_magna.tasks.data.tables.ids import Ids, id_column
from pyg_magna.tasks.data.tables.labels import fit_labels, read_labels, read_split
from pyg_magna.tasks.data.tables.reader import Table, database, folded
from pyg_magna.tasks.names import unknown

_USUAL_ENDS = ("source", "target"), ("source", "destination"), ("src", "dst"), ("from", "to")


def read_tables(path: str | Path, reading: Reading) -> GraphData:
    """Decide what each column is for, and record that in the form."""
    if reading.edges is None or reading.target is None:
        raise UsageError("a node table needs both --edges EDGES and --target COLUMN")
    with database() as db:
        nodes = _node_table(Table(db, path, encoding=reading.encoding))
        target = nodes.column(reading.target)
        split = None if reading.split is None else nodes.column(str(reading.split))
        id_at = None if reading.id is None else nodes.column(reading.id)
        edges = Table(db, reading.edges, encoding=reading.encoding)
        id_at = id_column(nodes, edges) if id_at is None else id_at
        if len({id_at, target, split}) < 3:
            raise UsageError(
                f"{nodes.path}: the id, the target and the split must be different columns, and "
                f"the id is {nodes.names[id_at]!r}; name another with --id"
            )
        ids = Ids(nodes, id_at)
        ends, headed = _ends(edges, ids, reading.ends)
        _check_named(nodes, edges, [*reading.ignore, *reading.categorical])
        weight = _weight_column(edges, reading, ends=ends)

        form = Form(directed=reading.directed, table={"id": nodes.names[id_at] or "id"})
        assert form.table is not None
        column = Column(nodes, target, decimal=reading.decimal)
        y, task_note = fit_labels(column, form, task=reading.task)
        labelled = form.labelled(y)
        given = {} if split is None else read_split(Column(nodes, split), labelled=labelled)
        masks, split_note = complete_splits(
            given, y=y, labelled=labelled, regression=form.regression
        )
        edge_index = ids.edge_index(edges, ends)

        taken = [id_at, target, split]
        features, left_out = _fit(nodes, reading, taken=taken)
        edge_features, edge_left_out = _fit(edges, reading, taken=[*ends, weight])
        form.table |= {
            "split": None if split is None else nodes.names[split],
            "ends": [edges.names[end] for end in ends],
            "weight": None if weight is None else edges.names[weight],
            "features": features,
            "edge_features": edge_features,
            "decimal": reading.decimal,
        }
        form.featureless, form.weighted = not features, weight is not None
        form.edge_channels = sum(map(width, edge_features))
        graph = Data(edge_index=edge_index, y=y, **{f"{k}_mask": v for k, v in masks.items()})
        graph.x = _encode(nodes, features, decimal=reading.decimal)
        graph.update(edge_data := _edge_data(edges, form, decimal=reading.decimal))
        form.edge_inputs = list(edge_data)

    added = _add_reverses(graph, form)
    form.mirrored = added > 0
    _finish(graph, form)
    used = [f"{form.table['weight']} (weight)"] * form.weighted
    used += map(describe_feature, edge_features)
    reasons = [f"{name} ({why})" for name, why in (left_out | edge_left_out).items()]
    notes = [
        f"nodes: {len(y):,}, with ids in column {form.table['id']!r}",
        edge_lists.describe_edges(listed=edge_index.size(1), added=added, directed=form.directed)
        + (f"; ends in {' and '.join(map(repr, form.table['ends']))}" if headed else "; no header"),
        f"features: {_listed(map(describe_feature, features)) or 'none, so the graph and labels'}",
        *[f"edge features: {_listed(used)}"] * bool(used),
        f"left out: {_listed(reasons) or 'no column'}",
        task_note,
        split_note,
    ]
    return GraphData(graphs=[graph], form=form, ids=ids.names, notes=notes)


def read_new_tables(
    path: str | Path, reading: Reading, *, form: Form, own: GraphData | None
) -> GraphData:
    """Tables with the columns that a run was trained on. The target may be missing.

    Without an edge table, or if it names nodes that only the run's ``own`` data has, the tables
    extend the run's graph. Otherwise they are a graph of their own.
    """
    reading.allow_only("edges", "id", "split", "ends", "decimal", "encoding", data="new data")
    form = deepcopy(form)
    assert form.table is not None
    own_ids, decimal = (own and own.ids) or [], reading.decimal or form.table["decimal"]
    with database() as db:
        nodes = _node_table(Table(db, path, encoding=reading.encoding))
        edges = Table(db, reading.edges, encoding=reading.encoding) if reading.edges else None
        id_at = nodes.find(form.table["id"]) if reading.id is None else nodes.column(reading.id)
        ids = Ids(nodes, id_column(nodes, edges) if id_at is None else id_at, others=own_ids)
        rows = len(nodes)
        graph = Data(x=_encode(nodes, form.table["features"], decimal=decimal))
        if (target := nodes.find(form.target)) is not None:
            graph.y = read_labels(Column(nodes, target, decimal=decimal), form)
            split = nodes.find(form.table["split"] or "")
            split = split if reading.split is None else nodes.column(str(reading.split))
            if split is not None:
                masks = read_split(Column(nodes, split), labelled=form.labelled(graph.y))
                graph.update({f"{name}_mask": mask for name, mask in masks.items()})
        graph.edge_index = torch.zeros(2, 0, dtype=torch.long)
        if edges is not None:
            same = all(edges.find(name) is not None for name in form.table["ends"])
            ends, _ = _ends(edges, ids, reading.ends or form.table["ends"] * same)
            graph.edge_index = ids.edge_index(edges, ends)
            graph.update(_edge_data(edges, form, decimal=decimal))
            _add_reverses(graph, form)

    if edges is None and len(ids.names) > len(own_ids):
        stranger = next(iter(set(ids.names[:rows]) - set(own_ids)))
        raise UsageError(f"{nodes.path} has new nodes, such as {stranger!r}, so give --edges too")
    extends = own is not None and (edges is None or bool((graph.edge_index >= rows).any()))
    if own is not None and extends:
        _extend(graph, own, ids=ids.names)
    _finish(graph, form)
    return GraphData(graphs=[graph], form=form, ids=ids.names[: len(graph.x)], rows=rows)


def _node_table(nodes: Table) -> Table:
    if len(nodes) == 0:
        raise UsageError(f"{nodes.path} has a header but no rows")
    nodes.check_names()
    return nodes


def _ends(edges: Table, ids: Ids, named: Sequence[str]) -> tuple[list[int], bool]:
    """The columns of the two ends, and whether the table has a header."""
    if len(edges.names) < 2:
        raise UsageError(f"{edges.path} needs two columns, and has only {edges.names[0][:80]!r}")
    pairs = [named] if named else _USUAL_ENDS
    found = next((pair for pair in pairs if None not in map(edges.find, pair)), None)
    # With one end known, the first row is an edge too, and the error will name its other end.
    headed = bool(found or not edges.separator or not any(map(ids.holds, edges.names[:2])))
    if not headed:
        edges.drop_header()
    edges.check_names()
    if len(edges) == 0:
        raise UsageError(f"{edges.path} has a header but no rows")
    if found or named:
        return [edges.column(name) for name in found or named], headed
    first = int(len(edges.names) > 2 and edges.counts_rows(0))
    return [first, first + 1], headed


def _check_named(nodes: Table, edges: Table, names: Iterable[str]) -> None:
    for name in names:
        if nodes.find(name) is None and edges.find(name) is None:
            error = unknown("column", name, [*nodes.names, *edges.names], listed=0)
            raise UsageError(f"{nodes.path} and {edges.path}: {error}")


def _weight_column(edges: Table, reading: Reading, *, ends: Sequence[int]) -> int | None:
    """The named column, or one called ``weight`` whose numbers can be weights."""
    if reading.weight is not None:
        return edges.column(reading.weight)
    excluded = [*ends, *map(edges.find, [*reading.ignore, *reading.categorical])]
    for position, name in enumerate(edges.names):
        if folded(name) in ("weight", "weights", "edgeweight") and position not in excluded:
            numbers = Column(edges, position, decimal=reading.decimal).numbers()
            if numbers is not None and not (numbers.values < 0).any():
                return position
    return None


def _fit(
    table: Table, reading: Reading, *, taken: Sequence[int | None]
) -> tuple[list[Feature], dict[str, str]]:
    ignored = {table.find(name) for name in reading.ignore}
    columns, left_out = [], {}
    for position in range(len(table.names)):
        column = Column(table, position, decimal=reading.decimal)
        if position in taken:
            continue
        if position in ignored:
            left_out[column.name] = "ignored"
        elif table.counts_rows(position):
            left_out[column.name] = "row numbers"
        elif folded(column.name) == "split":
            left_out[column.name] = "use it with --split"
        else:
            columns.append(column)
    categorical = {found for name in reading.categorical if (found := table.find(name)) is not None}
    features, useless = fit_features(columns, categorical=categorical)
    return features, left_out | useless


def _column(table: Table, name: str, *, decimal: str | None) -> Column:
    """The column of this name. One without a name goes by its position."""
    unnamed = (k for k, own in enumerate(table.names) if not own and name == f"column {k + 1}")
    position = table.find(name)
    position = next(unnamed, None) if position is None else position
    return Column(table, table.column(name) if position is None else position, decimal=decimal)


def _encode(table: Table, features: Sequence[Feature], *, decimal: str | None) -> Tensor:
    columns = [_column(table, feature["name"], decimal=decimal) for feature in features]
    return encode(features, columns, rows=len(table))


def _edge_data(edges: Table, form: Form, *, decimal: str | None) -> dict[str, Tensor]:
    assert form.table is not None
    data = {}
    if features := form.table["edge_features"]:
        data["edge_attr"] = _encode(edges, features, decimal=decimal)
    if form.weighted:
        column = _column(edges, form.table["weight"], decimal=decimal)
        weight = read_numbers(column, notation="1234.5")
        if (negative := weight < 0).any():
            raise edges.error(int(negative.argmax()), f"the weight {column.name!r} is negative")
        known = weight[~np.isnan(weight)]
        typical = float(np.median(known)) if len(known) else 1.0
        data["edge_weight"] = torch.from_numpy(
            np.nan_to_num(weight, nan=typical).clip(0, 1e30)
        ).float()
    return data


def _add_reverses(graph: Data, form: Form) -> int:
    """A row in the other direction is an edge's reverse only if its other cells are the same."""
    if form.directed:
        return 0
    kind: np.ndarray | int = 0
    for name in EDGE_DATA:
        for values in torch.atleast_2d(graph[name].t()).numpy() if name in graph else ():
            kind = (kind ^ values.view(np.int32).astype(np.int64)) * 0x5851F42D4C957F2D
    positions = edge_lists.one_way(graph.edge_index, kind=kind)
    edge_lists.add_reverses(graph, positions)
    return len(positions)


def _extend(graph: Data, own: GraphData, *, ids: list[str]) -> None:
    """Add the nodes and edges of the run's own graph that ``graph`` lacks."""
    (old,), rows = own.graphs, len(graph.x)
    position = {name: k for k, name in enumerate(ids)}
    moved = torch.tensor([position[name] for name in own.ids or ()])
    absent = moved >= rows  # These follow the new rows, in their old order.
    graph.x = torch.cat([graph.x, old.x[absent, : graph.x.size(1)]])
    old_edges = moved[old.edge_index]
    kept = torch.from_numpy(~contained(pair_keys(old_edges), pair_keys(graph.edge_index)))
    graph.edge_index = torch.cat([graph.edge_index, old_edges[:, kept]], 1)
    for name in EDGE_DATA:
        if name in old:
            graph[name] = torch.cat([graph.get(name, old[name][:0]), old[name][kept]])


def _finish(graph: Data, form: Form) -> None:
    """Sort the edges, so that neither the rows' order nor listing both directions matters."""
    keys = pair_keys(graph.edge_index)
    if form.has_edge_data:
        order = torch.from_numpy(edge_lists.stable_order(keys))
        graph.update({name: graph[name][order] for name in EDGE_DATA if name in graph})
    keys.sort()
    graph.edge_index[0], graph.edge_index[1] = map(
        torch.from_numpy, (keys & 0xFFFFFFFF, keys >> 32)
    )
    if form.featureless:
        graph.x = edge_lists.log_degree(graph.edge_index, len(graph.x))


def _listed(names: Iterable[str], *, most: int = 12) -> str:
    names = list(names)
    return ", ".join(names[:most]) + f" and {len(names) - most:,} more" * (len(names) > most)
