"""Recognising a header, and the columns that it names."""

import re
from typing import NamedTuple

from pyg_magna.tasks.data.triples_text import Row, Table

ROLES = ("head", "relation", "tail")
ADD_HEADER = "name the columns head, relation and tail in a first line"

# Earlier words win: beside `head`, a column `source` says where a fact was found.
_WORDS = {
    "head": "head subject subj sub entity1 entitya ent1 e1 node1 lhs from src source h s start",
    "relation": "relation relationship predicate pred rel property edge link interaction verb r p",
    "tail": "tail object obj entity2 entityb ent2 e2 node2 rhs to dst dest destination target t o "
    "end",
}
_VAGUE_RELATIONS = ("type", "label")
_ENDINGS = ("", "entity", "node", "id", "entityid", "nodeid", "name", "uri", "label")
_SPELLINGS = {
    role: [
        word + ending
        for word in words.split()
        for ending in (*_ENDINGS, *["type"] * (role == "relation"))
        if len(word) > 1 or not ending
    ]
    for role, words in _WORDS.items()
}


class Header(NamedTuple):
    row: Row
    words: list[str]  # Its cells in lower case, with only their letters and digits.
    columns: dict[str, int]  # Of the roles that it names.


def parse_header(row: Row) -> Header:
    """What ``row`` says if it is a header."""
    words = [re.sub(r"[\W_]", "", cell.casefold()) for cell in row.cells]
    columns = {}
    for role, spellings in _SPELLINGS.items():
        if word := next((each for each in spellings if each in words), None):
            columns[role] = words.index(word)
    vague = [word for word in _VAGUE_RELATIONS if word in words]
    if "relation" not in columns and len(vague) == 1:
        columns["relation"] = words.index(vague[0])
    return Header(row, words, columns)


def recurring(row: Row, rows: list[Row]) -> set[int]:
    """The columns in which another row has the cell that ``row`` has. Data does, titles do not."""
    return {
        column
        for column, cell in enumerate(row.cells)
        if any(other[column : column + 1] == [cell] and other != row.cells for _, other in rows)
    }


def find_header(table: Table) -> Header | None:
    """The header, with all three columns. Rows above it, too short for a fact, are titles."""
    row = next((row for row in table.rows if sum(map(bool, row.cells)) >= 3), None)
    if row is None or not (header := parse_header(row)).columns:
        return None
    columns = header.columns
    if len(columns) == 3:
        relation = columns["relation"]
        if len(header.words[relation]) == 1 and relation in recurring(row, table.rows):
            return None  # `h r t` is a fact where `r` is a relation.
        for role, column in columns.items():
            if header.words.count(header.words[column]) > 1:
                raise table.error(row, f"the header has two columns for the {role}")
        return header

    # With fewer known words, as in `drug,relation,disease`, the row must also look unlike data.
    named = {role for role, column in columns.items() if len(header.words[column]) > 1}
    plain = "relation" in named and header.words[columns["relation"]].startswith(("rel", "pred"))
    if not (plain or len(named) == 2) or recurring(row, table.rows):
        return None
    rest = [column for column in range(len(row.cells)) if column not in columns.values()]
    missing = [role for role in ROLES if role not in columns]
    if len(rest) != len(missing) or ("relation" in missing and rest != [1]):
        raise table.error(
            row, f"the header {table.show(row)} names no {' or '.join(missing)}; {ADD_HEADER}"
        )
    return header._replace(columns=columns | dict(zip(missing, rest, strict=True)))
