"""The checkpoint of one seed: what it holds, and its file."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, TypedDict

import torch
from torch import Tensor

from pyg_magna.errors import UsageError, is_out_of_memory
from pyg_magna.tasks.base import Metrics
from pyg_magna.tasks.settings.shared import Values
from pyg_magna.tasks.training import format_1
from pyg_magna.tasks.training.files import write_atomically

FORMAT = 3

Weights = dict[str, Tensor]


@dataclass
class State:
    """How far a seed has come, and all that it needs to go on."""

    epoch: int = 0  # The number of finished epochs.
    step: int = 0  # The number of steps taken in the next one,
    epoch_loss: float = 0.0  # and their part of its mean loss.
    seconds: float = 0.0
    model: Weights | None = None
    optimizer: dict[str, Any] | None = None
    random: list[dict[str, Tensor]] = field(default_factory=list)  # Each rank's generators.
    best_model: Weights | None = None
    best_epoch: int = 0
    history: list[Metrics] = field(default_factory=list)  # One entry per validation.
    hardware: dict[str, str | int] = field(default_factory=dict)  # Where it last trained.
    val: Metrics | None = None  # Of the best model.
    test: Metrics | None = None  # Set once the seed is finished.
    # In a race, the fields above describe the best recipe so far.
    recipe: str | None = None  # Its name.
    scores: Metrics = field(default_factory=dict)  # The validation score of each finished recipe.
    running: dict[str, Any] | None = None  # The state of the recipe that is training.
    paused: dict[str, dict[str, Any]] = field(default_factory=dict)  # Those that could train on,
    pending: list[str] = field(default_factory=list)  # and which of them are about to.

    def reopen(self) -> None:
        """Let a seed go on under a higher limit on its epochs."""
        self.test = None
        if self.recipe is None:
            return
        if self.recipe not in self.paused and self.recipe in self.scores:
            # It has stalled, or format 2 kept only its best weights.
            kept = "epoch", "best_model", "best_epoch", "history", "val"
            self.paused[self.recipe] = {name: getattr(self, name) for name in kept}
        self.pending = [name for name in self.scores if name in self.paused]

    def forget_training(self) -> None:
        self.model, self.optimizer, self.running, self.paused = None, None, None, {}


class Identity(TypedDict):
    """What all the checkpoints of a run have in common."""

    settings: Values
    data: str  # The task's fingerprint.
    first_format: int  # The format in which the run began.


@dataclass
class Checkpoint:
    kind: str
    metric: str
    identity: Identity
    state: State
    extras: Mapping[str, Any]  # From `Task.checkpoint_extras`, and the paths of the `inputs`.


def checkpoint_path(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}.pt"


def checkpoint_paths(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("seed-*.pt") if path.stem[5:].isdecimal())


def save_checkpoint(path: Path, checkpoint: Checkpoint) -> None:
    content = {
        "format": FORMAT,
        "kind": checkpoint.kind,
        "metric": checkpoint.metric,
        "identity": checkpoint.identity,
        "state": vars(checkpoint.state),
        **checkpoint.extras,
    }
    write_atomically(path, lambda file: torch.save(content, file))


def load_checkpoint(path: Path) -> Checkpoint:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        if (version := content.pop("format")) in range(1, FORMAT + 1):
            content = format_1.upgrade_checkpoint(content) if version == 1 else content
            return Checkpoint(
                kind=content.pop("kind"),
                metric=content.pop("metric"),
                identity=content.pop("identity"),
                state=State(**content.pop("state")),
                extras=content,
            )
    except Exception as error:  # A damaged file can fail anywhere in the unpickler.
        if is_out_of_memory(error):
            raise
        raise UsageError(f"{path} is not a readable checkpoint ({type(error).__name__})") from error
    raise UsageError(f"{path} has format {version}; this release reads up to {FORMAT}, so upgrade")
