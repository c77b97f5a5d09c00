"""The settings that every task has."""

from dataclasses import asdict, dataclass, field
from typing import Annotated, Any

from pyg_magna.tasks.settings.checks import NonNegative, Range

MAX_EPOCHS = 10_000_000
MAX_SEEDS = 1_000
EXTENDABLE = "epochs", "max_steps"  # Raising one extends a stored run.

Values = dict[str, Any]  # Settings or options by name, as JSON holds them.


@dataclass(frozen=True, kw_only=True)
class Settings:
    """How to train. Each task adds its own fields, and docs/training.md describes them all.

    Stored runs and presets rely on the defaults for the fields that they leave out. So never
    change a default here (change a preset), and give a new field the default that changes nothing.
    """

    model: str = "magna"
    options: dict[str, Any] = field(default_factory=dict)
    epochs: Annotated[int, Range(1, MAX_EPOCHS)] = 1000
    max_steps: Annotated[int | None, Range(1, 1_000_000_000)] = None
    patience: Annotated[int | None, Range(1, MAX_EPOCHS)] = 100
    eval_every: Annotated[int, Range(1, MAX_EPOCHS)] = 1
    batch_size: Annotated[int | None, Range(1, 1_000_000_000)] = None
    lr: NonNegative = 0.005
    cosine: bool = False
    weight_decay: NonNegative = 0.0
    attention_decay: Annotated[float | None, Range(0)] = None
    recipes: dict[str, Any] | None = None  # Named changes to these settings, to be raced.

    def without_defaults(self) -> Values:
        """The model's name, and the settings that differ from the defaults."""
        defaults = asdict(type(self)()) | {"model": None}
        return {name: value for name, value in asdict(self).items() if value != defaults[name]}


def conflicting_settings(stored: Values, wanted: Values) -> list[str]:
    """The settings that keep a stored run from going on with ``wanted``."""

    def is_raised(name: str) -> bool:
        before, now = stored.get(name), wanted.get(name)
        return name in EXTENDABLE and type(before) is type(now) is int and now > before

    names = dict.fromkeys([*wanted, *stored])
    return [name for name in names if stored.get(name) != wanted.get(name) and not is_raised(name)]
