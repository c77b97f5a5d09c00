"""From stored weights to a model."""

from collections.abc import Iterable
from pathlib import Path

import torch

from pyg_magna.errors import UsageError, is_out_of_memory
from pyg_magna.tasks.registry import task_of_kind
from pyg_magna.tasks.settings.changes import recipes_of
from pyg_magna.tasks.settings.shared import Settings, Values
from pyg_magna.tasks.training.checkpoint import (
    Checkpoint,
    Weights,
    checkpoint_paths,
    load_checkpoint,
)


def trained_seeds(folder: Path) -> dict[int, Checkpoint]:
    """The checkpoints that hold a validated model, by seed and in that order."""
    seeds = {int(path.stem[5:]): load_checkpoint(path) for path in checkpoint_paths(folder)}
    trained = {seed: seeds[seed] for seed in sorted(seeds) if seeds[seed].state.val is not None}
    if not trained:
        raise UsageError(f"{folder} holds no trained model; give the --out folder of a run")
    return trained


def best_checkpoint(folder: Path, *, kind: str) -> Checkpoint:
    """The checkpoint of the seed that validated best, in a run on this ``kind`` of task."""
    best = best_of(trained_seeds(folder).values())
    if best.kind != kind:
        found, wanted = (task_of_kind(each).description for each in (best.kind, kind))
        raise UsageError(f"{folder} holds {found}, not {wanted}")
    return best


def best_of(seeds: Iterable[Checkpoint]) -> Checkpoint:
    return max(seeds, key=lambda seed: (seed.state.val or {})[seed.metric])


def winning_settings(checkpoint: Checkpoint) -> Settings:
    """The settings of the checkpoint's best model, which a recipe may have changed."""
    task_class = task_of_kind(checkpoint.kind)
    settings = task_class.stored_settings(checkpoint.identity["settings"])
    return recipes_of(task_class, settings).get(checkpoint.state.recipe or "", settings)


def restore_model(checkpoint: Checkpoint, model_args: Values) -> torch.nn.Module:
    """The checkpoint's best model, on the CPU and in evaluation mode."""
    task_class, settings = task_of_kind(checkpoint.kind), winning_settings(checkpoint)
    with torch.random.fork_rng([]):  # Building draws weights, which the caller should not notice.
        model = task_class.create_model(settings, model_args)
    return load_weights(model, checkpoint.state.best_model or {}).eval()


def load_weights(model: torch.nn.Module, weights: Weights) -> torch.nn.Module:
    try:
        model.load_state_dict(weights)
    except RuntimeError as error:
        if is_out_of_memory(error):
            raise
        raise UsageError(f"the stored weights do not fit their model: {error}") from error
    return model
