"""Telling from the names which column of a file without a header holds the relations.

Heads and tails are drawn from the same names, and relations from others. Where heads and tails
share none, as users and films do, relations are the column with the fewest names.
"""

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.triples_header import ADD_HEADER
from pyg_magna.tasks.data.triples_text import Table

Order = tuple[int, int, int]  # The columns of head, relation and tail.

ENOUGH_ROWS = 10  # With fewer, counts of names say little.
_ORDERS: dict[int, Order] = {0: (1, 0, 2), 1: (0, 1, 2), 2: (0, 2, 1)}


def guess_order(table: Table, *, width: int) -> Order:
    """Head, relation and tail, unless the names clearly say otherwise. Doubt is an error."""
    names = [{cells[column] for _, cells in table.rows} for column in range(3)]
    numbered = all(name.isdecimal() for name in names[1])
    # Numbers overlap and repeat by chance, so they take more rows to tell anything.
    enough = len(table.rows) >= ENOUGH_ROWS * (2 if numbered else 1)

    def shared(relation: int) -> float:
        """The Jaccard index of the other two columns."""
        head, _, tail = _ORDERS[relation]
        index = len(names[head] & names[tail]) / len(names[head] | names[tail])
        return 0.0 if numbered and index < 0.3 else index  # Any two counts from 0 overlap.

    rival = max(0, 2, key=lambda column: (shared(column), -len(names[column])))
    lead, fewer = shared(rival) - shared(1), len(names[rival]) < len(names[1])
    if names[rival].isdisjoint(names[1] | names[2 - rival]) and lead > 0:
        enough = enough or not numbered
        if enough and width == 3 and lead > (0.1 if fewer else 0.5):
            return _ORDERS[rival]
    doubt = lead > 0.2 or (lead > 0 and fewer)
    if not doubt and shared(1) == 0:
        rival = min(0, 2, key=lambda column: len(names[column]))
        count = len(names[rival])
        doubt = count < len(names[1]) and 2 * count <= len(names[2 - rival])
    if doubt and enough:
        raise _misplaced(table, found=rival, expected=1)
    return _ORDERS[1]


def check_order(table: Table, *, column: int, relations: set[str]) -> None:
    """Refuse a file that has the training file's ``relations`` elsewhere than in ``column``."""
    hits = [sum(cells[each] in relations for _, cells in table.rows) for each in range(3)]
    own = sum(cells[column] in relations for _, cells in table.rows)
    if 2 * own < len(table.rows) < 2 * max(hits):
        raise _misplaced(table, found=hits.index(max(hits)), expected=column)


def _misplaced(table: Table, *, found: int, expected: int) -> UsageError:
    order = " ".join(["head", "tail"][:found] + ["relation"] + ["head", "tail"][found:])
    return UsageError(
        f"{table.path}: the columns look like '{order}', with the relation in column {found + 1} "
        f"and not {expected + 1}, as in {table.show(table.rows[0])}. To settle the order, "
        f"{ADD_HEADER}"
    )
