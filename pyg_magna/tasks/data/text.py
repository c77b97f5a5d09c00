"""Writing a user's text so that a terminal or a spreadsheet shows it, and does not obey it."""

import csv
import io
import re
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import IO

from pyg_magna.tasks.training.files import write_atomically

# Control characters, line separators, and the marks that reorder the text around them.
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_FORMULA = re.compile(r"\s*[=+\-@]|[\t\r]")
_NUMBER = re.compile(r"[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]+)?")


def printable(text: object) -> str:
    """``text`` on one line, with each control character spelt out, as in ``\\x1b``."""
    return _CONTROL.sub(lambda match: ascii(match[0])[1:-1], str(text))


def write_csv(path: str | Path, header: Sequence[str], rows: Iterable[Iterable[object]]) -> None:
    """Write UTF-8 CSV atomically. Text that a spreadsheet would run gets a leading apostrophe."""

    def write(file: IO[bytes]) -> None:
        text = io.TextIOWrapper(file, encoding="utf-8", newline="")
        writer = csv.writer(text, lineterminator="\n")
        writer.writerow(map(inert, header))
        writer.writerows(map(inert, row) for row in rows)
        text.detach()  # Flushes, and leaves the file open for its owner.

    write_atomically(Path(path), write)


def inert(cell: object) -> object:
    """Text that a spreadsheet would run, behind an apostrophe. Anything else as it is."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell
