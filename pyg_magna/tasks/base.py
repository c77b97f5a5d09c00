"""What training and tuning need from a task."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks.names import unknown
from pyg_magna.tasks.settings.options import Model
from pyg_magna.tasks.settings.shared import Settings, Values

SPLITS = ("train", "val", "test")

Metrics = dict[str, float]


class Task(ABC):
    """A data set on a device, with its loss and its metrics.

    A subclass fills in the class attributes, sets the instance attributes in ``__init__``, and is
    listed in ``registry.py``.
    """

    kind: ClassVar[str]  # Stored in checkpoints. The default presets are named KIND-MODEL.
    description: ClassVar[str]  # What a run holds, for error messages.
    folder: ClassVar[Path]  # Holds presets/*.json and spaces/default.json.
    settings_type: ClassVar[type[Settings]]
    models: ClassVar[dict[str, Model]]
    default_model: ClassVar[str] = "magna"
    folds: ClassVar[int] = 1  # With more, seed n is tested on fold n % folds.
    sharded: ClassVar[bool] = False  # Whether all processes run one model on every batch together.
    edgeless_models: ClassVar[tuple[str, ...]] = ()  # They cannot read edge weights or features.

    metric: str  # Chooses the best epoch. Higher is better.
    model_args: Values  # What a model needs to know about the data, such as `in_channels`.
    sizes: dict[str, int]  # For the summary.
    fingerprint: str  # A hash of the data, so that a run never resumes on other data.

    # Training and tuning set these.
    fold = 0
    epoch = 0  # The number of finished epochs.
    objective: str | None = None  # What a search maximises. `validate` must then return it.

    def __init__(self, data: Any, *, settings: Settings, device: torch.device) -> None:
        self.settings, self.device = settings, device

    @classmethod
    @abstractmethod
    def accepts(cls, data: object) -> bool:
        """Whether ``data`` has the form that this task trains on."""

    @property
    @abstractmethod
    def num_items(self) -> int:
        """The number of training nodes, graphs or queries that batches are drawn from."""

    @abstractmethod
    def loss(
        self, model: torch.nn.Module, batch: Tensor, share: slice
    ) -> tuple[Tensor, Tensor | int]:
        """The summed loss of this process's items, ``batch[share]``, and what to divide it by."""

    @abstractmethod
    def evaluate(self, model: torch.nn.Module, split: str) -> Metrics:
        """The metrics on ``"val"`` or ``"test"``. A ``"loss"`` among them breaks ties."""

    def validate(self, model: torch.nn.Module) -> Metrics:
        """What training measures to choose an epoch. It may omit what is only reported."""
        return self.evaluate(model, "val")

    def full_validation(self, model: torch.nn.Module, best: Metrics) -> Metrics:
        """The ``best`` result of :meth:`validate`, with what that omits."""
        return best

    def majority(self) -> Metrics | None:
        """The test metrics of always predicting the commonest class, or the mean amount."""
        return None

    @property
    def batch_size(self) -> int:
        return self.settings.batch_size or self.num_items

    def objectives(self) -> list[str]:
        """What a search can maximise."""
        return [self.metric]

    def unsearchable(self) -> list[str]:
        """What to leave out of the default search space, for this data and these settings."""
        fixes_hops = isinstance(self.settings.options.get("theta"), list | tuple)
        return ["options.K", "options.alpha"] if fixes_hops else []

    def tuned_changes(self) -> Values:
        """What a search adds to its preset, so that training with it stays honest."""
        return {}

    def checkpoint_extras(self) -> Mapping[str, object]:
        """What a checkpoint must carry for the model to be used without the data set."""
        return {}

    def build_model(self) -> torch.nn.Module:
        return self.create_model(self.settings, self.model_args).to(self.device)

    def for_one_process(self, model: torch.nn.Module) -> torch.nn.Module:
        """A trained model, in a form that runs without the other processes."""
        return model

    @classmethod
    def create_model(cls, settings: Settings, model_args: Values) -> torch.nn.Module:
        model = cls.model_named(settings.model)
        try:
            return model.create(model_args, settings.options)
        except (TypeError, ValueError) as error:
            raise UsageError(
                f"the options {settings.options} do not suit {settings.model!r}: {error}"
            ) from error

    @classmethod
    def model_named(cls, name: str) -> Model:
        if name not in cls.models:
            raise unknown("model", name, sorted(cls.models))
        return cls.models[name]

    @classmethod
    def presets(cls) -> dict[str, Path]:
        return {path.stem: path for path in sorted(cls.folder.glob("presets/*.json"))}

    @classmethod
    def default_preset(cls, *, dataset: str | None, model: str, options: Values) -> Path | None:
        """The preset ``DATASET-MODEL``, or else ``KIND-MODEL``. ``options`` are the user's."""
        presets = cls.presets()
        return presets.get(f"{dataset}-{model}") or presets.get(f"{cls.kind}-{model}")

    @classmethod
    def stored_settings(cls, values: Values) -> Settings:
        """The settings that a run or search has stored. They were checked when it began."""
        try:
            return cls.settings_type(**values)
        except TypeError as error:
            raise UsageError(
                f"the stored settings do not suit {cls.description}: {error}"
            ) from None
