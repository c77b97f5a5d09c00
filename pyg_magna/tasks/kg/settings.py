"""The settings of knowledge-graph completion."""

from dataclasses import dataclass
from typing import Annotated

from pyg_magna.tasks.settings.checks import NonNegative, Probability, Range
from pyg_magna.tasks.settings.shared import Settings


@dataclass(frozen=True, kw_only=True)
class CompletionSettings(Settings):
    label_smoothing: Probability = 0.1
    ask: Probability = 1.0
    count_power: NonNegative = 0.0
    n3: NonNegative = 0.0
    relation_prediction: NonNegative = 0.0
    embedding_batch_size: Annotated[int, Range(1, 1_000_000)] = 256
