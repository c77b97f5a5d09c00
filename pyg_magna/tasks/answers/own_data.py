"""Finding the data that a stored run was trained on."""

from collections.abc import Callable
from pathlib import Path

import torch

from pyg_magna.errors import UsageError
from pyg_magna.tasks.base import Task
from pyg_magna.tasks.data import datasets
from pyg_magna.tasks.data.form import Form, GraphData
from pyg_magna.tasks.data.objects import read_new_objects, read_objects
from pyg_magna.tasks.data.own import load_own_data
from pyg_magna.tasks.data.reading import Reading
from pyg_magna.tasks.registry import task_for
from pyg_magna.tasks.settings.shared import Values
from pyg_magna.tasks.setup import Source
from pyg_magna.tasks.training.checkpoint import Checkpoint
from pyg_magna.tasks.training.folder import DATA
from pyg_magna.tasks.training.restore import winning_settings
from pyg_magna.tasks.training.result import Result


class OwnData:
    """Loads a run's data when it is first needed. Runs of format 1 and 2 kept no copy."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        *,
        folder: Path | None = None,
        result: Result | None = None,
        root: str | Path | None = None,
        given: Source | None = None,
        loaded: GraphData | None = None,
        read: Callable[[], GraphData] | None = None,
    ) -> None:
        self.checkpoint, self.folder, self.result = checkpoint, folder, result or {}
        self.root, self.given, self.loaded, self.read = root, given, loaded, read

    def get(self) -> GraphData:
        if self.loaded is None and self.read is not None:
            self.loaded = self.read()
        if self.loaded is None:
            assert self.folder is not None
            if (self.folder / DATA).exists():
                fingerprint = self.checkpoint.identity["data"]
                stored = load_own_data(self.folder / DATA, fingerprint=fingerprint)
                if self.given is not None and not stored.has_same_graphs(self._read(stored.form)):
                    raise self._other_data()
                self.loaded = stored
            else:
                self.loaded = self._as_trained_on()
        return self.loaded

    def if_kept(self) -> GraphData | None:
        """The data, unless the user would have to supply it."""
        kept = self.folder is not None and (self.folder / DATA).exists()
        return self.get() if kept or self.loaded or self.read or self.given is not None else None

    def task(self, data: GraphData) -> Task:
        """The whole graph runs at once, so no sampler need be installed."""
        task_class, values = task_for(data), self.checkpoint.identity["settings"]
        if task_class.kind != self.checkpoint.kind:
            raise self._other_data()
        values = {name: value for name, value in values.items() if name != "num_neighbors"}
        settings = task_class.stored_settings(values)
        return task_class(data, settings=settings, device=torch.device("cpu"))

    def model_args(self, checkpoint: Checkpoint) -> Values:
        """Checkpoints of format 1 and 2 lack them, but their result has the sizes."""
        if "model_args" in checkpoint.extras:
            return checkpoint.extras["model_args"]
        if not (sizes := self.result.get("sizes")):
            return self.task(self.get()).model_args
        degree_columns = getattr(winning_settings(checkpoint), "degree_columns", 0)
        nodes = "separate" if "train_graphs" in sizes else "nodes"
        form = Form(
            level="graphs" if "graphs" in sizes else nodes,  # type: ignore[arg-type]
            several="micro_f1" in self.result["test"],
        )
        return {
            "in_channels": sizes["features"] + degree_columns,
            "out_channels": sizes["classes"],
            "form": vars(form),
        }

    def _read(self, form: Form) -> GraphData:
        if form.table is not None:
            raise UsageError(f"{self.folder} holds its tables' content, so leave out --data")
        return read_new_objects(datasets.objects(self.given, self.root), Reading(), form=form)

    def _as_trained_on(self) -> GraphData:
        if self.checkpoint.identity["first_format"] > 2:
            raise UsageError(f"{self.folder} lacks {DATA}; repeat the run's command to write it")
        source = datasets.objects(self._name() if self.given is None else self.given, self.root)
        data = read_objects(source, Reading(), as_given=True)
        if self.task(data).fingerprint != self.checkpoint.identity["data"]:
            raise self._other_data()
        return data

    def _name(self) -> str:
        name = self.result.get("dataset")
        if name is None:
            raise UsageError(
                f"{self.folder} does not name its data; finish the run, or give --data"
            )
        if name == "data":
            raise UsageError(
                f"{self.folder} was trained on data given in Python; pass the same as 'data'"
            )
        if name.endswith(".pt"):
            raise UsageError(
                f"{self.folder} was trained on the file {name}; give its path as --data"
            )
        return name

    def _other_data(self) -> UsageError:
        return UsageError(f"{self.folder} was trained on other data; check --root or --data")
