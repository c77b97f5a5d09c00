"""Finding the separator and the first row of a delimited file.

DuckDB's own sniffer reads a file with one ragged row as a single column, and silently drops a
header that is a field short, as R writes it. So it is told the layout, and reads strictly.
"""

import csv
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

SEPARATORS = "\t;|, :"  # The earlier wins a tie: in `a;1,5`, the comma is a decimal mark.


class Layout(NamedTuple):
    separator: str
    first_row: list[str]  # The header, if there is one.
    first_line: int  # Its number, from 1.
    last_line: int  # A quoted name may hold a line break.


def find_layout(lines: Sequence[str]) -> Layout | None:
    """The layout under which most of these first lines are as wide as the header."""
    found = [_layout(lines, separator) for separator in SEPARATORS]
    return max(found, key=lambda pair: pair[0])[1]


def _layout(lines: Sequence[str], separator: str) -> tuple[float, Layout | None]:
    lines = [line.strip() + "\n" for line in lines] if separator == " " else lines
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    rows, line = [], 1
    try:
        for cells in reader:
            if any(cell.strip() for cell in cells):
                rows.append(Layout(separator, cells, line, reader.line_num))
            line = reader.line_num + 1
    except csv.Error:  # A stray quote has swallowed the rest.
        pass
    if not rows:
        return -1, None
    body = [row for row in rows if not _is_comment(row)] or rows
    width = Counter(len(row.first_row) for row in reversed(body)).most_common(1)[0][0]
    if width == 1:
        return 0.5, body[0]

    start = 0
    while start + 1 < len(rows) and _is_preamble(rows[start], rows[start + 1], width=width):
        start += 1
    header, below = rows[start], [row.first_row for row in rows[start + 1 :]]
    if len(header.first_row) == width - 1 > 1:  # Row names, or a separator that ends each row.
        ends_blank = not any(cells[-1].strip() for cells in below)
        header.first_row.insert(width if ends_blank else 0, "")
    if len(header.first_row) == 1:
        return 0, header
    agreeing = 1 + sum(len(cells) == len(header.first_row) for cells in below)
    return 0.5 + agreeing / (1 + len(below)) - 0.001 * start, header


def _is_comment(row: Layout) -> bool:
    return row.first_row[0].startswith(("#", "%"))


def _is_preamble(row: Layout, following: Layout, *, width: int) -> bool:
    """Whether ``row`` is a comment or a title above the table."""
    if _is_comment(row):
        sentence = row.separator in " :" or len(row.first_row) != width
        return sentence or (_is_comment(following) and len(following.first_row) != width)
    filled = sum(bool(cell.strip()) for cell in row.first_row)
    if row.separator in " :":  # These occur in text, so only a regular table may have them.
        return False
    set_apart = following.first_line > row.last_line + 1
    return (filled == 1 and bool(row.first_row[0].strip())) or (set_apart and filled < width - 1)
