"""Search spaces: a list of choices, or a range, for each setting."""

import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from optuna import Trial
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from pyg_magna.errors import UsageError
from pyg_magna.tasks.base import Task
from pyg_magna.tasks.settings.changes import merged
from pyg_magna.tasks.settings.presets import read_json
from pyg_magna.tasks.settings.shared import Values

Space = dict[str, list[object] | Values]
Draw = Callable[[Trial, str], object]


def choose_space(
    given: Space | str | Path | None, *, task: Task, label: str, fixed: Values
) -> Space:
    """The given space or else the default, checked, and without the ``fixed`` settings."""
    if given is None:
        space = default_space(task, label=label)
    elif isinstance(given, dict):
        space = given
    else:
        space = read_json(Path(given))
    left_out = {
        "note",
        *fixed,
        *(f"options.{name}" for name in merged({}, fixed).get("options", ())),
    }
    space = {name: values for name, values in space.items() if name not in left_out}
    if not draws(space):
        raise UsageError("the search space leaves no setting to vary")
    return space


def default_space(task: Task, *, label: str) -> Space:
    """The task's space for the data set ``label``, or else its default one.

    The file holds the ranges for ``"all"`` models, and further ones under a model's name.
    """
    paths = (task.folder / "spaces" / f"{name}.json" for name in (label, "default"))
    spaces = read_json(next(filter(Path.is_file, paths)))
    space = spaces["all"] | spaces.get(task.settings.model, {})
    return {name: values for name, values in space.items() if name not in task.unsearchable()}


def draws(space: Space) -> dict[str, Draw]:
    """For each setting, the function that draws it in a trial."""
    return {name: _draw(name, given) for name, given in space.items()}


def extremes(space: Space) -> list[Values]:
    """Each choice and each end of a range, as a change of one setting."""
    return [
        {name: value}
        for name, given in space.items()
        for value in (given if isinstance(given, list) else (given["low"], given["high"]))
    ]


def _draw(name: str, given: list[object] | Values) -> Draw:
    try:  # Distributions are made only so that Optuna checks them before any training.
        if isinstance(given, list):  # As text, because Optuna stores only scalar choices.
            choices = CategoricalDistribution([json.dumps(choice) for choice in given]).choices
            return partial(Trial.suggest_categorical, choices=choices)
        whole = type(given["low"]) is int and type(given["high"]) is int
        (IntDistribution if whole else FloatDistribution)(**given)
        return partial(Trial.suggest_int if whole else Trial.suggest_float, **given)
    except (TypeError, ValueError, KeyError) as error:
        raise UsageError(
            f"the search space for '{name}' must be a list of choices, or an object with 'low', "
            f"'high' and optionally 'log' or 'step' (got {given!r}: {error})"
        ) from None


def changes_of(params: Values) -> Values:
    """A trial's parameters as changes to the preset, with three significant digits."""

    def setting(value: object) -> object:
        if isinstance(value, str):
            return json.loads(value)
        return float(f"{value:.3g}") if isinstance(value, float) else value

    return {name: setting(value) for name, value in params.items()}
