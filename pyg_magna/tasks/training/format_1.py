"""Reading what releases up to 0.3.0 stored. They kept the settings of all tasks in one record."""

import re
from typing import Any

from pyg_magna.tasks.settings.shared import Values

_TASK_SETTINGS = {
    "nodes": {
        "normalize_features",
        "input_dropout",
        "node_dropout",
        "consistency",
        "passes",
        "temperature",
        "confidence",
        "ramp_epochs",
        "num_neighbors",
    },
    "graphs": {"normalize_features", "max_degree"},
    "triples": {"label_smoothing", "ask", "count_power"},
}
_OF_ANY_TASK = set().union(*_TASK_SETTINGS.values())
_IN_EVERY_RESULT = {"model", "options", "max_steps", "patience", "num_neighbors", "ask"}
_SEARCH_NOTE = re.compile(r"Chosen on validation data: \w+ \S+ over \d+ seeds\.")


def own_settings(values: Values, kind: str) -> Values:
    """``values`` without the other tasks' settings, which had no effect on this ``kind``."""
    foreign = _OF_ANY_TASK - _TASK_SETTINGS.get(kind, _OF_ANY_TASK)
    return {name: value for name, value in values.items() if name not in foreign}


def is_whole_preset(values: Values, note: object) -> bool:
    """Whether a preset file came from ``tune``, or holds the ``settings`` of a result.json."""
    return _SEARCH_NOTE.match(str(note)) is not None or values.keys() >= _IN_EVERY_RESULT


def upgrade_checkpoint(content: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint's content in format 2. The new fields of its state have suitable defaults."""
    identity, val = content["identity"], content["state"]["val"] or {}
    settings = own_settings(identity["settings"], content["kind"])
    return content | {
        "identity": identity | {"settings": settings, "first_format": 1},
        "metric": next((name for name in ("mrr", "micro_f1") if name in val), "accuracy"),
    }
