"""From the rows of a graph's files to heads, relations and tails."""

import re
from collections import Counter

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.triples_header import ADD_HEADER, ROLES, Header, find_header, recurring
from pyg_magna.tasks.data.triples_order import ENOUGH_ROWS, Order, check_order, guess_order
from pyg_magna.tasks.data.triples_text import Row, Table

_NUMERIC = re.compile(r"[-+.:/\deE]+")  # A number, a date, or the dot that ends N-Triples.
_TRUTH_WORDS = {"label", "truth", "true", "istrue", "valid", "correct", "y"}
_SPLIT_WORDS = {"split", "set", "subset", "partition"}
_THREE = "three fields (head, relation, tail)"


def named_triples(tables: list[Table]) -> list[Table]:
    """The tables with the cells head, relation and tail. The first one is the training file.

    The cell of a ``split`` column, if a header names one, follows as a fourth.
    """
    found: list[Table] = []
    layouts: dict[int, Order] = {}  # A file without a header follows the first of its width.
    for table, header in _take_headers(tables):
        if not table.rows:
            raise UsageError(f"{table.path} holds no triples")
        if header is None:
            width = _width(table)
            if not found:
                _refuse_unknown_header(table)
            order = layouts.get(width) or ((0, 1, 2) if found else guess_order(table, width=width))
            if found:
                relations = {cells[1] for _, cells in found[0].rows}
                check_order(table, column=order[1], relations=relations)
        else:
            head, relation, tail = (header.columns[role] for role in ROLES)
            width, order = len(header.words), (head, relation, tail)
            _pad(table, width)
        layouts.setdefault(width, order)
        words = header.words if header else [""] * width
        further = {column: word for column, word in enumerate(words) if column not in order}
        _refuse_false_facts(table, further)
        splits = [column for column, word in further.items() if word in _SPLIT_WORDS]
        found.append(_select(table, [*order, *splits[:1]]))
    return found


def _take_headers(tables: list[Table]) -> list[tuple[Table, Header | None]]:
    """Each table without its titles and its header, which joined files repeat."""
    headers = [find_header(table) for table in tables]
    firsts = {tuple(table.rows[0].cells) if table.rows else () for table in tables}
    # A header in words that we do not know gives itself away by opening every file.
    shared = len(tables) > 1 and len(firsts) == 1 and _is_title(tables[0])
    taken = []
    for table, header in zip(tables, headers, strict=True):
        if top := header.row if header else table.rows[0] if shared else None:
            rows = [row for row in table.rows if row.line > top.line and row.cells != top.cells]
            table = table._replace(rows=rows)
        taken.append((table, header))
    return taken


def _is_title(table: Table) -> bool:
    if len(table.rows) < 2:
        return False
    first = table.rows[0]
    return first.cells[:3] == ["0", "1", "2"] or not recurring(first, table.rows)  # As from pandas.


def _refuse_unknown_header(table: Table) -> None:
    """Refuse a first row that shares no name with the rest, if it is the only such row."""
    if len(table.rows) < ENOUGH_ROWS or not _is_title(table):
        return
    counts = Counter(name for _, cells in table.rows for name in cells[:3])
    alone = [row for row in table.rows if all(counts[name] == 1 for name in row.cells[:3])]
    if alone == table.rows[:1]:
        raise table.error(
            alone[0], f"{table.show(alone[0])} looks like a header in unknown words; {ADD_HEADER}"
        )


def _filled(row: Row) -> int:
    """The number of cells, without the blank ones at the end."""
    count = len(row.cells)
    while not row.cells[count - 1]:
        count -= 1
    return count


def _width(table: Table) -> int:
    """The number of columns. Rows of another length mean that a name was cut in two."""
    width = max(3, *map(_filled, table.rows))
    if any(len(cells) < width for _, cells in table.rows):
        usual = max(3, Counter(map(_filled, table.rows)).most_common(1)[0][0])
        odd = next(row for row in table.rows if not _filled(row) <= usual <= len(row.cells))
        raise table.wrong_width(odd, _THREE if usual == 3 else f"{usual} fields, as in most lines,")
    if table.separator == " ":
        for column in range(3, width):  # The 1 in `Ada lives_in town 1` is no further column.
            cells = {cells[column] for _, cells in table.rows}
            if not all(map(_NUMERIC.fullmatch, cells)) or all(map(str.isdecimal, cells)):
                cause = table.wrong_width(table.rows[0], _THREE)
                raise UsageError(f"{cause}, or for further columns {ADD_HEADER}")
    return width


def _pad(table: Table, width: int) -> None:
    """Give each row the header's width."""
    for row in table.rows:
        # Between spaces, a cell that is left out would shift those after it.
        if _filled(row) > width or (table.separator == " " and len(row.cells) < width):
            raise table.wrong_width(row, f"the header's {width} fields")
        row.cells.extend([""] * (width - len(row.cells)))


def _refuse_false_facts(table: Table, further: dict[int, str]) -> None:
    """Data for classifying triples lists false ones too, which would be read as true."""
    for column, word in further.items():
        values = {cells[column].casefold().lstrip("+") for _, cells in table.rows}
        marks = [("1", "-1")] + [("1", "0"), ("true", "false")] * (word in _TRUTH_WORDS)
        for true, false in marks:
            if values == {true, false}:
                row = next(row for row in table.rows if row.cells[column].casefold() == false)
                raise table.error(
                    row,
                    f"column {column + 1} seems to mark {table.show(row)} as false, but every row "
                    "is read as a fact; remove the false rows, or that column",
                )


def _select(table: Table, columns: list[int]) -> Table:
    rows = [Row(line, [cells[column] for column in columns]) for line, cells in table.rows]
    heads = {cells[0] for _, cells in rows}
    uses = Counter(cells[1] for _, cells in rows)
    for row, (_, cells) in zip(table.rows, rows, strict=True):
        head, relation, tail = cells[:3]
        if not (head and relation and tail):
            blank = ROLES[cells.index("")]
            raise table.error(row, f"expected {_THREE}, but {table.show(row)} has no {blank}")
        if "\n" in head + relation + tail:
            raise table.error(row, f"a name in {table.show(row)} spans lines; is a quote missing?")
        if head[:2] == "# " and (head[2:] in heads or uses[relation] == 1):
            raise table.error(row, f"{table.show(row)} may be a comment or a fact; remove it")
    return table._replace(rows=rows)
