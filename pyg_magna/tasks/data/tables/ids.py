"""Matching the ends of edges with the ids of nodes. Ids are text: ``007`` is not ``7``."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.tables.reader import Table

_TOTALS = "total", "totals", "grand total", "sum"


class Ids:
    """The ids of a node table in its order, followed by the ``others`` that it lacks."""

    def __init__(self, nodes: Table, column: int, *, others: Sequence[str] = ()) -> None:
        self.nodes, self.column, self.db = nodes, column, nodes.db
        self.names: list[str] = self.db.array(
            f"SELECT coalesce(c{column}, '') FROM {nodes.sql}"
        ).tolist()
        own = set(self.names)
        if "" in own:
            raise nodes.error(self.names.index(""), f"the id in column {self._name()} is blank")
        if len(own) < len(self.names):
            raise self._duplicate()
        self.sql = self.db.new_name()
        numbered = f"SELECT c{column} AS id, (row_number() OVER () - 1)::INTEGER AS number"
        self.db.rows(f"CREATE TABLE {self.sql} AS {numbered} FROM {nodes.sql}")
        if added := [name for name in others if name not in own]:
            numbers = "unnest(range($2, $2 + len($1)))"
            self.db.rows(f"INSERT INTO {self.sql} SELECT unnest($1), {numbers}", added, len(own))
        self.names += added

    def holds(self, name: str) -> bool:
        return bool(self.db.rows(f"FROM {self.sql} WHERE id = ?", name))

    def edge_index(self, edges: Table, ends: Sequence[int]) -> Tensor:
        index = np.full((2, len(edges)), -1)
        for side, end in zip(index, ends, strict=True):  # A join may reorder the rows.
            query = f"SELECT e.rowid, number FROM {edges.sql} AS e JOIN {self.sql} ON c{end} = id"
            rows, numbers = self.db.arrays(query)
            side[rows] = numbers
        if (missing := (index < 0).any(0)).any():
            row = int(missing.argmax())
            end = ends[int(index[:, row].argmin())]
            raise edges.error(row, self._unknown(edges, end, row, rows=int(missing.sum())))
        last = len(self.nodes) - 1
        if self.names[last].lower() in _TOTALS and not (index == last).any():
            raise self.nodes.error(last, "this looks like a row of totals; remove it")
        return torch.from_numpy(index)

    def _unknown(self, edges: Table, end: int, row: int, *, rows: int) -> str:
        name, column = edges.cell(end, row), repr(edges.names[end])
        if name is None:
            return f"the id in column {column} is blank"
        ((nearest,),) = self.db.rows(
            f"SELECT arg_min(id, (levenshtein(lower(id[:200]), lower($1[:200])), "
            f"-jaro_winkler_similarity(id[:200], $1[:200]))) "
            f"FROM {self.sql}",
            name,
        )
        problem = (
            f"unknown id {name[:200]!r} in column {column}; the nearest in column {self._name()} "
            f"of {self.nodes.path} is {nearest[:200]!r}"
        )
        if rows > 1:
            problem += f". {rows:,} rows have an unknown id"
        return problem + "; --id and --ends name other columns" * (2 * rows > len(edges))

    def _duplicate(self) -> UsageError:
        seen: dict[str, int] = {}
        row = next(k for k, name in enumerate(self.names) if seen.setdefault(name, k) != k)
        name = self.names[row]
        return self.nodes.error(
            row,
            f"duplicate id {name[:200]!r}, which row {self.nodes.row(seen[name])} has too; if "
            f"column {self._name()} does not hold the ids, name theirs with --id",
        )

    def _name(self) -> str:
        return repr(self.nodes.names[self.column])


def id_column(nodes: Table, edges: Table | None) -> int:
    """The first column, unless it only counts the rows and the edges name the second's values."""
    if len(nodes.names) < 2 or edges is None or not nodes.counts_rows(0):
        return 0
    end = f"c{int(len(edges.names) > 2 and edges.counts_rows(0))}"
    query = (
        f"SELECT (SELECT count(DISTINCT c1) = count(*) FROM {nodes.sql}) AND NOT EXISTS "
        f"(FROM (FROM {edges.sql} LIMIT 1000) AS e ANTI JOIN {nodes.sql} AS n ON e.{end} = n.c1)"
    )
    return int(nodes.db.rows(query)[0][0])
