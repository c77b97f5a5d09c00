"""The tasks that ``train`` and ``tune`` choose from."""

from pyg_magna.errors import UsageError
from pyg_magna.tasks.base import Task
from pyg_magna.tasks.graphs.task import Graphs
from pyg_magna.tasks.kg.task import Completion
from pyg_magna.tasks.nodes.task import InductiveNodes, MaskedNodes

# The first that accepts the data is used.
TASKS: list[type[Task]] = [MaskedNodes, InductiveNodes, Completion, Graphs]


def task_for(data: object) -> type[Task]:
    for task_class in TASKS:
        if task_class.accepts(data):
            return task_class
    raise UsageError(f"no task trains on a {type(data).__name__}")


def task_of_kind(kind: str) -> type[Task]:
    """The first task of this kind. Tasks of one kind share their settings, models and presets."""
    for task_class in TASKS:
        if task_class.kind == kind:
            return task_class
    raise UsageError(f"this release has no task {kind!r}, so upgrade")
