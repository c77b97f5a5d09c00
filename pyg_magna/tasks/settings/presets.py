"""Presets, and how the settings of a run follow from a preset and changes to it."""

import json
from collections import Counter
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

from pyg_magna.errors import UsageError
from pyg_magna.tasks.base import Task
from pyg_magna.tasks.names import unknown
from pyg_magna.tasks.registry import TASKS
from pyg_magna.tasks.settings.changes import merged, recipes_of, refuse_ignored, with_changes
from pyg_magna.tasks.settings.checks import check_value
from pyg_magna.tasks.settings.options import check_total_hops
from pyg_magna.tasks.settings.shared import EXTENDABLE, Settings, Values, conflicting_settings
from pyg_magna.tasks.training import format_1
from pyg_magna.tasks.training.checkpoint import checkpoint_paths, load_checkpoint

# The presets of release 0.3.0 that have since changed or gone. Its runs still resume with them.
FORMER_PRESETS = Path(__file__).parent / "former_presets.json"
_CHANGED_SINCE_FORMAT_2 = ("triples-magna",)  # Release 0.4.0 still had these as they are there.
_ADDED_SINCE_FORMAT_2 = {
    "least_labels_shown",
    "tuned",
    "n3",
    "relation_prediction",
    "embedding_batch_size",
}


class Preset(NamedTuple):
    values: Values
    complete: bool  # If not, the values are changes to the default preset.
    trained: bool = False  # A run or a search has used these values, so they are not refused now.


def load_settings(
    task_class: type[Task],
    *,
    dataset: str | None = None,
    model: str | None = None,
    preset: str | Path | None = None,
    changes: Values | None = None,
    format_1_settings: Values | None = None,
    as_in_format_2: bool = False,
) -> Settings:
    """The default preset, then ``preset``, then ``changes``. A complete preset needs no default.

    Args:
        dataset: The name of a built-in data set, which may have its own default preset.
        format_1_settings: Those of the run or search to resume, if it began in format 1.
        as_in_format_2: Use the default model and the presets of release 0.4.0.
    """
    changes = changes or {}
    if format_1_settings is not None:
        stored = format_1.own_settings(format_1_settings, task_class.kind)
        asked = _asked_in_format_1(task_class, dataset, model, preset, changes)
        defaults = asdict(task_class.settings_type())
        if asked is not None and not conflicting_settings(defaults | stored, defaults | asked):
            return with_changes(task_class, task_class.stored_settings(stored), _limits(asked))

    def find(name: str | Path) -> Preset:
        if as_in_format_2 and name in _CHANGED_SINCE_FORMAT_2:
            return Preset(read_json(FORMER_PRESETS)[str(name)], complete=True)
        return _find(task_class, name)

    given = Preset({}, complete=False) if preset is None else find(preset)
    if model is not None and given.values.get("model", model) != model:
        raise UsageError(
            f"the preset {str(preset)!r} is for {given.values['model']!r}, not {model!r}"
        )
    start = task_class.settings_type()
    default_model = start.model if given.complete or as_in_format_2 else task_class.default_model
    model = model or str(given.values.get("model", changes.get("model", default_model)))
    task_class.model_named(model)
    values = {"model": model} | given.values
    options = merged(values, changes).get("options", {})
    check_value("the setting 'options'", options, dict)
    path = task_class.default_preset(dataset=dataset, model=model, options=options)
    default = {} if path is None or given.complete else find(path.stem).values

    settings = with_changes(task_class, type(start)(model=model), default)
    if given.trained:
        settings = task_class.stored_settings(values)
    else:
        settings = with_changes(task_class, settings, values)
    settings = with_changes(task_class, settings, changes)
    refuse_ignored(task_class, settings, changes if given.complete else values | changes)
    for recipe in recipes_of(task_class, settings).values():
        check_total_hops(recipe.options)
    return settings


def _limits(values: Values) -> Values:
    return {name: values[name] for name in EXTENDABLE if name in values}


def _asked_in_format_1(
    task_class: type[Task],
    dataset: str | None,
    model: str | None,
    preset: str | Path | None,
    changes: Values,
) -> Values | None:
    """The settings that these arguments gave in release 0.3.0. It had other built-in presets, laid
    no default under a preset file, and let settings without an effect pass."""
    former = read_json(FORMER_PRESETS)
    if preset is None:
        names = [f"{prefix}-{model or 'magna'}" for prefix in (dataset, task_class.kind)]
        known = former.keys() | task_class.presets().keys()
        if (preset := next((name for name in names if name in known), None)) is None:
            return None
    values = former.get(str(preset)) or _find(task_class, preset).values
    values = values if model is None else values | {"model": model}
    return format_1.own_settings(merged(values, changes), task_class.kind)


def read_json(path: Path) -> Values:
    """The JSON object in a preset or search space."""

    def without_repeats(pairs: list[tuple[str, object]]) -> Values:
        for name, count in Counter(name for name, _ in pairs).items():
            if count > 1:
                raise UsageError(f"{path} gives '{name}' {count} times; keep one")
        return dict(pairs)

    try:
        text = path.read_text(encoding="utf-8-sig")
        content = json.loads(text, object_pairs_hook=without_repeats)
    except (UnicodeError, json.JSONDecodeError) as error:
        raise UsageError(f"{path} is not UTF-8 JSON: {error}") from None
    if not isinstance(content, dict):
        raise UsageError(f"{path} must hold one JSON object of settings")
    return content


def _find(task_class: type[Task], preset: str | Path) -> Preset:
    """A built-in preset, a file, or the settings of the run in a folder."""
    built_in = {name: path for task in TASKS for name, path in task.presets().items()}
    path = built_in.get(str(preset), Path(preset))
    if path.is_file():
        return _read(task_class, path)
    if path.is_dir() and (paths := checkpoint_paths(path)):
        stored = load_checkpoint(paths[0])
        values = stored.identity["settings"]
        if stored.kind != task_class.kind:
            values = format_1.own_settings(values, task_class.kind)
        return Preset(values, complete=True, trained=True)
    raise unknown("preset", str(preset), task_class.presets())


def _read(task_class: type[Task], path: Path) -> Preset:
    values = read_json(path)
    note, complete = values.pop("note", None), values.pop("complete", False)
    check_value(f"'complete' in {path}", complete, bool)
    if format_1.is_whole_preset(values, note) and not complete:
        values = format_1.own_settings(values, task_class.kind)
        # The file may have been edited, so all that format 1 checked is still checked.
        check_value(f"'options' in {path}", values.get("options", {}), dict)
        with_changes(task_class, task_class.settings_type(), values | {"options": {}})
        return Preset(values, complete=True, trained=True)
    # The `settings` of a result.json list every field, and so leave nothing to a default.
    fields = vars(task_class.settings_type()).keys() - _ADDED_SINCE_FORMAT_2
    return Preset(values, complete or values.keys() >= fields)
