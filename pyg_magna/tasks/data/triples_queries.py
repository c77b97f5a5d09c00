"""Reading a file of queries: triples that lack their head or their tail."""

from pathlib import Path

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.triples_header import ROLES, parse_header, recurring
from pyg_magna.tasks.data.triples_text import Row, Table, read_table


def read_queries(path: Path) -> Table:
    """Rows of head, relation and tail, in which exactly one of head and tail is blank."""
    table = read_table(path)
    columns, rows, width = dict(zip(ROLES, range(3), strict=True)), table.rows, 3
    if first := next((row for row in rows if sum(map(bool, row.cells)) >= 2), None):
        header = parse_header(first)
        named = header.columns
        # A query has two names, so it takes two known words that look unlike data to be a header.
        is_header = len(named) == 3 or (len(named) == 2 and not recurring(first, rows))
        if is_header and "relation" in named and "?" not in first.cells:
            columns, width = named, len(header.words)
            rows = [row for row in rows if row.line > first.line and row.cells != first.cells]
    if not rows:
        raise UsageError(f"{path} holds no queries")

    queries = []
    for row in rows:
        if any(row.cells[width:]):
            raise table.wrong_width(row, f"at most {width} fields")
        cells = dict(enumerate(row.cells))
        names = [cells.get(columns.get(role, -1), "") for role in ROLES]
        head, relation, tail = ("" if name == "?" else name for name in names)
        if not relation or bool(head) == bool(tail):
            raise table.error(
                row,
                "a query needs a relation and either a head or a tail, with the other blank or "
                f"'?', got {table.show(row)}",
            )
        queries.append(Row(row.line, [head, relation, tail]))
    return table._replace(rows=queries)
