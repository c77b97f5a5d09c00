"""Loading a stored node classifier together with its data."""

import json
from pathlib import Path
from typing import NamedTuple

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data import datasets
from pyg_magna.tasks.nodes.task import Nodes
from pyg_magna.tasks.registry import task_for
from pyg_magna.tasks.settings.changes import recipes_of
from pyg_magna.tasks.setup import Source
from pyg_magna.tasks.training.folder import RESULT
from pyg_magna.tasks.training.restore import best_checkpoint, restore_model


class NodeRun(NamedTuple):
    model: torch.nn.Module  # Of the seed that validated best, in evaluation mode.
    graphs: list[Data]  # As the network reads them: the one graph, or else the test graphs.
    task: Nodes

    @torch.no_grad()
    def logits(self, graph: Data) -> Tensor:
        return self.task.logits(self.model, graph)


def restore_nodes(
    run: str | Path, *, root: str | Path | None = None, data: Source | None = None
) -> NodeRun:
    """The node classifier in the folder ``run``, on the CPU.

    Args:
        run: The ``out`` folder of a run.
        root: The folder of named data sets, as for :func:`train`.
        data: What the run was trained on, unless that is a named data set.
    """
    folder = Path(run)
    best = best_checkpoint(folder, kind=Nodes.kind)
    # The whole graph runs at once, so no sampler need be installed.
    settings = Nodes.stored_settings(best.identity["settings"] | {"num_neighbors": None})
    source: object = _dataset_name(folder) if data is None else data
    if isinstance(source, str | Path):
        source = datasets.load(datasets.resolve(source), root)
    task_class, task = task_for(source), None
    if issubclass(task_class, Nodes):
        task = task_class(source, settings=settings, device=torch.device("cpu"))
    if task is None or task.fingerprint != best.identity["data"]:
        raise UsageError(f"{folder} was trained on other data; check --root or --data")
    if best.state.recipe is not None:  # The winner of a race may scale its features differently.
        settings = recipes_of(task_class, settings)[best.state.recipe]
        task = type(task)(source, settings=settings, device=task.device)
    return NodeRun(model=restore_model(best, task.model_args), graphs=task.test_graphs, task=task)


def _dataset_name(folder: Path) -> str:
    path = folder / RESULT
    try:
        name = str(json.loads(path.read_text("utf-8"))["dataset"])
    except (OSError, ValueError, LookupError, TypeError) as error:
        raise UsageError(
            f"cannot read the data set's name from {path}; finish the run, or give --data"
        ) from error
    if name == "data":
        raise UsageError(f"{folder} was trained on data given in Python; pass the same as 'data'")
    if name.endswith(".pt"):
        raise UsageError(f"{folder} was trained on the file {name}; give its path as --data")
    return name
