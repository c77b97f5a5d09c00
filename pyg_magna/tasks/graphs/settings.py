"""The settings of graph classification."""

from dataclasses import dataclass
from typing import Annotated

from pyg_magna.tasks.settings.checks import Range
from pyg_magna.tasks.settings.shared import Settings


@dataclass(frozen=True, kw_only=True)
class GraphSettings(Settings):
    normalize_features: bool = False
    max_degree: Annotated[int | None, Range(1, 10_000)] = None
    tuned: bool = False  # Whether a search has seen the first fold's validation graphs.

    @property
    def degree_columns(self) -> int:
        return 0 if self.max_degree is None else self.max_degree + 1
