"""Reading a CSV, TSV or Parquet file as text, through DuckDB."""

import glob
import gzip
import json
import re
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import IO, Any

import duckdb
import numpy as np
import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.tables.layout import find_layout
from pyg_magna.tasks.names import unknown

MAX_BYTES = 4 << 30
MAX_ROWS = 100_000_000
MAX_COLUMNS = 10_000
MAX_LINE = 2_000_000
_PLAIN_VALUES = 5_000_000  # How many cells are parsed as numbers at once.

# Trimming and normalising are slow, so text of visible ASCII alone skips them.
_CLEAN = r"""CREATE MACRO clean(text) AS CASE
    WHEN strlen(text) = length(text) AND text >= '!' AND text[-1] >= '!' THEN text
    ELSE nullif(nfc_normalize(regexp_replace(replace(text, chr(160), ' '),
        '^[\s\pZ\x00\x{200b}\x{feff}]+|[\s\pZ\x00\x{200b}\x{feff}]+$', '', 'g')), '') END"""


class Database:
    """Holds the tables while they are turned into tensors."""

    def __init__(self, connection: duckdb.DuckDBPyConnection, folder: Path) -> None:
        self.connection, self.folder, self._numbers = connection, folder, count()

    def new_name(self) -> str:
        return f"t{next(self._numbers)}"

    def rows(self, query: str, *parameters: object) -> list[tuple]:
        return self.connection.execute(query, parameters).fetchall()

    def arrays(self, query: str) -> list[np.ndarray]:
        """The query's columns, which must hold no NULL."""
        return list(map(np.asarray, self.connection.execute(query).fetchnumpy().values()))

    def array(self, query: str) -> np.ndarray:
        return self.arrays(query)[0]


@contextmanager
def database() -> Iterator[Database]:
    with TemporaryDirectory() as folder:
        config: dict[str, Any] = {"threads": torch.get_num_threads(), "temp_directory": folder}
        config |= {"autoinstall_known_extensions": False}
        try:
            with duckdb.connect(config=config) as connection:
                connection.execute(f"SET enable_progress_bar = false; {_CLEAN}")
                yield Database(connection, Path(folder))
        except duckdb.OutOfMemoryException as error:
            raise MemoryError(str(error).splitlines()[0]) from None
        except RuntimeError as error:  # DuckDB hides Ctrl-C behind an error of its own.
            raise (
                error.__cause__ if isinstance(error.__cause__, KeyboardInterrupt) else error
            ) from None


