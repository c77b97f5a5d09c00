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
    names = list(names)
    unfinished = [name for name in names if name not in state.scores]
    for name in unfinished + state.pending:
        running = State(**(state.running or {} if name in unfinished else state.paused[name]))
        earlier = (state.scores[other] for other in names[: names.index(name)])
        task, rival = make_task(name), max(earlier, default=-math.inf)
        record = partial(_record, state, name=name, metric=task.metric, save=save)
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
    save: Save | None,
    finished: bool = False,
) -> None:
    """Put the progress of the recipe ``name`` in ``state``, as the winner if it is ahead."""
    score = -math.inf if running.val is None else running.val[metric]
    rival = max((best for other, best in state.scores.items() if other != name), default=-math.inf)
    if score > rival or state.recipe == name or (finished and state.recipe is None):
        state.recipe, state.val, state.history = name, running.val, running.history
        state.best_model, state.best_epoch = running.best_model, running.best_epoch
        state.epoch, state.hardware = running.epoch, running.hardware
    if name in state.pending:
        state.paused[name] = vars(running)
    else:
        state.running = None if finished else vars(running)
    if finished:
        state.scores[name] = score
        state.seconds += running.seconds
        state.pending = [other for other in state.pending if other != name]
        state.paused[name] = vars(running) | {"seconds": 0.0}
        if running.model is None:
            del state.paused[name]
    if save is not None:
        save(state)
