"""Ranking test facts with a stored run."""

from collections.abc import Sequence
from pathlib import Path

import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks.kg.stored import NewData, checkpoint_of, graph_for, model_for, stored_model
from pyg_magna.tasks.training.checkpoint import Checkpoint
from pyg_magna.tasks.training.restore import trained_seeds
from pyg_magna.tasks.training.result import Result, over_seeds


def evaluate(run: str | Path | Sequence[Checkpoint], *, data: NewData = None) -> Result:
    """The filtered ranking metrics of every trained seed, shaped as ``test`` in ``result.json``.

    Args:
        run: The ``out`` folder of a run on a knowledge graph, or its seeds' checkpoints.
        data: A folder whose ``train.txt`` holds the facts to reason over, and ``test.txt`` those
            to rank. ``valid.txt`` is optional, and all of them filter the ranks. A single file is
            split as for training. Defaults to the run's own facts.

    Raises:
        ValueError: If ``data`` has a relation that the run lacks, or an entity that it lacks and
            the model is not inductive.
    """
    if isinstance(run, str | Path):
        checkpoint_of(run)  # Refuses any other folder.
        run = list(trained_seeds(Path(run)).values())
    # In a run that was begun earlier and extended since, only the later seeds have them.
    newest = next((seed for seed in run if "test_triples" in seed.extras), None)
    if data is None and newest is None:
        raise UsageError(
            "this run is of an earlier release, and does not hold its test facts; give their "
            "folder with --data"
        )
    graph, metrics = None, []
    for model in map(stored_model, run):
        graph = graph or graph_for(
            newest or run[0], data, inductive=model.inductive, required=("train", "test")
        )
        model = model_for(graph, model)
        metrics.append(graph.facts.evaluate(model, "test", device=torch.device("cpu")))
    return over_seeds(metrics)
