"""Reading a knowledge graph from text files."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.errors import UsageError

FILES = ("train.txt", "valid.txt", "test.txt")
_HEADERS = (["head", "relation", "tail"], ["subject", "predicate", "object"])


class KnowledgeGraph(NamedTuple):
    """Named entities and relations, and three splits of triples that refer to them by number."""

    entities: list[str]
    """The name of each entity."""
    relations: list[str]
    """The name of each relation."""
    train: Tensor
    """The training triples, as int64 rows of head, relation and tail."""
    val: Tensor
    """The validation triples."""
    test: Tensor
    """The test triples."""


def _rows(path: Path) -> list[list[str]]:
    if not path.is_file():
        raise UsageError(f"{path} is missing; the folder needs {', '.join(FILES)}")
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UsageError(f"{path} is not UTF-8 text ({error}); save it as UTF-8") from None
    if "\0" in text:
        raise UsageError(f"{path} is not UTF-8 text (it has NUL bytes); save it as UTF-8")
    rows: list[list[str]] = []
    for number, line in enumerate(text.split("\n"), 1):  # `splitlines` would also cut inside names.
        if not line.strip():
            continue
        row = line.split("\t")
        if len(row) != 3 or not all(field.strip() for field in row):
            raise UsageError(
                f"{path}, line {number}: expected three tab-separated fields "
                f"(head, relation, tail), got {line[:100]!r}"
            )
        if not rows and [field.lower() for field in row] in _HEADERS:
            raise UsageError(f"{path}, line {number}: {line!r} looks like a header; remove it")
        rows.append(row)
    if not rows:
        raise UsageError(f"{path} holds no triples")
    return rows


def read_triples(folder: str | Path) -> KnowledgeGraph:
    """Read a knowledge graph from text files. Names are taken exactly as written.

    Args:
        folder: Holds ``train.txt``, ``valid.txt`` and ``test.txt``. Each is UTF-8 without a header,
            and has one triple a line: head, relation and tail, separated by tabs.

    Returns:
        The triples, with entities and relations numbered in the order in which they first appear.

    Raises:
        ValueError: If a file is missing or malformed. The message names the file and the line.
    """
    entities: dict[str, int] = {}
    relations: dict[str, int] = {}
    tables = entities, relations, entities
    splits = [
        torch.tensor(
            [
                [
                    table.setdefault(name, len(table))
                    for table, name in zip(tables, row, strict=True)
                ]
                for row in _rows(Path(folder) / file)
            ]
        )
        for file in FILES
    ]
    return KnowledgeGraph(list(entities), list(relations), *splits)
