"""The settings of graph classification."""

from dataclasses import dataclass
from typing import Annotated

from pyg_magna.tasks.settings.checks import Range
from pyg_magna.tasks.settings.shared import Settings


@dataclass(frozen=True, kw_only=True)
class GraphSettings(Settings):
    normalize_features: bool = False
    max_degree: Annotated[int | None, Range(1, 10_000)] = None
