"""Predictions and embeddings as the rows of a table."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from torch import Tensor

from pyg_magna.tasks.data.form import GraphData

Table = tuple[list[str], Iterator[list[object]]]


class Keys(NamedTuple):
    """The first columns, which say what each row is about."""

    header: list[str]
    rows: Sequence[tuple]


def keys_of(data: GraphData) -> Keys:
    if data.form.table is not None and data.ids is not None:
        return Keys([data.form.table["id"]], list(zip(data.ids[: data.rows])))
    if data.form.level == "graphs":
        return Keys(["graph"], list(zip(range(len(data.graphs)))))
    if len(data.graphs) == 1:
        return Keys(["node"], list(zip(range(data.rows or len(data.graphs[0].x)))))
    pairs = [(k, node) for k, graph in enumerate(data.graphs) for node in range(len(graph.x))]
    return Keys(["graph", "node"], pairs)


def prediction_table(
    keys: Keys, answers: Tensor, *, classes: Sequence[str] | None, several: bool
) -> Table:
    if classes is None:
        amounts = answers.view(len(answers), -1)
        names = [f"prediction_{k}" for k in range(amounts.size(1))] if several else ["prediction"]
        return _table(keys, names, amounts, digits=12)
    if several:
        chosen = [" ".join(map(str, row.nonzero()[0])) for row in (answers > 0.5).numpy()]
    else:
        chosen = [classes[k] for k in answers.argmax(1).tolist()]
    return _table(keys, ["prediction", *(f"p_{name}" for name in classes)], answers, first=chosen)


def embedding_table(keys: Keys, vectors: Tensor) -> Table:
    return _table(keys, [f"e_{k}" for k in range(vectors.size(1))], vectors)


def _table(
    keys: Keys, names: list[str], values: Tensor, *, first: Sequence[str] = (), digits: int = 8
) -> Table:
    rows = (
        [*key, *first[k : k + 1], *(f"{value:.{digits}g}" for value in row.tolist())]
        for k, (key, row) in enumerate(zip(keys.rows, values.numpy(), strict=True))
    )
    return keys.header + names, rows
