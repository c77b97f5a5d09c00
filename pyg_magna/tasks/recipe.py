"""The settings of a run, and the presets that hold them."""

import json
import math
from collections import Counter
from dataclasses import asdict, dataclass, field, fields
from pathlib import Path
from typing import Any, get_type_hints

from pyg_magna.errors import UsageError
from pyg_magna.tasks.checkpoint import checkpoint_paths, load_checkpoint
from pyg_magna.tasks.names import unknown

PRESETS = Path(__file__).parent / "presets"
_SHARES = "input_dropout", "node_dropout", "confidence", "label_smoothing", "ask"


@dataclass(frozen=True)
class Recipe:
    """docs/training.md describes every field."""

    model: str = "magna"
    options: dict = field(default_factory=dict)
    epochs: int = 1000
    max_steps: int | None = None
    patience: int | None = 100
    eval_every: int = 1
    batch_size: int | None = None
    lr: float = 0.005
    cosine: bool = False
    weight_decay: float = 0.0
    attention_decay: float | None = None
    # Node tasks
    normalize_features: bool = False
    input_dropout: float = 0.0
    node_dropout: float = 0.0
    consistency: float = 0.0
    passes: int = 2
    temperature: float = 0.5
    confidence: float = 0.0
    ramp_epochs: int = 1
    num_neighbors: list | None = None
    # Whole graphs
    max_degree: int | None = None
    # Knowledge graphs
    label_smoothing: float = 0.1
    ask: float = 1.0
    count_power: float = 0.0

    def __post_init__(self) -> None:
        for name, kind in get_type_hints(Recipe).items():
            value = getattr(self, name)
            fits = isinstance(value, kind) or (isinstance(value, int) and isinstance(0.0, kind))
            if not fits or isinstance(value, bool) != (kind is bool):
                wanted = getattr(kind, "__name__", kind)
                raise UsageError(f"the setting '{name}' must be of type {wanted} (got {value!r})")
            least = 0 if isinstance(0.0, kind) else 1
            most = 1 if name in _SHARES else math.inf
            if type(value) in (int, float) and not (
                least <= value <= most and math.isfinite(value)
            ):
                raise UsageError(
                    f"the setting '{name}' must lie in [{least}, {most}] (got {value})"
                )
        if self.temperature == 0:
            raise UsageError("the setting 'temperature' must be above 0")
        if not all(type(count) is int for count in self.num_neighbors or []):
            raise UsageError("the setting 'num_neighbors' must list whole numbers")


def read_settings(path: Path) -> dict:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict:
        for name, count in Counter(name for name, _ in pairs).items():
            if count > 1:
                raise UsageError(f"{path} gives '{name}' {count} times; keep one")
        return dict(pairs)

    try:
        text = path.read_text(encoding="utf-8-sig")
        settings = json.loads(text, object_pairs_hook=without_repeats)
    except (UnicodeError, json.JSONDecodeError) as error:
        raise UsageError(f"{path} is not UTF-8 JSON: {error}") from None
    if not isinstance(settings, dict):
        raise UsageError(f"{path} must hold one JSON object of settings")
    settings.pop("note", None)
    return settings


def load_recipe(
    names: list[str], model: str | None, preset: str | Path | None, changes: dict[str, Any]
) -> Recipe:
    """The given preset or run's settings, or else the first built-in ``NAME-MODEL``, changed."""
    built_in = {path.stem: path for path in sorted(PRESETS.glob("*.json"))}
    if preset is None:
        candidates = [f"{name}-{model or 'magna'}" for name in names]
        preset = next((name for name in candidates if name in built_in), None)
        if preset is None:
            kind = f"{names[-1]}-"
            raise unknown(
                "model", str(model), [n[len(kind) :] for n in built_in if n.startswith(kind)]
            )
    path = built_in.get(str(preset), Path(preset))
    if path.is_dir() and (stored := checkpoint_paths(path)):
        settings = load_checkpoint(stored[0])["identity"]["settings"]
    elif path.is_file():
        settings = read_settings(path)
    else:
        raise unknown("preset", str(preset), built_in)
    if model is not None and settings.setdefault("model", model) != model:
        raise UsageError(f"the preset {str(preset)!r} is for {settings['model']!r}, not {model!r}")
    return _changed(settings, changes)


def with_changes(recipe: Recipe, changes: dict[str, Any]) -> Recipe:
    return _changed(asdict(recipe), changes)


def _changed(settings: dict[str, Any], changes: dict[str, Any]) -> Recipe:
    for name, value in changes.items():
        if name.startswith("options."):
            name, value = "options", {name.removeprefix("options."): value}
        if name == "options" and isinstance(value, dict) and isinstance(settings.get(name), dict):
            value = settings[name] | value
        settings[name] = value
    known = [item.name for item in fields(Recipe)]
    for name in settings.keys() - set(known):
        raise unknown("setting", name, known)
    return Recipe(**settings)
