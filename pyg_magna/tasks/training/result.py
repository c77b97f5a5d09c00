"""The result of a run, as ``result.json`` holds it and as the command line prints it."""

import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import asdict
from importlib.metadata import version
from typing import Any

from pyg_magna import __version__
from pyg_magna.tasks.base import Metrics, Task
from pyg_magna.tasks.data.text import printable
from pyg_magna.tasks.training.checkpoint import State

Result = dict[str, Any]


def collect_result(task: Task, states: Sequence[State], *, label: str, notes: list[str]) -> Result:
    return {
        "dataset": label,
        "understood": notes,
        "val": over_seeds([state.val or {} for state in states]),
        "test": over_seeds([state.test or {} for state in states]),
        "majority": task.majority(),
        "metric": task.metric,
        "recipes": [
            {"chosen": state.recipe, "val": state.scores} for state in states if state.recipe
        ],
        "seeds": list(range(len(states))),
        "folds": task.folds,
        "seconds": _statistics([round(state.seconds, 2) for state in states]),
        "epochs": [state.epoch for state in states],
        "best_epochs": [state.best_epoch for state in states],
        "settings": asdict(task.settings),
        "sizes": task.sizes,
        **states[-1].hardware,
        "versions": {"pyg_magna": __version__}
        | {name: version(name) for name in ("torch", "torch_geometric", "numba")},
    }


def summarize(result: Result) -> str:
    if not result:
        return "the run is unfinished; its command resumes it"
    seeds, folds = len(result["seeds"]), result["folds"]
    sizes = ", ".join(f"{count:,} {name}" for name, count in result["sizes"].items())
    runs = f"{seeds} seed{'s' * (seeds > 1)}"
    runs = runs if folds == 1 else f"{folds}-fold cross-validation, {runs}"
    lines = [
        f"{printable(result['dataset'])}: {sizes.replace('_', ' ')}",
        f"{result['settings']['model']}, {runs}, {result['seconds']['mean']:.1f} s a seed",
    ]
    lines += [f"{split:<4}  {show_metrics(result[split])}" for split in ("val", "test")]
    if majority := result.get("majority"):
        scores = "  ".join(f"{name} {score:.4f}" for name, score in majority.items())
        trivial = "the mean" if "mae" in majority else "the majority class"
        lines.append(f"      {scores}  for {trivial} (baseline)")
    if chosen := Counter(race["chosen"] for race in result.get("recipes", ())):
        counts = ", ".join(f"{name} ({count})" for name, count in chosen.most_common())
        lines.insert(2, f"recipe chosen by validation {result['metric']}: {counts}")
    return "\n".join(lines)


def show_metrics(metrics: Result) -> str:
    return "  ".join(
        f"{name} {values['mean']:.4f}" + f" +- {values['std']:.4f}" * (len(values["runs"]) > 1)
        for name, values in metrics.items()
    )


def over_seeds(seeds: list[Metrics]) -> Result:
    # Seeds that an earlier release finished have fewer metrics.
    names = [name for name in seeds[0] if name != "loss" and all(name in each for each in seeds)]
    return {name: _statistics([metrics[name] for metrics in seeds]) for name in names}


def _statistics(runs: list[float]) -> Result:
    deviation = statistics.stdev(runs) if len(runs) > 1 else 0.0
    return {"mean": statistics.fmean(runs), "std": deviation, "runs": runs}
