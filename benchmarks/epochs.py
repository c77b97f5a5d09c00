"""Whole epochs on the CPU: GAT's recipes on our layer and on PyG's, and where time goes."""

import json
import math
from unittest.mock import patch

import torch
import torch_geometric.nn

from benchmarks import harness
from pyg_magna.cli import heap
from pyg_magna.nn import GATConv
from pyg_magna.tasks.nodes import models
from pyg_magna.tasks.setup import set_up
from pyg_magna.tasks.training.step import backward_step, make_optimizer

RECIPES = "cora", "pubmed", "ppi"
COMMANDS = [
    ("cora", "magna"),
    ("pubmed", "magna"),
    ("ppi", "magna"),
    ("nci1", "gam"),
    ("wn18rr", "magna"),
    ("fb15k-237", "magna"),
    ("fb15k-237", "distmult"),
]


def load(name, model, root):
    return set_up(name, model=model, root=root).task(torch.device("cpu"))


def phases(task, model):
    """The parts of training as functions, and how many steps an epoch has."""
    optimizer = make_optimizer(model, task.settings)
    steps = math.ceil(task.num_items / task.batch_size)
    batches = torch.randperm(task.num_items, generator=torch.Generator()).tensor_split(steps)

    def gradients(step):
        optimizer.zero_grad()
        backward_step(task, model.train(), batches[step % steps])

    return gradients, optimizer.step, lambda: task.evaluate(model.eval(), "val"), steps


def epoch_on(layer, task):
    with patch.object(models, "GATConv", layer):
        gradients, update, validate, steps = phases(task, task.build_model())

    def epoch():
        for step in range(steps):
            gradients(step)
            update()
        validate()

    gradients(0)
    return epoch


def shares(name, model, root):
    """Milliseconds an epoch, from a sample of its steps."""
    tasks = []
    loading = harness.milliseconds(lambda: tasks.append(load(name, model, root)))
    gradients, update, validate, steps = phases(tasks[0], tasks[0].build_model())
    counter = iter(range(10**9))
    parts = {
        "gradients": lambda: gradients(next(counter)),
        "optimiser": update,
        "validation": validate,
    }
    for part in parts.values():
        part()
    ms = harness.time_side_by_side(parts, "cpu", 1, rounds=3)
    repeats = {
        "gradients": steps,
        "optimiser": steps,
        "validation": 1 / tasks[0].settings.eval_every,
    }
    per_epoch = {part: round(ms[part][1] * count, 3) for part, count in repeats.items()}
    return {"run": f"{name}-{model}", "load_ms": round(loading), "ms": per_epoch}


if __name__ == "__main__":
    args, recipes, commands = harness.arguments(__doc__).parse_args(), [], []
    heap.keep_freed_memory()  # As the command line does.
    for name in RECIPES:
        task = load(name, "gat", args.root)
        layers = {"pyg_magna": GATConv, "PyG": torch_geometric.nn.GATConv}
        epochs = {peer: epoch_on(layer, task) for peer, layer in layers.items()}
        recipes.append({"run": f"{name}-gat", "ms": harness.time_side_by_side(epochs, "cpu", 2, 2)})
        print(json.dumps(recipes[-1]), flush=True)
    for command in COMMANDS:
        commands.append(shares(*command, args.root))
        print(json.dumps(commands[-1]), flush=True)
    harness.save(args.out, "epochs_cpu", "cpu", recipes=recipes, commands=commands)
