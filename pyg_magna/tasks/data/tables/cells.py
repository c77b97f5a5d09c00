"""What the cells of a column hold: numbers, dates or booleans in some notation, or else text."""

from typing import NamedTuple

import numpy as np

from pyg_magna.tasks.data.tables.reader import Table

# Among numbers, these are blanks. Among text, `NA` may be a category.
MISSING = (
    *("na", "n/a", "n.a.", "<na>", "nan", "-nan", "nat", "null", "none", "nil", "missing"),
    *("unknown", "-", "--", "–", "—", "?", ".", r"\n", "inf", "-inf", "infinity", "-infinity"),
    *("#n/a", "#div/0!", "#value!", "#num!", "#ref!", "#name?", "#null!"),
)
FEW_LEVELS = 20
_MOSTLY = 0.9  # A column with this share of numbers is one of numbers, and the rest are mistakes.


def _grouped(*, groups: str, decimal: str) -> str:
    """SQL for a number with thousands marks, a currency or a percent sign."""
    bare = r"replace(regexp_replace(v, '^([-+]?)\p{Sc} ?| ?[%\p{Sc}]$', '\1', 'g'), '−', '-')"
    group = rf"[{groups}''’ \x{{202f}}]"
    whole = rf"\d*|[1-9]\d?\d?({group}\d\d\d?)*{group}\d\d\d"
    pattern = rf"[-+]?({whole})([{decimal}]\d*)?([eE][-+]?\d+)?"
    plain = f"replace(regexp_replace({bare}, '{group}', '', 'g'), ',', '.')"
    number = f"try_cast({plain} AS DOUBLE) / if(v LIKE '%$%' ESCAPE '$', 100, 1)"
    return f"if(regexp_full_match({bare}, '{pattern}'), {number}, NULL)"


def _dated(*days: str) -> str:
    """SQL for the days since 1970, where any of ``/``, ``.`` and ``-`` may part the numbers."""
    times = "", " %H:%M", " %H:%M:%S", " %I:%M %p", " %I:%M:%S %p"
    years = "%y", "%Y"
    formats = [day.replace("%Y", year) + time for day in days for year in years for time in times]
    return f"epoch(try_strptime(translate(v, '.-', '//'), {formats})) / 86400"


class Notation(NamedTuple):
    kind: str
    sql: str  # The cell `v` as a DOUBLE, or NULL.


_PLAIN, _POINT, _COMMA = "1234.5", "1,234.5", "1.234,5"
NOTATIONS = {
    _PLAIN: Notation("number", "if(contains(v, '_'), NULL, try_cast(v AS DOUBLE))"),
    _POINT: Notation("number", _grouped(groups=",", decimal=".")),
    _COMMA: Notation("number", _grouped(groups=".", decimal=",")),
    "yes/no": Notation("boolean", "try_cast(v AS BOOLEAN)::DOUBLE"),
    "year-month-day": Notation(
        "date", r"if(regexp_matches(v, '^\d{4}\D'), epoch(try_cast(v AS TIMESTAMP)) / 86400, NULL)"
    ),
    "day/month/year": Notation("date", _dated("%d/%m/%Y")),
    "month/day/year": Notation("date", _dated("%m/%d/%Y")),
    "31 Jan 2024": Notation("date", _dated("%d %b %Y", "%d/%b/%Y", "%b %d, %Y", "%B %d, %Y")),
}


class Numbers(NamedTuple):
    values: np.ndarray  # NaN where the cell is blank.
    notation: str


