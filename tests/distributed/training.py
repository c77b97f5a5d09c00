"""Checks that every rank runs: the task of one graph, sharded, against one process."""

import weakref
from pathlib import Path
from tempfile import TemporaryDirectory

import pytest
import torch

from pyg_magna import backend
from pyg_magna.tasks import load, train
from pyg_magna.tasks.data import datasets
from pyg_magna.tasks.nodes.sharded import ShardedNodes, shared_out
from pyg_magna.tasks.setup import set_up
from pyg_magna.tasks.training import distributed, loop
from pyg_magna.tasks.training.step import backward_step
from tests.support import assert_close
from tests.tasks.samples import communities, quiet

CPU = torch.device("cpu")
SMALL = {"options.hidden_channels": 6, "options.heads": 3, "options.num_layers": 1}
NO_DROPOUT = {"options.dropout": 0.0, "input_dropout": 0.0, "recipes": None}


def _assert_same_step(data, changes, model=None):
    setup = set_up(data, model=model, changes=NO_DROPOUT | changes)
    alone, task = setup.task(CPU), shared_out(setup, CPU).task(CPU)
    assert isinstance(task, ShardedNodes) and task.fingerprint == alone.fingerprint
    assert len(task.graph.x) == len(data.x.tensor_split(task.ranks.size)[task.ranks.rank])
    sharded, whole = task.build_model(), alone.build_model()
    if whole.scaler is not None:
        torch.testing.assert_close(sharded.scaler.state_dict(), whole.scaler.state_dict())
    whole.load_state_dict(sharded.state_dict())

    # All nodes, and then so few that some ranks hold none of them.
    for batch in torch.randperm(task.num_items), torch.tensor([1]):
        with backend("reference"), distributed.alone():
            expected = backward_step(alone, whole, batch)
        assert_close(backward_step(task, sharded, batch), expected)
        for found, wanted in zip(sharded.parameters(), whole.parameters(), strict=True):
            if wanted.requires_grad:
                assert_close(found.grad, wanted.grad, tolerance=1e-4)
    with backend("reference"):
        expected = alone.evaluate(whole.eval(), "test")
    assert task.evaluate(sharded.eval(), "test") == pytest.approx(expected, abs=1e-4)


def default_step():
    _assert_same_step(communities(nodes=121), SMALL | {"consistency": 1.0, "confidence": 0.4})


def further_steps():
    data = communities(nodes=121)
    weighted = data.clone().update({"edge_weight": torch.rand(data.num_edges)})
    amounts = data.clone().update({"y": data.x[:, 0] * 3.3})
    stack = {"layers": ["magna", "linear"], "hidden_channels": 6, "heads": 1, "degree_power": 0.5}
    _assert_same_step(weighted, SMALL)
    _assert_same_step(weighted, {f"options.{k}": v for k, v in stack.items()})
    _assert_same_step(amounts, SMALL | {"consistency": 1.0})
    _assert_same_step(communities(multi_label=True), SMALL | {"consistency": 1.0})
    _assert_same_step(data, {"options.channels": 2, "options.heads": 3}, model="gat")
    _assert_same_step(data, {"options.hidden_channels": 6}, model="agnn")


def whole_runs():
    """The default race runs, holds no whole features, and returns models of one process."""
    data, loaded, held = communities(), [], []
    with TemporaryDirectory() as own, pytest.MonkeyPatch.context() as patch:
        folder = Path(distributed.from_first_rank(own))
        distributed.on_first_rank(lambda: torch.save(data, folder / "graph.pt"))
        read, step = datasets.load, loop.backward_step

        def watched_read(*args):
            graph = read(*args)
            loaded.append(weakref.ref(graph.x.untyped_storage()))
            return graph

        def watched_step(*args):
            held.extend(storage() is not None for storage in loaded)
            return step(*args)

        patch.setattr(datasets, "load", watched_read)
        patch.setattr(loop, "backward_step", watched_step)
        settings = {"epochs": 4, "options.hidden_channels": 6, "options.heads": 3}
        stored = train(folder / "graph.pt", settings=settings, out=folder / "run", progress=False)
        assert held and not any(held)
        patch.undo()

        unstored = quiet(folder / "graph.pt", epochs=2, settings=SMALL)
        if distributed.rank() == 0:
            assert_close(stored.predict(), load(folder / "run").predict())
            for run in stored, unstored:
                found = run.evaluate()["test"]["accuracy"]["mean"]
                assert found == pytest.approx(run.result["test"]["accuracy"]["mean"])
        distributed.from_every_rank(None)

    notes = quiet(data, epochs=1, settings=SMALL | {"options.norm": "pair_norm"}).summary()
    assert "every process runs the whole graph" in notes and "PairNorm" in notes
