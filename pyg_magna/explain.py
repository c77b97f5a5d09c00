"""What a node's prediction rests on, from a run's folder."""

import inspect
import os
from collections.abc import Sequence
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import torch
from torch import Tensor

from pyg_magna.analysis import plot_neighbourhood
from pyg_magna.analysis.attention import LAYERS, read_attention
from pyg_magna.analysis.checks import whole_number
from pyg_magna.analysis.figures import require_matplotlib
from pyg_magna.analysis.multi_hop import node_weights
from pyg_magna.errors import UsageError
from pyg_magna.tasks import load
from pyg_magna.tasks.answers.nodes import NodeAnswers, Question
from pyg_magna.tasks.data.form import GraphData
from pyg_magna.tasks.data.text import printable
from pyg_magna.tasks.data.triples_names import clean
from pyg_magna.tasks.names import unknown
from pyg_magna.tasks.nodes.models import Stack
from pyg_magna.tasks.registry import task_of_kind
from pyg_magna.tasks.setup import Source
from pyg_magna.tasks.training.files import write_atomically

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_SUFFIXES = ".png", ".svg", ".pdf"


class Influence(NamedTuple):
    """What one node adds to a prediction."""

    node: str
    """Its id, or else its number."""
    share: float
    """Gradient times input over its features and known label, through the whole model, as a share
    of all nodes' absolute sum. It is negative if the node speaks against the prediction."""
    attention: float
    """Its multi-hop weight in the chosen layer, as the picture shows it."""


class Explanation(NamedTuple):
    """What :func:`explain` returns without ``out``. It prints as a table."""

    title: str
    """The node and its prediction."""
    nodes: list[Influence]
    """The most influential nodes first."""

    def __str__(self) -> str:
        rows = [f"{share:>+9.1%}  {weight:>9.1%}  {node}" for node, share, weight in self.nodes]
        return "\n".join(map(printable, [self.title, "influence  attention  node", *rows]))


def explain(
    run: str | Path,
    node: int | str,
    out: str | Path | None = None,
    *,
    layer: int = -1,
    head: int | None = None,
    graph: int = 0,
    root: str | Path | None = None,
    data: Source | None = None,
    names: Sequence[str] | None = None,
    class_names: Sequence[str] | None = None,
    max_nodes: int = 24,
) -> "Figure | Explanation":
    """List the nodes that most influence a prediction, or draw the node's attention.

    Args:
        run: The ``out`` folder of a run on nodes. The seed that validated best is used.
        node: The node's id in the user's table, or else its number.
        out: The picture to write: a ``.png``, ``.svg`` or ``.pdf`` file.
        layer: Which attention layer, in the order they run. The default is the last.
        head: Which head. The default is the mean over all.
        graph: Which test graph, if the data set has separate graphs.
        root: As for :func:`~pyg_magna.tasks.load`.
        data: As for :func:`~pyg_magna.tasks.load`.
        names: A name per node, in place of its id or number.
        class_names: A name per class, in place of the run's.
        max_nodes: How many nodes to list or draw.

    Returns:
        The figure that was saved, or without ``out`` the list.

    Raises:
        ValueError: If an argument does not suit the run, or the picture cannot be written.
    """
    path = None if out is None else _picture_path(out)
    answers = load(run, root=root, data=data).answers
    if not isinstance(answers, NodeAnswers):
        found = task_of_kind(answers.best.kind).description
        raise UsageError(f"{run} holds {found}, not a node classifier")
    own = answers.own.get()
    try:
        tested = own.tested_graphs()
        chosen = own.graphs[tested[whole_number("graph", graph, 0, len(tested))]]
        size, room = len(chosen.x), whole_number("max_nodes", max_nodes, 1)
        number = _number(node, own, size=own.rows or size)
        if names is not None and len(names) != size:
            raise ValueError(f"'names' must hold one entry per node, {size} (got {len(names)})")
        names = own.ids or list(map(str, range(size))) if names is None else names

        question = answers.question(own, chosen)
        output, shares, calls = _trace(question, number)
        if not calls:
            raise ValueError(f"the model in {run} has no attention layer")
        layer = whole_number("layer", layer, -len(calls), len(calls)) % len(calls)
        outcome, groups = _outcome(answers, chosen.y, output, number, class_names=class_names)
        title = f"Node {names[number]}{outcome}. Layer {layer}, "
        title += "mean of the heads" if head is None else f"head {head}"
        scale = _degree_scale(question)

        if path is None:
            attention = read_attention(**calls[layer])
            attention = attention if head is None else attention.of_head(head)
            weights = node_weights(attention, number, scale=scale)[1]
            ranked = shares.abs().argsort(descending=True, stable=True)[:room].tolist()
            listed = [k for k in ranked if shares[k] != 0 or k == number]
            return Explanation(
                title,
                [Influence(str(names[k]), float(shares[k]), float(weights[k])) for k in listed],
            )
        figure = plot_neighbourhood(
            **calls[layer],
            node=number,
            head=head,
            names=names,
            groups=groups and groups + ["other type"] * (size - len(groups)),
            max_nodes=room,
            title=title,
            scale=scale,
        )
    except ValueError as error:
        raise UsageError(str(error)) from error

    try:
        write_atomically(path, lambda file: figure.savefig(file, format=path.suffix[1:].lower()))
    except OSError as error:
        raise UsageError(f"cannot write to {out}: {error.strerror}") from error
    return figure


