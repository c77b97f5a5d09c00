"""Reading a knowledge graph from a folder or from one file."""

from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.triples_columns import named_triples
from pyg_magna.tasks.data.triples_names import Numbering
from pyg_magna.tasks.data.triples_split import LEAST_FACTS, split_facts
from pyg_magna.tasks.data.triples_text import Table, read_table

FILES = ("train.txt", "valid.txt", "test.txt")
SUFFIXES = (".txt", ".tsv", ".csv")
_USUAL_FILES = dict(zip(("train", "val", "test"), FILES, strict=True))
_SPLIT_OF = {
    **dict.fromkeys(["train", "training"], "train"),
    **dict.fromkeys(["valid", "validation", "val", "dev"], "val"),
    **dict.fromkeys(["test", "testing"], "test"),
}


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


def read_triples(folder: str | Path) -> KnowledgeGraph:
    """Read a knowledge graph from UTF-8 text, with one fact a line.

    Tabs, commas, semicolons or spaces separate head, relation and tail. Quotes, a header and
    further columns are allowed. The ends of names are trimmed, and their Unicode is normalised.

    Args:
        folder: A folder with the files ``train``, ``valid`` (or ``dev``) and ``test``, each ending
            in ``.txt``, ``.tsv`` or ``.csv``. Or a single file, which is split by its ``split``
            column, or else 80/10/10 with a fixed seed.

    Returns:
        The triples, with entities and relations numbered in the order in which they first appear.

    Raises:
        ValueError: If a file is missing, malformed or ambiguous. The message names the file and
            the line.
    """
    return read_graph(
        Path(folder), required=tuple(_USUAL_FILES), entities=Numbering(), relations=Numbering()
    )


def read_graph(
    path: Path, *, required: tuple[str, ...], entities: Numbering, relations: Numbering
) -> KnowledgeGraph:
    """Read with these numberings. A split that is not ``required`` may be absent, and is empty.

    A single file without a ``split`` column is split only if more than ``"train"`` is required.
    """
    files = _find_files(path.expanduser(), required)
    tables = named_triples([read_table(file) for file in files.values()])
    splits = {
        split: _numbered(table, entities=entities, relations=relations)
        for split, table in zip(files, tables, strict=True)
    }
    if len(tables) == 1:
        splits = _split(tables[0], splits["train"], required=required)
    rows = (splits.get(split, torch.empty(0, 3, dtype=torch.long)) for split in _USUAL_FILES)
    return KnowledgeGraph(entities.names, relations.names, *rows)


def _find_files(path: Path, required: tuple[str, ...]) -> dict[str, Path]:
    """The file of each split, with training first. A single file stands for training."""
    if not path.exists():
        raise UsageError(f"{path} is missing")
    if not path.is_dir():
        return {"train": path}
    usual = {split: path / file for split, file in _USUAL_FILES.items()}
    if all(file.is_file() for file in usual.values()):
        return usual
    texts = sorted(file for file in path.glob("[!.]*") if file.suffix.lower() in SUFFIXES)
    # Training may split a lone train.txt. Evaluation must not make up its own test.txt.
    lone = (None, "train") if "val" in required else (None,)
    if len(texts) == 1 and _SPLIT_OF.get(texts[0].stem.lower()) in lone:
        return {"train": texts[0]}
    found = {}
    for split in _USUAL_FILES:
        files = [file for file in texts if _SPLIT_OF.get(file.stem.lower()) == split]
        if len(files) > 1:
            raise UsageError(f"{path} holds both {files[0].name} and {files[1].name}; keep one")
        if files:
            found[split] = files[0]
    if not found and (path / "raw").is_dir():  # As PyG lays out a data set.
        return _find_files(path / "raw", required)
    for split in required:
        if split not in found:
            needed = ", ".join(_USUAL_FILES[each] for each in required)
            raise UsageError(
                f"{usual[split]} is missing; give a folder with {needed} (or .tsv or .csv), or "
                "one file of all the facts"
            )
    return found


def _numbered(table: Table, *, entities: Numbering, relations: Numbering) -> Tensor:
    numbers: list[int] = []
    for row in table.rows:
        head, relation, tail = row.cells[:3]
        try:
            numbers += entities.number(head), relations.number(relation), entities.number(tail)
        except UsageError as error:
            raise table.error(row, error) from None
    return torch.tensor(numbers).view(-1, 3)


def _split(table: Table, facts: Tensor, *, required: tuple[str, ...]) -> dict[str, Tensor]:
    """The splits of a single file."""
    marks = [_SPLIT_OF.get("".join(cells[3:]).lower()) for _, cells in table.rows]
    if any(marks):
        if None in marks:
            row = table.rows[marks.index(None)]
            raise table.error(row, f"the split must be train, valid or test, got {row.cells[3]!r}")
        for split in required:
            if split not in marks:
                raise UsageError(f"{table.path} has no row whose split is {split!r}")
        return {split: facts[torch.tensor([m == split for m in marks])] for split in _USUAL_FILES}
    if required == ("train",):
        return {"train": facts}
    facts = facts.unique(dim=0)
    if len(facts) < LEAST_FACTS:
        raise UsageError(f"{table.path} holds fewer than {LEAST_FACTS} facts, too few to split")
    return dict(zip(_USUAL_FILES, split_facts(facts), strict=True))
