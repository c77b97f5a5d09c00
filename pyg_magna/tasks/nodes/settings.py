"""The settings of node classification."""

from dataclasses import dataclass
from typing import Annotated, Literal

from pyg_magna.errors import UsageError
from pyg_magna.tasks.settings.checks import NonNegative, Probability, Range
from pyg_magna.tasks.settings.shared import MAX_EPOCHS, Settings

CONSISTENCY_SETTINGS = ["consistency", "passes", "temperature", "confidence", "ramp_epochs"]
# Each step shows the model a random share of the training labels, up to this one. So it learns to
# work with all of them, as in evaluation, and from a share of 0 with none, as on a new graph.
MOST_LABELS_SHOWN = 0.9


@dataclass(frozen=True, kw_only=True)
class NodeSettings(Settings):
    metric: str | None = None  # The task checks it, because the labels decide which ones apply.
    scale_features: bool = False
    normalize_features: bool | Literal["l2"] = False
    input_dropout: Probability = 0.0
    node_dropout: Probability = 0.0
    least_labels_shown: Annotated[float, Range(0, MOST_LABELS_SHOWN)] = 0.0
    consistency: NonNegative = 0.0
    passes: Annotated[int, Range(1, 100)] = 2
    temperature: NonNegative = 0.5
    confidence: Probability = 0.0
    ramp_epochs: Annotated[int, Range(1, MAX_EPOCHS)] = 1
    num_neighbors: Annotated[list[int] | None, Range(-1, 1_000_000_000)] = None

    @property
    def use_labels(self) -> bool:
        return bool(self.options.get("use_labels"))

    def __post_init__(self) -> None:
        if self.temperature == 0:
            raise UsageError("the setting 'temperature' must be above 0")
