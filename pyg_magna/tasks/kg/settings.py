"""The settings of knowledge-graph completion."""

from dataclasses import dataclass

from pyg_magna.tasks.settings.checks import NonNegative, Probability
from pyg_magna.tasks.settings.shared import Settings


@dataclass(frozen=True, kw_only=True)
class CompletionSettings(Settings):
    label_smoothing: Probability = 0.1
    ask: Probability = 1.0
    count_power: NonNegative = 0.0
