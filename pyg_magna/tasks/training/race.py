"""Training several recipes with one seed, and keeping the one that validates best."""

import math
from collections.abc import Callable, Iterable
from functools import partial

from pyg_magna.tasks.base import Task
from pyg_magna.tasks.training import randomness
from pyg_magna.tasks.training.checkpoint import State
from pyg_magna.tasks.training.loop import Save, Trainer


def race(
    names: Iterable[str],
    make_task: Callable[[str], Task],
    *,
    seed: int,
    state: State,
    save: Save | None,
    progress: bool,
) -> None:
    """Train the recipes that ``state`` has not finished, in order, and leave the winner in it.

    The first recipe wins a tie. The test split is never read.
    """

    for name in names:
        if name in state.scores:
            continue
        task, running = make_task(name), State(**state.running or {})
        rival = max(state.scores.values(), default=-math.inf)
        record = partial(_record, state, name=name, metric=task.metric, rival=rival, save=save)
        randomness.seed_from(seed)
        model = task.build_model()
        trainer = Trainer(task, model, seed=seed, state=running, save=record if save else None)
        trainer.run(progress=progress, name=name, rival=rival)
        record(running, finished=True)


def _record(
    state: State,
    running: State,
    *,
    name: str,
    metric: str,
    rival: float,
    save: Save | None,
    finished: bool = False,
) -> None:
    """Put the progress of the recipe ``name`` in ``state``, as the winner if it is ahead."""
    score = -math.inf if running.val is None else running.val[metric]
    if score > rival or (finished and state.recipe is None):
        state.recipe, state.val, state.history = name, running.val, running.history
        state.best_model, state.best_epoch = running.best_model, running.best_epoch
        state.epoch, state.hardware = running.epoch, running.hardware
    state.running = None if finished else vars(running)
    if finished:
        state.scores[name] = score
        state.seconds += running.seconds
    if save is not None:
        save(state)
