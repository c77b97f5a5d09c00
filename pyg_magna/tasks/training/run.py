"""A whole run: several seeds, their checkpoints and the result."""

from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any, cast

import torch

from pyg_magna.tasks.answers.own_data import OwnData
from pyg_magna.tasks.answers.run import Run, assemble
from pyg_magna.tasks.base import Task
from pyg_magna.tasks.data.form import GraphData
from pyg_magna.tasks.data.reading import Reading
from pyg_magna.tasks.nodes.sharded import shared_out
from pyg_magna.tasks.settings.checks import check_count
from pyg_magna.tasks.settings.shared import MAX_SEEDS, Values
from pyg_magna.tasks.setup import Setup, Source, set_up
from pyg_magna.tasks.training import distributed, randomness
from pyg_magna.tasks.training.checkpoint import State
from pyg_magna.tasks.training.distributed import on_first_rank
from pyg_magna.tasks.training.folder import RunFolder, checkpoint_of, identity_of, stored_origin
from pyg_magna.tasks.training.loop import fit
from pyg_magna.tasks.training.memory import check_model
from pyg_magna.tasks.training.race import race
from pyg_magna.tasks.training.result import collect_result


def train(
    data: Source,
    model: str | None = None,
    *,
    preset: str | Path | None = None,
    settings: Values | None = None,
    root: str | Path | None = None,
    seeds: int = 1,
    device: str | torch.device = "cpu",
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = True,
    announce: Callable[[str], object] | None = None,
    **reading: Any,
) -> Run:
    """Train with early stopping on validation, then score the best model on the test split.

    Args:
        data: A node table, with the keywords ``edges`` and ``target``; a ``Data`` or
            ``HeteroData``; a list or data set of graphs, or a mapping from ``"train"``, ``"val"``
            and ``"test"`` to such lists; a ``.pt`` file of any of these; a :class:`KnowledgeGraph`;
            a folder or file of triples; or a data set's name.
        model: Defaults to ``"path-magna"`` for a knowledge graph, and else to ``"magna"``.
        preset: A built-in preset's name, the folder of a run, or a JSON file. A file changes the
            default preset for the data and the model, unless it holds ``"complete": true``.
        settings: Changes to the preset, such as ``{"lr": 0.01, "options.K": 4}``.
        root: The folder of named data sets. Defaults to ``$PYG_MAGNA_DATA``, then ``./data``.
        seeds: Trains with the seeds 0 to ``seeds - 1``. At most 1,000.
        device: Where to train.
        out: A folder for ``result.json`` and checkpoints. The same call resumes there, and
            one with more ``epochs`` or ``seeds`` extends the run.
        overwrite: Replace the run in ``out``. Otherwise a different run there is an error.
        progress: Show a progress bar, if standard error is a terminal.
        announce: Called before training with each line on what was understood of the data.
        **reading: How to read the data. See :class:`Reading`.

    Returns:
        The metrics and the trained models, which can be asked for predictions.

    Raises:
        ValueError: If the data or the settings are unusable, or ``out`` belongs to another run.
        FloatingPointError: If the loss stops being finite.
        MemoryError: If the model cannot fit on the device.
    """
    check_count("seeds", seeds, limit=MAX_SEEDS)
    device = distributed.check_device(device)
    path = distributed.from_first_rank(None if out is None else Path(out).expanduser())
    origin = on_first_rank(partial(stored_origin, path)) if path and not overwrite else None
    read = partial(
        set_up,
        data,
        model=model,
        preset=preset,
        changes=settings,
        root=root,
        reading=Reading.checked(reading),
        origin=origin,
    )
    whole = read()
    with randomness.forked(device), ExitStack() as stack:
        setup = shared_out(whole, device)
        task = setup.task(device)
        check_model(task)  # Bad options must fail before `overwrite` removes anything.
        seeds *= task.folds
        folder = (
            None if path is None else RunFolder(path, task, data=whole.data, inputs=setup.inputs)
        )
        if folder is not None:
            claim = folder.claimed(seeds=seeds, overwrite=overwrite)
            on_first_rank(partial(stack.enter_context, claim))
            if task.sharded:  # Now, because no process keeps the whole features.
                on_first_rank(folder.save_data, may_take_long=True)
                folder.forget_data()
        del whole
        for note in setup.notes():
            if announce is not None and distributed.rank() == 0:
                announce(note)

        states, models = [], []
        for seed in range(seeds):
            state, best = _train_seed(setup, task, seed=seed, folder=folder, progress=progress)
            states.append(state)
            models.append(best)
        result = collect_result(task, states, label=setup.label, notes=setup.notes())
        if folder is not None:
            on_first_rank(partial(folder.save_result, result, states))
    identity = identity_of(task)
    trained = {k: checkpoint_of(task, state, identity=identity) for k, state in enumerate(states)}
    loaded = setup.data if isinstance(setup.data, GraphData) else None
    own = OwnData(trained[0], root=root, loaded=loaded)
    if task.sharded:
        again = None if path else partial(_read_alone, read)
        own = OwnData(trained[0], root=root, folder=path, read=again)
    return assemble(result, trained, models, own=own)


def _read_alone(read: Callable[[], Setup]) -> GraphData:
    with distributed.alone():
        return cast(GraphData, read().data)


def _train_seed(
    setup: Setup, task: Task, *, seed: int, folder: RunFolder | None, progress: bool
) -> tuple[State, torch.nn.Module]:
    state, save = State(), None
    if folder is not None:
        state = on_first_rank(partial(folder.load_state, seed))
        save = partial(_save, folder, seed)
    task.fold = seed % task.folds
    progress = progress and distributed.rank() == 0
    if recipes := setup.recipes():
        make_task = partial(_recipe_task, recipes, like=task)
        race(recipes, make_task, seed=seed, state=state, save=save, progress=progress)
        task = make_task(state.recipe or "")
    return state, fit(task, seed=seed, state=state, save=save, progress=progress)


def _recipe_task(recipes: dict[str, Setup], name: str, *, like: Task) -> Task:
    task = recipes[name].task(like.device)
    task.fold = like.fold
    return task


def _save(folder: RunFolder, seed: int, state: State) -> None:
    on_first_rank(partial(folder.save_state, seed, state))