class Column:
    """One column of a table."""

    def __init__(self, table: Table, position: int, *, decimal: str | None = None) -> None:
        self.table, self.position, self.decimal = table, position, decimal
        self.name = table.names[position] or f"column {position + 1}"
        self._cells = f"(SELECT c{position} AS v FROM {table.sql})"

    def texts(self) -> tuple[list[str], np.ndarray]:
        """The distinct texts in order, and each row's position among them, or -1 if it is blank."""
        db, distinct = self.table.db, f"(SELECT DISTINCT v FROM {self._cells} WHERE v NOT NULL)"
        rows, numbers = db.arrays(
            f"SELECT t.rowid, code FROM {self.table.sql} AS t JOIN (SELECT v, "
            f"row_number() OVER (ORDER BY v) - 1 AS code FROM {distinct}) ON c{self.position} = v"
        )
        codes = np.full(len(self.table), -1)
        codes[rows] = numbers
        return db.array(f"FROM {distinct} ORDER BY v").tolist(), codes

    def count_texts(self) -> int:
        return self.table.db.rows(f"SELECT count(DISTINCT v) FROM {self._cells}")[0][0]

    def is_padded(self) -> bool:
        """Whether a cell has a leading zero, as codes do and amounts do not."""
        query = f"SELECT bool_or(regexp_full_match(v, '0[0-9]+')) FROM {self._cells}"
        return bool(self.table.db.rows(query)[0][0])

    def numbers(self, *, expected: str | None = None, advice: str = "") -> Numbers | None:
        """The cells as numbers, or ``None`` if they are text.

        Args:
            expected: The notation that the column had in training. Text is then an error.
            advice: Ends the message of an error.
        """
        plain = Numbers(self.table.plain_numbers(self.position), _PLAIN)
        usual = self.decimal != "," and expected in (None, _PLAIN)
        if usual and not np.isinf(plain.values).any():
            return plain
        filled = self.table.db.array(f"SELECT {self._filled()} FROM {self._cells}")
        parsed = [Numbers(self._parse(name), name) for name in self._candidates(expected)]
        unread = [filled & np.isnan(each.values) for each in parsed]
        fewest = min(unread, key=np.count_nonzero, default=filled)
        mistakes = np.count_nonzero(fewest)
        if expected is None and (not parsed or mistakes > max(1, (1 - _MOSTLY) * filled.sum())):
            return None
        if mistakes:
            kind = NOTATIONS[expected or parsed[0].notation].kind
            few = self.count_texts() <= min(FEW_LEVELS, len(filled) / 4)
            if expected is None and (few or kind == "boolean"):  # Such as 1, 2 and 3+.
                return None
            problem = f"{self._shown(fewest)} in column {self.name!r} is not a {kind}{advice}"
            raise self.table.error(int(fewest.argmax()), problem)
        whole = [each for each, rows in zip(parsed, unread, strict=True) if not rows.any()]
        blank = Numbers(np.full(len(filled), np.nan), _PLAIN)
        return self._choose(whole or [blank], expected=expected)

    def _filled(self) -> str:
        return f"coalesce(NOT list_contains({list(MISSING)}, lower(v)), false)".replace(r"\\", "\\")

    def _parse(self, notation: str) -> np.ndarray:
        query = f"SELECT coalesce({NOTATIONS[notation].sql}, 'nan'::DOUBLE) FROM {self._cells}"
        values = self.table.db.array(query)
        return np.where(np.isfinite(values), values, np.nan)

    def _candidates(self, expected: str | None) -> list[str]:
        """The notations that fit most of the first cells, or for ``expected``, any of them."""
        barred = {".": [_COMMA], ",": [_PLAIN, _POINT], None: []}[self.decimal]
        names = [name for name in NOTATIONS if name not in barred or not self.table.separator]
        if expected is not None:  # 0 and 1 may stand for a boolean, but no number for a date.
            is_date = NOTATIONS[expected].kind == "date"
            names = [name for name in names if (NOTATIONS[name].kind == "date") == is_date]
        shares = ", ".join(f"count({NOTATIONS[name].sql}) / count(*)" for name in names)
        sample = f"(FROM {self._cells} WHERE {self._filled()} LIMIT 200)"
        (found,) = self.table.db.rows(f"SELECT {shares} FROM {sample}")
        least = 0 if expected else 0.5
        return [name for name, share in zip(names, found, strict=True) if (share or 0) > least]

    def _choose(self, readings: list[Numbers], *, expected: str | None) -> Numbers:
        """One of the notations that fit every cell, unless it matters and nothing tells."""
        first = readings[0]
        for other in readings[1:]:
            differs = ~np.isclose(first.values, other.values, equal_nan=True)
            if not differs.any():
                continue
            if other.notation == _COMMA and self.table.separator in (",", None):
                continue
            if expected in (first.notation, other.notation):
                return other if expected == other.notation else first
            # Among counts with thousands points, the small ones have none.
            all_marked = differs[np.nan_to_num(first.values) != 0].all()
            if first.notation == _PLAIN and (self.table.separator != ";" or all_marked):
                continue
            fix = "pass --decimal . or --decimal ,"
            if other.notation != _COMMA:
                fix = "write dates as 2024-01-31, or --ignore the column"
            raise self.table.error(
                int(differs.argmax()),
                f"{self._shown(differs)} in column {self.name!r} is ambiguous: it may be written "
                f"as {first.notation} or as {other.notation}; {fix}",
            )
        return first

    def _shown(self, rows: np.ndarray) -> str:
        return repr((self.table.cell(self.position, int(rows.argmax())) or "")[:80])