class Table:
    """A file's cells as trimmed text, or NULL if blank. In SQL, column k is ``c{k}``."""

    def __init__(self, db: Database, path: str | Path, *, encoding: str | None) -> None:
        self.db, self.path, self.sql = db, Path(path).expanduser(), db.new_name()
        self.separator: str | None = None  # None for Parquet.
        self.first_line = 0  # That of the header.
        self._plain: dict[int, np.ndarray] = {}
        if not self.path.is_file():
            raise UsageError(f"there is no file {self.path}")
        self._check_limit("bytes", self.path.stat().st_size, MAX_BYTES)
        with self.path.open("rb") as file:
            start = file.read(4)
        if start in (b"PK\x03\x04", b"\xd0\xcf\x11\xe0"):
            raise UsageError(f"{self.path} is a workbook or an archive; save the table as CSV")
        try:
            self.names = self._read_parquet() if start == b"PAR1" else self._read_text(encoding)
        except duckdb.OutOfMemoryException:
            raise
        except duckdb.Error as error:
            raise UsageError(f"cannot read {self.path}: {_cause(error)}") from None
        self._take_stock()

    def __len__(self) -> int:
        return self._length

    def find(self, name: str) -> int | None:
        """The column of this name, in any case and spacing."""
        found = self._exact.get(name.strip()) or self._folded.get(folded(name), [])
        if len(found) > 1:
            raise UsageError(f"{self.path} has {len(found)} columns named {name!r}")
        return found[0] if found else None

    def plain_numbers(self, column: int) -> np.ndarray:
        """The cells as numbers: NaN if blank, and infinite if one needs a closer look.

        A query's cost grows with the table's width, so each reads the following columns too.
        """
        if column not in self._plain:
            # Between semicolons, 1.234 may be a whole number.
            doubt = "suffix(c{0}[:-4], '.')" if self.separator == ";" else "false"
            cell = (
                f"CASE WHEN c{{0}} IS NULL THEN 'nan' WHEN contains(c{{0}}, '_') OR {doubt} "
                "THEN 'inf' ELSE coalesce(try_cast(c{0} AS DOUBLE), 'inf') END"
            )
            columns = range(column, len(self.names))[: max(1, _PLAIN_VALUES // len(self))]
            cells = ", ".join(f"{cell.format(k)} AS n{k}" for k in columns)
            self._plain = dict(
                zip(columns, self.db.arrays(f"SELECT {cells} FROM {self.sql}"), strict=True)
            )
        return self._plain[column]

    def column(self, name: str) -> int:
        if (found := self.find(name)) is None:
            error = unknown("column", name, self.names, listed=0)
            listed = f"; it has {', '.join(map(repr, self.names[:12]))}" * ("none is" in str(error))
            raise UsageError(f"{self.path}, row {self.first_line or 1}: {error}{listed}")
        return found

    def check_names(self) -> None:
        for name, times in Counter(self.names).items():
            if name and times > 1:
                raise UsageError(f"{self.path} has {times} columns named {name!r}")

    def cell(self, column: int, position: int) -> str | None:
        query = f"SELECT c{column} FROM {self.sql} LIMIT 1 OFFSET {int(position)}"
        return self.db.rows(query)[0][0]

    def row(self, position: int) -> int:
        """The row's number in the file, where the header is a row and an empty line is not."""
        query = f"SELECT line FROM {self.sql} LIMIT 1 OFFSET {int(position)}"
        return self.first_line + self.db.rows(query)[0][0]

    def error(self, position: int, problem: str) -> UsageError:
        return UsageError(f"{self.path}, row {self.row(position)}: {problem}")

    def drop_header(self) -> None:
        """Take what was read as the header for the first row."""
        old, self.sql = self.sql, self.db.new_name()
        cells = ", ".join("clean(?::VARCHAR)" for _ in self.names)
        self.db.rows(f"CREATE TABLE {self.sql} AS FROM {old} LIMIT 0")
        self.db.rows(f"INSERT INTO {self.sql} VALUES (0, {cells})", *self.names)
        self.db.rows(f"INSERT INTO {self.sql} FROM {old}; DROP TABLE {old}")
        self.names = [f"column {k + 1}" for k in range(len(self.names))]
        self._take_stock()

    def counts_rows(self, column: int) -> bool:
        """Whether this is an unnamed column of distinct whole numbers, as pandas and R add."""
        if not re.fullmatch(r"|Unnamed: \d+|__index_level_0__|\.\.\.1", self.names[column]):
            return False
        query = f"SELECT count(DISTINCT try_cast(c{column} AS BIGINT)) = count(*) FROM {self.sql}"
        return self.db.rows(query)[0][0]

    def _take_stock(self) -> None:
        self._length = self.db.rows(f"SELECT count(*) FROM {self.sql}")[0][0]
        self._exact: dict[str, list[int]] = {}
        self._folded: dict[str, list[int]] = {}
        for position, name in enumerate(self.names):
            for index, key in (self._exact, name), (self._folded, folded(name)):
                if key:
                    index.setdefault(key, []).append(position)

    def _read_text(self, encoding: str | None) -> list[str]:
        # DuckDB takes UTF-8 with one kind of line end, so it reads a copy.
        copy = self.db.folder / f"{self.sql}.csv"
        try:
            with self._open(encoding) as file, copy.open("w", encoding="utf-8", newline="") as out:
                lines = self._first_lines(file)
                if (layout := find_layout(lines)) is None:
                    raise UsageError(f"{self.path} is empty")
                self._check_limit("columns", len(layout.first_row), MAX_COLUMNS)
                self.separator, self.first_line = layout.separator, layout.first_line
                out.write("\n" * layout.last_line)  # So that DuckDB's errors name the right line.
                text, rows = "".join(lines[layout.last_line :]), 0
                while text := text + file.read(1 << 22) + file.readline(MAX_LINE):
                    out.write(self._tidy(text))
                    self._check_limit("bytes", out.tell(), MAX_BYTES)
                    self._check_limit("rows", rows := rows + text.count("\n"), MAX_ROWS)
                    text = ""
        except (UnicodeError, LookupError, EOFError, gzip.BadGzipFile) as error:
            raise UsageError(
                f"{self.path} is not {encoding or 'Unicode'} text ({error}); save it as UTF-8, or "
                "name its encoding, as in --encoding cp1252"
            ) from None
        columns = {f"c{k}": "VARCHAR" for k in range(len(layout.first_row))}
        source = (
            "read_csv(?, columns = ?, delim = ?, skip = ?, header = false, auto_detect = false, "
            f"""quote = '"', escape = '"', max_line_size = {MAX_LINE})"""
        )
        self._create(list(columns), source, str(copy), columns, self.separator, layout.last_line)
        copy.unlink()
        names = self.db.rows("SELECT clean(unnest(?::VARCHAR[]))", layout.first_row)
        return [name or "" for (name,) in names]

    def _open(self, encoding: str | None) -> IO[str]:
        opener: Any = gzip.open if self.path.suffix.lower() == ".gz" else open
        with opener(self.path, "rb") as file:  # Despite its module, this only reads the BOM.
            encoding = encoding or json.detect_encoding(file.read(4))
        return opener(self.path, "rt", encoding=encoding)

    def _first_lines(self, file: IO[str]) -> list[str]:
        lines: list[str] = []
        while len(lines) < 200 and (line := file.readline(MAX_LINE + 1)):
            self._check_limit("characters in a line", len(line), MAX_LINE)
            lines.append(line)
        return lines

    def _tidy(self, text: str) -> str:
        if self.separator == " ":
            text = re.sub("  +", " ", text).replace(" \n", "\n").replace("\n ", "\n").strip(" ")
        return re.sub(r"\n[ \t]+(?=\n|\Z)", "\n", f"\n{text}")[1:]  # Lines of spaces are blank.

    def _read_parquet(self) -> list[str]:
        source, path = "read_parquet(?)", glob.escape(str(self.path.resolve()))
        self._check_limit(
            "rows", self.db.rows(f"SELECT count(*) FROM {source}", path)[0][0], MAX_ROWS
        )
        cells: dict[str, str] = {}
        index = self._pandas_index(path)
        described = self.db.rows(f"DESCRIBE FROM {source}", path)
        for name, kind, *_ in sorted(described, key=lambda column: column[0] not in index):
            value = '"' + name.replace('"', '""') + '"'
            if re.fullmatch(r"(FLOAT|DOUBLE)\[\d*\]", kind):  # A vector is several columns.
                width = self.db.rows(f"SELECT max(len({value})) FROM {source}", path)[0][0] or 0
                self._check_limit("columns", width, MAX_COLUMNS)
                cells |= {f"{name}[{k}]": f"{value}[{k + 1}]::VARCHAR" for k in range(width)}
            elif kind in ("FLOAT", "DOUBLE"):  # pandas stores whole numbers so if one is blank.
                cells[name] = rf"nullif(regexp_replace({value}::VARCHAR, '\.0$', ''), 'nan')"
            elif kind == "BOOLEAN":
                cells[name] = f"CASE WHEN {value} THEN 'True' WHEN NOT {value} THEN 'False' END"
            else:
                cells[name] = f"{value}::VARCHAR"
        self._check_limit("columns", len(cells), MAX_COLUMNS)
        self._create(list(cells.values()), source, path)
        return [name.strip() for name in cells]

    def _pandas_index(self, path: str) -> list:
        """The columns that pandas shows first, and stores last."""
        query = "SELECT value FROM parquet_kv_metadata(?) WHERE key = 'pandas'"
        return [
            name
            for (text,) in self.db.rows(query, path)
            for name in json.loads(text)["index_columns"]
        ]

    def _create(self, cells: list[str], source: str, *parameters: object) -> None:
        cleaned = ", ".join(f"clean({cell}) AS c{k}" for k, cell in enumerate(cells))
        any_cell = ", ".join(f"c{k}" for k in range(len(cells)))
        self.db.rows("PRAGMA disable_optimizer")  # Its time grows with the square of the columns.
        self.db.rows(
            f"CREATE TABLE {self.sql} AS FROM (SELECT (row_number() OVER ())::INTEGER AS line, "
            f"{cleaned} FROM {source}) WHERE coalesce({any_cell}) IS NOT NULL",
            *parameters,
        )
        self.db.rows("PRAGMA enable_optimizer")

    def _check_limit(self, unit: str, found: int, limit: int) -> None:
        if found > limit:
            raise UsageError(f"{self.path} is over the limit of {limit:,} {unit}")


def folded(name: str) -> str:
    """``name`` without its case, spaces and punctuation."""
    return re.sub(r"[\s_.#-]+", "", name).casefold()


def _cause(error: Exception) -> str:
    """DuckDB's message, without its advice on options that the user cannot pass."""
    text = re.split(r"Possible (?:fixes|Solution)|\n\s*file = ", str(error))[0]
    lines = [line for line in text.split("Error: ", 1)[-1].splitlines() if line.strip()]
    return "; ".join(line[:200] for line in lines).replace("CSV Error on Line:", "row")
