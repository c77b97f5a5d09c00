"""A trained run, as ``train`` returns it and ``load`` reads it back."""

import json
from pathlib import Path
from typing import Any, NamedTuple

import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks.answers.base import Answers
from pyg_magna.tasks.answers.graphs import GraphAnswers
from pyg_magna.tasks.answers.nodes import NodeAnswers
from pyg_magna.tasks.answers.own_data import OwnData
from pyg_magna.tasks.answers.triples import TripleAnswers
from pyg_magna.tasks.kg.stored import stored_model
from pyg_magna.tasks.setup import Source
from pyg_magna.tasks.training import distributed
from pyg_magna.tasks.training.checkpoint import Checkpoint
from pyg_magna.tasks.training.folder import RESULT, RESULT_FORMAT
from pyg_magna.tasks.training.restore import restore_model, trained_seeds
from pyg_magna.tasks.training.result import Result, summarize


class _Fields(NamedTuple):
    result: Result
    models: list[torch.nn.Module]


class Run(_Fields):
    """What :func:`train` and :func:`load` return. It unpacks as ``result, models``.

    Each method takes new ``data`` of the form that the run was trained on, or else uses the run's
    own. For tables, ``data`` is the node table, and the keyword ``edges`` the edge table.

    Attributes:
        result: The content of ``result.json``.
        models: Each seed's best model by validation, in evaluation mode. A node classifier takes
            the features as they were given to :func:`train`.
    """

    answers: Answers

    def summary(self) -> str:
        """What was understood of the data, and the metrics, as ``pyg-magna train`` prints them."""
        return "\n".join([*self.result.get("understood", ()), summarize(self.result)])

    def predict(self, data: Source | None = None, **options: Any) -> Any:
        """Predict with the seed that validated best.

        For a knowledge graph, ``options`` are those of :func:`predict`, or ``queries``, a file.

        Returns:
            A tensor with a row per node or graph, in the data's order: the probability of each of
            :attr:`classes`, or the amount. For a knowledge graph, the answers to the one query.
            Or a list of answers for each of ``queries``, or else for each test fact's tail.
        """
        return self.answers.predict(data, **options)

    def embed(self, data: Source | None = None, **options: Any) -> Tensor:
        """A vector per node, graph or entity: what the model's last layer reads."""
        return self.answers.embed(data, **options)

    def evaluate(self, data: Source | None = None, **options: Any) -> Result:
        """Score every seed.

        Returns:
            ``test``, shaped as in :attr:`result`, and ``scored``, which says what was tested.
        """
        return self.answers.evaluate(data, **options)

    @property
    def ids(self) -> list[str] | None:
        """The names of the run's own nodes or entities in order, unless they are numbered."""
        return self.answers.ids()

    @property
    def classes(self) -> list[str] | None:
        """The name of each column of :meth:`predict`, if the run predicts classes."""
        return self.answers.classes()


def assemble(
    result: Result, seeds: dict[int, Checkpoint], models: list[torch.nn.Module], *, own: OwnData
) -> Run:
    run, kind = Run(result, models), own.checkpoint.kind
    for seed in seeds.values():
        seed.state.forget_training()
    if kind == "triples":
        run.answers = TripleAnswers(seeds, models)
    else:
        run.answers = (GraphAnswers if kind == "graphs" else NodeAnswers)(seeds, models, own=own)
    return run


def load(
    folder: str | Path,
    *,
    device: str | torch.device = "cpu",
    root: str | Path | None = None,
    data: Source | None = None,
) -> Run:
    """The run that :func:`train` stored. An unfinished one has its best models so far, no result.

    Args:
        folder: The ``out`` folder of the run.
        device: Where to put the models.
        root: The folder of named data sets, as for :func:`train`.
        data: What a run of release 0.4.0 or earlier was trained on, unless that is a named data
            set. Later runs hold their data.

    Raises:
        ValueError: If the folder holds no trained model, or a file in it is damaged.
    """
    folder, device = Path(folder).expanduser(), distributed.check_device(device)
    seeds, result = trained_seeds(folder), _read_result(folder / RESULT)
    own = OwnData(next(iter(seeds.values())), folder=folder, result=result, root=root, given=data)
    models: list[Any] = [
        stored_model(seed) if seed.kind == "triples" else restore_model(seed, own.model_args(seed))
        for seed in seeds.values()
    ]
    return assemble(result, seeds, [model.to(device) for model in models], own=own)


def _read_result(path: Path) -> Result:
    if not path.exists():
        return {}
    try:
        result = json.loads(path.read_text("utf-8"))
        version = result.pop("format", RESULT_FORMAT)
    except (ValueError, AttributeError, TypeError) as error:
        raise UsageError(
            f"{path} is damaged; repeat the run's command to write it again"
        ) from error
    if version != RESULT_FORMAT:
        raise UsageError(
            f"{path} has format {version}; this release reads {RESULT_FORMAT}, so upgrade"
        )
    return result
