"""What a user can say about how their data is to be read."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any, Literal

from pyg_magna.errors import UsageError
from pyg_magna.tasks.names import unknown
from pyg_magna.tasks.settings.checks import check_value


@dataclass(frozen=True, kw_only=True)
class Reading:
    """The further keywords of :func:`train` and :func:`tune`. Each is also a command-line option.

    Args:
        edges: The edge table. With it, ``data`` is the node table.
        target: The column to predict. For PyG objects, the attribute to use in place of ``y``, or
            the node type of a ``HeteroData``.
        id: The column of node ids. The default is the first.
        split: A column that holds ``train``, ``val`` or ``test``. For masks of several splits,
            which one to use, from 0.
        ignore: Columns of either table to leave out, or attributes such as ``edge_attr``.
        categorical: Columns whose values are categories, even if they look like numbers.
        ends: The columns of an edge's source and destination. The default is the first two,
            or a pair with usual names, such as ``source`` and ``target``.
        weight: The column of edge weights. The default is one named ``weight``.
        directed: Let an edge inform only its destination.
        task: ``"classification"`` or ``"regression"``. The default is guessed from the target.
        decimal: The decimal mark, where the tables leave it open.
        encoding: The tables' encoding, if it is not Unicode.
    """

    edges: str | Path | None = None
    target: str | None = None
    id: str | None = None
    split: str | int | None = None
    ignore: Sequence[str] = ()
    categorical: Sequence[str] = ()
    ends: Sequence[str] = ()
    weight: str | None = None
    directed: bool = False
    task: Literal["classification", "regression"] | None = None
    decimal: Literal[".", ","] | None = None
    encoding: str | None = None

    @classmethod
    def checked(cls, keywords: dict[str, Any]) -> "Reading":
        types = {field.name: field.type for field in fields(cls)}
        for name, value in keywords.items():
            if name not in types:
                raise unknown("argument", name, types)
            check_value(f"'{name}'", value, types[name])
        if len(keywords.get("ends", ())) not in (0, 2):
            raise UsageError("'ends' must name two columns")
        return cls(**keywords)

    def allow_only(self, *names: str, data: str) -> None:
        """Refuse an option that would have no effect on this ``data``."""
        for name, value in vars(self).items():
            if name not in names and (value or value == 0 and value is not False):
                raise UsageError(f"--{name} does not apply to {data}")
