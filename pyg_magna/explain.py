"""Drawing what a node attends to, from a run's folder."""

import inspect
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch_geometric.data import Data

from pyg_magna.analysis import plot_neighbourhood
from pyg_magna.analysis.attention import LAYERS
from pyg_magna.analysis.checks import whole_number
from pyg_magna.analysis.figures import require_matplotlib
from pyg_magna.errors import UsageError
from pyg_magna.tasks.nodes.stored import NodeRun, restore_nodes
from pyg_magna.tasks.setup import Source
from pyg_magna.tasks.training.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = ".png", ".svg", ".pdf"


def explain(
    run: str | Path,
    node: int,
    out: str | Path,
    *,
    layer: int = -1,
    head: int | None = None,
    graph: int = 0,
    root: str | Path | None = None,
    data: Source | None = None,
    names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_nodes: int = 24,
) -> "Figure":
    """Draw a node's one-hop and multi-hop attention side by side, and save the picture.

    Args:
        run: The ``out`` folder of a node classifier. The seed that validated best is used.
        node: The node's number.
        out: The picture to write: a ``.png``, ``.svg`` or ``.pdf`` file.
        layer: Which attention layer, in the order they run. The default is the last.
        head: Which head. The default is the mean over all.
        graph: Which test graph, if the data set has separate graphs.
        root: The folder of named data sets. Defaults to ``$PYG_MAGNA_DATA``, then ``./data``.
        data: What the run was trained on, unless that is a named data set.
        names: A name per node, in place of its number.
        class_names: A name per class, in place of its number.
        max_nodes: How many nodes to draw.

    Returns:
        The figure that was saved.

    Raises:
        ValueError: If an argument does not suit the run, or the picture cannot be written.
    """
    try:
        require_matplotlib()
    except ImportError as error:
        raise UsageError(str(error)) from error
    path = _picture_path(out)
    stored = restore_nodes(run, root=root, data=data)
    try:
        chosen = stored.graphs[whole_number("graph", graph, 0, len(stored.graphs))]
        node = whole_number("node", node, 0, len(chosen.x))
        logits, calls = _trace(stored, chosen)
        if not calls:
            raise ValueError(f"the model in {run} has no attention layer")
        layer = whole_number("layer", layer, -len(calls), len(calls)) % len(calls)

        title, groups = f"Node {node}", None
        if chosen.y.dim() == 1:
            classes = _classes(class_names, logits.size(1))
            groups = [classes.get(y, "no class") for y in chosen.y.tolist()]
            title += f" ({groups[node]}), predicted as {classes[int(logits[node].argmax())]}"
        title += f". Layer {layer}, {'mean of the heads' if head is None else f'head {head}'}"
        figure = plot_neighbourhood(
            **calls[layer],
            node=node,
            head=head,
            names=names,
            groups=groups,
            max_nodes=max_nodes,
            title=title,
        )
    except ValueError as error:
        raise UsageError(str(error)) from error

    try:
        write_atomically(path, lambda file: figure.savefig(file, format=path.suffix[1:].lower()))
    except OSError as error:
        raise UsageError(f"cannot write to {out}: {error.strerror}") from error
    return figure


def _picture_path(out: str | Path) -> Path:
    path = Path(out).expanduser().resolve()  # A link must lead to a picture too.
    if path.suffix.lower() not in _SUFFIXES or os.path.isdir(path):
        raise UsageError(f"--out must be a file that ends in {', '.join(_SUFFIXES)} (got {path})")
    if not os.path.isdir(path.parent):
        raise UsageError(f"cannot write to {out}: there is no folder {path.parent}")
    return path


def _classes(names: Sequence[str] | None, count: int) -> dict[int, str]:
    if names is not None and len(names) != count:
        raise ValueError(f"'class_names' must hold one name per class, {count} (got {len(names)})")
    return {k: f"class {k}" if names is None else str(names[k]) for k in range(count)}


def _trace(stored: NodeRun, graph: Data) -> tuple[Tensor, list[dict[str, Any]]]:
    """The model's output, and every call of an attention layer: the layer and its inputs."""
    calls = []

    def record(conv: torch.nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
        named = zip(inspect.signature(conv.forward).parameters, args, strict=False)
        calls.append({"conv": conv, **dict(named), **kwargs})

    with ExitStack() as hooks:
        for module in stored.model.modules():
            if isinstance(module, LAYERS):
                hooks.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
        return stored.logits(graph), calls
