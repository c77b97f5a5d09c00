"""From a text file of triples or queries to rows of cells."""

import csv
import re
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.triples_names import clean

MAX_BYTES = 10**9
MAX_COLUMNS = 1000
_SAMPLE = 1000  # Lines that decide the separator.
_QUOTED = re.compile(r'\s*"([^"]*(?:""[^"]*)*)"\s*')
_BRACKETED = re.compile(r"\s*(\(.*\)|\[.*\]|\{.*\}),?\s*")
_SEPARATORS = {"\t": "tabs", ";": "semicolons", ",": "commas", "|": "bars", " ": "spaces"}


class Row(NamedTuple):
    line: int
    cells: list[str]


class Table(NamedTuple):
    path: Path
    separator: str
    rows: list[Row]  # Neither blank lines nor comments.

    def error(self, row: Row, cause: object) -> UsageError:
        return UsageError(f"{self.path}, line {row.line}: {cause}")

    def show(self, row: Row) -> str:
        """The start of a row, for an error."""
        return repr(self.separator.join(row.cells)[:100])

    def wrong_width(self, row: Row, expected: str) -> UsageError:
        how = f"separated by {_SEPARATORS[self.separator]}"
        fix = "" if self.separator == "\t" else f"; quote a name that holds {self.separator!r}"
        return self.error(row, f"expected {expected} {how}, got {self.show(row)}{fix}")


def read_table(path: Path) -> Table:
    """The cells of each row, unquoted and cleaned."""
    if path.stat().st_size > MAX_BYTES:
        raise UsageError(f"{path} is larger than the limit of {MAX_BYTES:,} bytes")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UsageError(f"{path}, line {line} is not UTF-8 text; save it as UTF-8") from None
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text (it has NUL bytes); save it as UTF-8")
    lines = text.split("\n")  # `splitlines` would also cut inside names.
    sample = [line for line in islice(filter(str.strip, lines), _SAMPLE) if line[:2] != "# "]
    separator = _separator(sample)
    if separator == "\t":
        rows = _split_at_tabs(lines)
    elif all(map(_BRACKETED.fullmatch, sample)) and sample:
        raise UsageError(f"{path} holds JSON or tuples; save it as CSV, with one triple a line")
    else:
        single = all(line[0] == line.rstrip()[-1] == "'" for line in sample)
        rows = _split_as_csv(path, lines, separator=separator, quote="'" if single else '"')
    kept = [row for row in rows if any(row.cells) and not _is_comment(row.cells, separator)]
    table = Table(path, separator, kept)
    if wide := next((row for row in kept if len(row.cells) > MAX_COLUMNS), None):
        raise table.error(wide, f"more columns than the limit of {MAX_COLUMNS:,}")
    return table


def _separator(sample: list[str]) -> str:
    """Names hold spaces more often than commas, and never tabs. So spaces are the last resort."""

    def evenness(separator: str) -> tuple[bool, int]:
        # Names are cut short, because `csv` refuses very long ones.
        rows = (next(csv.reader([line[:10_000]], delimiter=separator)) for line in sample)
        [(width, count)] = Counter(map(len, rows)).most_common(1)
        return width >= 3, count

    common = [each for each in "\t;,|" if 2 * sum(each in line for line in sample) >= len(sample)]
    return "\t" if "\t" in common else max(common, key=evenness, default=" ")


def _split_at_tabs(lines: list[str]) -> Iterator[Row]:
    """Most writers of TSV never quote, so quotes count only around a whole cell."""
    for number, line in enumerate(lines, 1):
        cells = line.split("\t")
        if '"' in line:
            cells = [
                quoted[1].replace('""', '"') if (quoted := _QUOTED.fullmatch(cell)) else cell
                for cell in cells
            ]
        yield Row(number, list(map(clean, cells)))


def _split_as_csv(path: Path, lines: list[str], *, separator: str, quote: str) -> Iterator[Row]:
    reader = csv.reader(
        (f"{line.strip()}\n" for line in lines),
        delimiter=separator,
        quotechar=quote,
        skipinitialspace=True,
        strict=True,
    )
    number = 1  # A quoted cell may span lines.
    try:
        for cells in reader:
            yield Row(number, list(map(clean, cells)))
            number = reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{path}, line {number}: {error}, in {lines[number - 1][:100]!r}; put quotes around "
            "whole names only, and double those inside a name"
        ) from None


def _is_comment(cells: list[str], separator: str) -> bool:
    """A name may begin with ``#`` too, as a hashtag does."""
    return cells[0][:1] == "#" and (not any(cells[1:]) or (separator == " " and cells[0] == "#"))