def _picture_path(out: str | Path) -> Path:
    try:
        require_matplotlib()
    except ImportError as error:
        raise UsageError(str(error)) from error
    path = Path(out).expanduser().resolve()  # A link must lead to a picture too.
    if path.suffix.lower() not in _SUFFIXES or os.path.isdir(path):
        raise UsageError(f"--out must be a file that ends in {', '.join(_SUFFIXES)} (got {path})")
    if not os.path.isdir(path.parent):
        raise UsageError(f"cannot write to {out}: there is no folder {path.parent}")
    return path


def _number(node: int | str, data: GraphData, *, size: int) -> int:
    if data.ids is None:
        is_digits = isinstance(node, str) and node.isdecimal()
        return whole_number("node", int(node) if is_digits else node, 0, size)
    if (name := clean(str(node))) not in data.ids:
        raise unknown("node", name, data.ids)
    return data.ids.index(name)


def _outcome(
    answers: NodeAnswers, y: Tensor, output: Tensor, node: int, *, class_names: Sequence[str] | None
) -> tuple[str, list[str] | None]:
    """The node's label and prediction in words, and each node's class if it has one."""
    form = answers.form
    if form.several:
        return "", None
    if form.regression:
        known = f" ({y[node]:.6g})" if y[node].isfinite() else ""
        return (
            f"{known}, predicted as {answers.target(answers.model).answer(output).item():.6g}",
            None,
        )
    count = output.size(1)
    if class_names is not None and len(class_names) != count:
        raise ValueError(
            f"'class_names' must hold one name per class, {count} (got {len(class_names)})"
        )
    given = (
        form.classes or [f"class {k}" for k in range(count)] if class_names is None else class_names
    )
    classes = dict(enumerate(map(str, given)))
    groups = [classes.get(label, "no class") for label in y.tolist()]
    return f" ({groups[node]}), predicted as {classes[int(output.argmax())]}", groups


def _degree_scale(question: Question) -> Tensor | None:
    if not isinstance(net := question.model.net, Stack):
        return None
    graph = question.graph
    return net.degree_scale(graph.edge_index, len(graph.x), edge_weight=graph.edge_weight)


@torch.enable_grad()
def _trace(question: Question, node: int) -> tuple[Tensor, Tensor, list[dict[str, Any]]]:
    """The node's output ``[1, C]``, every node's share in it, and each call of an attention layer:
    the layer and its inputs."""
    calls = []

    def record(conv: torch.nn.Module, args: tuple, kwargs: dict[str, Any]) -> None:
        named = zip(inspect.signature(conv.forward).parameters, args, strict=False)
        calls.append({"conv": conv, **dict(named), **kwargs})

    given = question.graph.x, question.shown(int(question.group[node]))
    x, labels = (None if each is None else each.float().clone().requires_grad_() for each in given)
    with ExitStack() as hooks:
        for module in question.model.modules():
            if isinstance(module, LAYERS):
                hooks.enter_context(module.register_forward_pre_hook(record, with_kwargs=True))
        output = question.run(labels, x=x)[node]

    form, ranked = question.model.form, output.sort(descending=True).values
    explained = output.sum() if form.regression else ranked[0]
    if not (form.regression or form.several) and len(ranked) > 1:
        explained = explained - ranked[1:].logsumexp(0)  # The log-odds of the predicted class.
    inputs = [each for each in (x, labels) if each is not None]
    grads = torch.autograd.grad(explained, inputs)
    effect = torch.stack(
        [(g * each.detach()).sum(1) for g, each in zip(grads, inputs, strict=True)]
    )
    effect = effect.sum(0)
    return output.detach().unsqueeze(0), effect / effect.abs().sum().clamp(min=1e-30), calls
