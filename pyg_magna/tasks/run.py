"""A whole run: several seeds, their checkpoints and the result."""

import statistics
from collections.abc import Mapping
from dataclasses import asdict
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch_geometric.data import Data

from pyg_magna import __version__
from pyg_magna.errors import UsageError
from pyg_magna.tasks import checkpoint, datasets, distributed
from pyg_magna.tasks.kg.completion import Completion
from pyg_magna.tasks.kg.triples import KnowledgeGraph
from pyg_magna.tasks.loop import State, fit
from pyg_magna.tasks.node import InductiveNodes, MaskedNodes
from pyg_magna.tasks.recipe import load_recipe
from pyg_magna.tasks.task import Task


class Run(NamedTuple):
    result: dict[str, Any]  # The content of result.json.
    models: list[torch.nn.Module]  # Each seed's best model by validation, in evaluation mode.

    def summary(self) -> str:
        result, seeds = self.result, len(self.models)
        sizes = ", ".join(f"{count:,} {name}" for name, count in result["sizes"].items())
        lines = [
            f"{result['dataset']}: {sizes}".replace("_", " "),
            f"{result['settings']['model']}, {seeds} seed{'s' * (seeds > 1)}, "
            f"{result['seconds']['mean']:.1f} s a seed",
        ]
        for split in "val", "test":
            parts = [
                f"{name} {values['mean']:.4f}" + f" +- {values['std']:.4f}" * (seeds > 1)
                for name, values in result[split].items()
            ]
            lines.append(f"{split:<4}  {'  '.join(parts)}")
        return "\n".join(lines)


def train(
    data: str | Path | Data | Mapping | KnowledgeGraph,
    model: str | None = None,
    *,
    preset: str | Path | None = None,
    settings: dict[str, Any] | None = None,
    root: str | Path | None = None,
    seeds: int = 1,
    device: str | torch.device = "cpu",
    out: str | Path | None = None,
    overwrite: bool = False,
    progress: bool = True,
) -> Run:
    """Train with early stopping on validation, then score the best model on the test split.

    Args:
        data: A ``Data`` with ``x``, ``edge_index``, ``y`` and the three masks; a mapping from
            ``"train"``, ``"val"`` and ``"test"`` to lists of graphs; a :class:`KnowledgeGraph`;
            a data set's name; or a folder of triples.
        model: ``"magna"`` (the default), ``"gat"`` or ``"distmult"``.
        preset: A preset's name or a JSON file. The default depends on the data and the model.
        settings: Changes to the preset, such as ``{"lr": 0.01, "options.K": 4}``.
        root: The folder of named data sets. Defaults to ``$PYG_MAGNA_DATA``, then ``./data``.
        seeds: Trains with the seeds 0 to ``seeds - 1``.
        device: Where to train.
        out: A folder for ``result.json`` and checkpoints. The same call resumes there.
        overwrite: Replace the run in ``out``. Otherwise a different run there is an error.
        progress: Show a progress bar.
    """
    if not isinstance(seeds, int) or seeds < 1:
        raise UsageError(f"'seeds' must be a whole number of 1 or more (got {seeds!r})")
    device, first = distributed.check_device(device), distributed.rank() == 0
    name = datasets.resolve(data) if isinstance(data, (str, Path)) else None
    task_class = _task_class(data) if name is None else datasets.task_class(name)
    names = [name] if isinstance(name, str) else []
    recipe = load_recipe([*names, task_class.kind], model, preset, settings or {})
    if name is not None:
        data = datasets.load(name, root) if first else None
        distributed.from_first_rank(None)  # Only one rank downloads and processes.
        data = data if first else datasets.load(name, root)

    folder = None if out is None else Path(out)
    states, models = [], []
    with torch.random.fork_rng([device] if device.type == "cuda" else []):
        task: Task = task_class(data, recipe, device)
        task.build_model()  # Bad options must fail before --overwrite removes anything.
        identity = {"settings": asdict(recipe), "data": task.fingerprint}
        if folder is not None and first:
            checkpoint.claim_folder(folder, identity, seeds, overwrite)
        for seed in range(seeds):
            path = checkpoint.checkpoint_path(folder, seed) if folder and first else None
            stored = checkpoint.load_checkpoint(path)["state"] if path and path.exists() else {}
            states.append(State(**distributed.from_first_rank(stored)))
            save = partial(_save, path, {"identity": identity, "kind": task.kind} | task.stored())
            models.append(fit(task, seed, states[-1], save, progress and first))

    label = name.resolve().name if isinstance(name, Path) else name or "data"
    result = _result(label, task, states)
    if folder is not None and first:
        checkpoint.save_result(folder, result)
    return Run(result, models)


def _task_class(data: Any) -> Any:
    for kind, task in (Data, MaskedNodes), (KnowledgeGraph, Completion), (Mapping, InductiveNodes):
        if isinstance(data, kind):
            return task
    raise UsageError(
        f"'data' cannot be a {type(data).__name__}; see help(train) for what it can be"
    )


def _save(path: Path | None, fixed: dict[str, Any], state: State) -> None:
    if path is not None:
        checkpoint.save_checkpoint(path, fixed | {"state": vars(state)})


def _spread(runs: list[float]) -> dict[str, Any]:
    deviation = statistics.stdev(runs) if len(runs) > 1 else 0.0
    return {"mean": statistics.fmean(runs), "std": deviation, "runs": runs}


def _result(label: str, task: Task, states: list[Any]) -> dict[str, Any]:
    metrics = {
        split: {
            name: _spread([getattr(state, split)[name] for state in states])
            for name in getattr(states[0], split)
            if name != "loss"
        }
        for split in ("val", "test")
    }
    return {
        "dataset": label,
        **metrics,
        "seeds": list(range(len(states))),
        "seconds": _spread([round(state.seconds, 2) for state in states]),
        "epochs": [state.epoch for state in states],
        "best_epochs": [state.best_epoch for state in states],
        "settings": asdict(task.recipe),
        "sizes": task.sizes,
        **states[-1].hardware,
        "versions": {"pyg_magna": __version__}
        | {name: version(name) for name in ("torch", "torch_geometric", "numba")},
    }
