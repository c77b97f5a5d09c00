"""What runs on nodes and runs on whole graphs share when they are asked."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks.answers.base import Answers
from pyg_magna.tasks.answers.own_data import OwnData
from pyg_magna.tasks.base import Metrics
from pyg_magna.tasks.data import datasets
from pyg_magna.tasks.data.form import Form, GraphData
from pyg_magna.tasks.data.objects import read_new_objects
from pyg_magna.tasks.data.reading import Reading
from pyg_magna.tasks.targets import Target, target_for
from pyg_magna.tasks.training import randomness
from pyg_magna.tasks.training.checkpoint import Checkpoint
from pyg_magna.tasks.training.result import Result, over_seeds


class GraphDataAnswers(Answers):
    def __init__(
        self, seeds: dict[int, Checkpoint], models: list[torch.nn.Module], *, own: OwnData
    ) -> None:
        super().__init__(seeds, models)
        self.own, self.model_args = own, own.model_args(self.best)
        self.form = Form(**self.model_args["form"])

    @abstractmethod
    def outputs(self, data: GraphData, *, embed: bool) -> Tensor:
        """The best model's output or embedding for each of the user's nodes or graphs."""

    @abstractmethod
    def scores(self, data: GraphData) -> tuple[list[Metrics], str]:
        """Each seed's test metrics, and a note on what was scored."""

    @abstractmethod
    def columns(self) -> int:
        """The width that ``x`` must have."""

    def read(self, data: Any, **options: Any) -> GraphData:
        """The run's own data, or new data read in the same way."""
        reading = Reading.checked(options)
        if isinstance(data, GraphData):
            return data
        if data is None:
            reading.allow_only(data="the run's own data, so give --data too")
            return self.own.get()
        if self.form.table is not None and isinstance(data, str | Path):
            from pyg_magna.tasks.data.tables.graph import read_new_tables

            return read_new_tables(data, reading, form=self.form, own=self.own.if_kept())
        new = read_new_objects(datasets.objects(data, self.own.root), reading, form=self.form)
        if (found := new.graphs[0].num_features) != self.columns():
            raise UsageError(
                f"'x' must have {self.columns()} columns, as in training (got {found})"
            )
        return new

    def predict(self, data: Any, **options: Any) -> Tensor:
        with evaluating(self.model):
            out = self.outputs(self.read(data, **options), embed=False)
        if not out.isfinite().all():
            raise FloatingPointError(
                "a prediction is not finite; look for extreme values in the data"
            )
        return self.target(self.model).answer(out)

    def embed(self, data: Any, **options: Any) -> Tensor:
        with evaluating(self.model):
            return self.outputs(self.read(data, **options), embed=True)

    def evaluate(self, data: Any, **options: Any) -> Result:
        data = self.read(data, **options)
        if not all("y" in graph for graph in data.graphs):
            raise UsageError(f"the data needs {self.form.target!r} to be evaluated")
        with evaluating(*self.models):
            metrics, scored = self.scores(data)
        return {"test": over_seeds(metrics), "scored": scored}

    def ids(self) -> list[str] | None:
        return self.own.get().ids if self.form.table is not None else None

    def classes(self) -> list[str] | None:
        if self.form.regression:
            return None
        return self.form.classes or list(map(str, range(self.model_args["out_channels"])))

    def target(self, model: torch.nn.Module) -> Target:
        """A bare network for whole graphs has none."""
        return getattr(model, "target", None) or target_for(
            self.form, self.model_args["out_channels"]
        )

    def checked_labels(self, y: Tensor, data: GraphData) -> Tensor:
        """``y``, if it is of the kind that the model predicts."""
        outputs = self.model_args["out_channels"]
        if len(y) == 0 or not self.form.labelled(y).all():
            raise UsageError(f"the data has no known {self.form.target!r} to be scored on")
        if y.shape[1:] != (outputs,) * self.form.several:
            raise UsageError(f"{self.form.target!r} must have as many columns as in training")
        if not (self.form.regression or self.form.several):
            for found in y[(y >= outputs) | (y != y.long())][:1].tolist():
                name = data.form.classes[found] if data.form.classes else found
                raise UsageError(f"the run was not trained on the class {name!r}")
        return y


@contextmanager
def evaluating(*models: torch.nn.Module) -> Iterator[None]:
    """Evaluation mode, and the same draws at every call: GAM's walks are random."""
    modes = [model.training for model in models]
    try:
        with torch.no_grad(), randomness.forked(next(models[0].parameters()).device):
            randomness.seed_from(0)
            for model in models:
                model.eval()
            yield
    finally:
        for model, training in zip(models, modes, strict=True):
            model.train(training)


def embeddings(model: torch.nn.Module, run: Callable[[], Tensor]) -> Tensor:
    """What the network's last layer reads while ``run`` calls it. A stack that ends by diffusing
    has seen no edge before that, so its output stands in."""
    names = "lin_out", "lin_class", "last"
    head = next((getattr(model, name) for name in names if hasattr(model, name)), None)
    if head is None and hasattr(head := model.layers[-1], "propagate"):  # type: ignore[index]
        return run()
    inputs: list[Tensor] = []
    with head.register_forward_pre_hook(lambda _, args: inputs.append(args[0].to_dense())):  # type: ignore[union-attr]
        run()
    found = torch.cat(inputs)
    return found.mean(1) if found.dim() == 3 else found  # GAM has a vector per agent.
