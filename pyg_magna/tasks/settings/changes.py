"""Applying a user's changes to settings, each checked by name."""

from dataclasses import replace
from typing import get_type_hints

from pyg_magna.errors import UsageError
from pyg_magna.tasks.base import Task
from pyg_magna.tasks.names import unknown
from pyg_magna.tasks.settings.checks import check_value
from pyg_magna.tasks.settings.options import check_option, check_total_hops
from pyg_magna.tasks.settings.shared import Settings, Values


def merged(values: Values, changes: Values) -> Values:
    """``values`` with ``changes``, unchecked. Options are added to those already there."""
    values = dict(values)
    for name, value in changes.items():
        if name.startswith("options."):
            name, value = "options", {name.removeprefix("options."): value}
        if name == "options" and isinstance(value, dict) and isinstance(values.get(name, {}), dict):
            value = values.get(name, {}) | {key: _plain(option) for key, option in value.items()}
        values[name] = _plain(value)
    return values


def with_changes(task_class: type[Task], settings: Settings, changes: Values) -> Settings:
    """``settings`` with ``changes``. A name, type or size that the task cannot use is refused."""
    values = merged({}, changes)
    annotations = get_type_hints(type(settings), include_extras=True)
    for name, value in values.items():
        if name not in annotations:
            raise unknown("setting", name, annotations, listed=len(annotations))
        check_value(f"the setting '{name}'", value, annotations[name])

    if settings.recipes and "recipes" not in values:  # A change holds in every recipe.
        values["recipes"] = {
            name: _without(each, values) for name, each in settings.recipes.items()
        }

    given = values.pop("options", {})
    options = settings.options | given
    before = task_class.model_named(settings.model).option_types(settings.options)
    after = task_class.model_named(values.get("model", settings.model)).option_types(options)
    for name, value in given.items():
        check_option(name, value, after)
    # Another model or variant leaves behind the inherited options that it does not take.
    left_behind = before.keys() - after.keys()
    options = {name: value for name, value in options.items() if name not in left_behind}
    if given:
        check_total_hops(options)
    return replace(settings, **values, options=options)


def recipes_of(task_class: type[Task], settings: Settings) -> dict[str, Settings]:
    """The settings of each recipe to race. ``max_steps`` limits a whole seed, so it allows none."""
    if not settings.recipes or settings.max_steps is not None:
        return {}
    shared, recipes = replace(settings, recipes=None), {}
    for name, changes in settings.recipes.items():
        check_value(f"the recipe {name!r}", changes, dict)
        for fixed in changes.keys() & {"recipes", "metric", "max_steps"}:
            raise UsageError(f"the recipe {name!r} cannot have its own '{fixed}'")
        recipes[name] = with_changes(task_class, shared, changes)
    return recipes


def _without(recipe: Values, changes: Values) -> Values:
    """``recipe`` without the settings and options that ``changes`` names."""
    if not isinstance(recipe, dict):
        return recipe  # `recipes_of` refuses it.
    recipe = merged({}, recipe)
    kept = {name: value for name, value in recipe.items() if name not in changes}
    if isinstance(options := recipe.get("options"), dict):
        changed = changes.get("options", {})
        kept["options"] = {name: value for name, value in options.items() if name not in changed}
    return kept


def refuse_ignored(task_class: type[Task], settings: Settings, changes: Values) -> None:
    for name in task_class.model_named(settings.model).ignores:
        if changes.get(name) is not None:
            raise UsageError(f"the setting '{name}' has no effect on the model {settings.model!r}")


def _plain(value: object) -> object:
    """NumPy's and torch's numbers as Python's, which a checkpoint and JSON can hold."""
    return value.tolist() if hasattr(value, "tolist") else value
