"""Searching for a preset on validation data."""

import math
import time
from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.reading import Reading
from pyg_magna.tasks.settings.checks import check_count
from pyg_magna.tasks.settings.shared import MAX_SEEDS, Values
from pyg_magna.tasks.setup import Source, set_up
from pyg_magna.tasks.training import distributed, randomness
from pyg_magna.tasks.training.progress import progress_bar
from pyg_magna.tasks.tuning.trials import Trials

if TYPE_CHECKING:
    from pyg_magna.tasks.tuning.search import Search

MAX_TRIALS = 1_000_000


class Tuned(NamedTuple):
    """What :func:`tune` returns."""

    preset: Path
    """The file with the best settings. Pass it to :func:`train` as ``preset``."""
    objective: str
    """The name of what was maximised."""
    score: float
    """The best trial's objective on validation data, as the mean over its seeds."""
    trials: int
    """The number of finished trials in the folder."""

    def summary(self) -> str:
        """The outcome, as ``pyg-magna tune`` prints it."""
        return (
            f"best validation {self.objective} of {self.trials} trials: {self.score:.4f}\n"
            f"train it with --preset {self.preset}"
        )


def tune(
    data: Source,
    model: str | None = None,
    *,
    out: str | Path,
    space: Values | str | Path | None = None,
    trials: int = 50,
    minutes: float | None = None,
    seeds: int = 3,
    objective: str | None = None,
    preset: str | Path | None = None,
    settings: Values | None = None,
    root: str | Path | None = None,
    device: str | torch.device = "cpu",
    progress: bool = True,
    **reading: Any,
) -> Tuned:
    """Vary a preset's settings, and write the best to ``out/preset.json``. Needs Optuna.

    Args:
        data: As for :func:`train`. The test split is never scored.
        model: As for :func:`train`.
        out: The folder of the search. The same call resumes there, or joins a running search.
        space: Maps each setting to a list of choices, or to a range such as
            ``{"low": 0.001, "high": 0.1, "log": True}``. May be a JSON file. The default depends
            on the task and the model.
        trials: Stop once the folder holds this many.
        minutes: Start no trial after this long.
        seeds: How many seeds a trial gets, unless it scores poorly on the first ones.
        objective: What to maximise. The default is the task's metric. With one class per node,
            ``"brier"`` is steadier on a small validation set.
        preset: The first trial, and the value of every setting that is not varied. It takes the
            same forms as for :func:`train`.
        settings: Changes to the preset, which the search leaves as they are.
        root: As for :func:`train`.
        device: Where to train.
        progress: Show a progress bar, if standard error is a terminal.
        **reading: As for :func:`train`.

    Returns:
        The path of the best preset, and its score.

    Raises:
        ValueError: If the data, the settings or the space are unusable, or ``out`` holds a
            different search.
        FloatingPointError: If every trial diverged.
    """
    if not find_spec("optuna"):
        raise UsageError('tuning needs Optuna: pip install "pyg_magna[tune]"')
    from pyg_magna.tasks.tuning.search import Search, stored_origin
    from pyg_magna.tasks.tuning.space import choose_space, extremes

    check_count("seeds", seeds, limit=MAX_SEEDS)
    check_count("trials", trials, limit=MAX_TRIALS)
    if minutes is not None and not minutes > 0:
        raise UsageError(f"'minutes' must be above 0 (got {minutes})")
    deadline = time.monotonic() + 60 * (minutes or math.inf)
    device = distributed.check_device(device)
    setup = set_up(
        data,
        model=model,
        preset=preset,
        changes=settings,
        root=root,
        reading=Reading.checked(reading),
        origin=stored_origin(Path(out)),
    )
    with randomness.forked(device):
        variations = Trials(setup, objective=objective, device=device)
        space = choose_space(space, task=variations.task, label=setup.label, fixed=settings or {})
        variations.check([{}, *extremes(space)])
        search = Search(Path(out), variations, space=space, seeds=seeds)
        return _run(search, trials=trials, deadline=deadline, progress=progress)


def _run(search: "Search", *, trials: int, deadline: float, progress: bool) -> Tuned:
    with progress_bar("search", total=trials, unit="trial", shown=progress) as bar:
        while (done := search.count_finished()) < trials:
            if done > 0 and time.monotonic() > deadline:
                break
            bar.update(done - bar.n)
            search.run_trial()
            bar.set_postfix(best=search.save_best())
    if (best := search.save_best()) is None:
        raise FloatingPointError("the loss of every trial became NaN or infinite; lower 'lr'")
    return Tuned(preset=search.preset, objective=search.trials.objective, score=best, trials=done)
