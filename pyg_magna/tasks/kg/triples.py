"""Reading a knowledge graph from text files."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.errors import UsageError

FILES = ("train.txt", "valid.txt", "test.txt")
_HEADERS = (["head", "relation", "tail"], ["subject", "predicate", "object"])


class KnowledgeGraph(NamedTuple):
    """Names, and three splits of ``[triples, 3]`` rows: head, relation, tail."""

    entities: list[str]
    relations: list[str]
    train: Tensor
    val: Tensor
    test: Tensor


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
    """Read ``train.txt``, ``valid.txt`` and ``test.txt``. Names are taken exactly as written."""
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
