"""Threads, forks and the compile cache."""

import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch

from pyg_magna.graph import prepare
from pyg_magna.kernels.cpu import scores
from pyg_magna.kernels.cpu.runtime import threads
from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.feature_scores import feature_scores, joint_scores
from pyg_magna.ops.propagate import propagate
from pyg_magna.ops.propagate.arguments import Operands, Settings
from tests.support import ROOT, features, run_python


@pytest.fixture
def step():
    """A step large enough to be split, with one head."""
    edges, before = torch.randint(9000, (2, 60_000)), torch.get_num_threads()
    shapes = [(9000, 7)] * 3 + [(1, 1, 7)] * 2 + [(69_000, 1), (3, 7), (69_000,)]
    operands = Operands(*(features(*shape, dtype=torch.float) for shape in shapes))

    graph, ends = prepare(edges, 9000, 9000), operands[1:3]
    joint = features(60_000, 3, dtype=torch.float), features(7, 3, dtype=torch.float), operands[3]

    def run():
        settings = Settings(
            1, torch.float, [1.0, 0.2, 0.3], use_tanh=True, negative_slope=0.2, top_k=5
        )
        out = propagate(prepare(edges, 9000, 9000, "replace"), operands, settings)
        outs = out, feature_scores(*joint), joint_scores(*joint, *ends, edges, 0.2, graph)
        seeds = [x.detach() for x in outs]
        return *outs, *torch.autograd.grad(outs, (*operands[:-1], *joint[:2]), seeds)

    yield run
    torch.set_num_threads(before)


@pytest.mark.parametrize("openmp", [True, False])
def test_any_thread_count_gives_the_same_bits(step, openmp, monkeypatch):
    if not openmp:
        monkeypatch.setattr(threads, "_openmp", lambda: None)
    asked, run = set(), threads.run
    monkeypatch.setattr(threads, "run", lambda *args: (asked.add(args[2]), run(*args)))
    results = []
    for count in 1, 2, 5:
        torch.set_num_threads(count)
        results.append(step())
        assert max(asked) == count == torch.get_num_threads()
    assert all(map(torch.equal, results[0], results[1])) and all(
        map(torch.equal, results[0], results[2])
    )


def test_python_threads_may_call_at_once(step):
    expected = step()
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: step(), range(16)):
            assert all(map(torch.equal, found, expected))


def test_forked_loader_workers():
    run_python(
        """
        import torch
        from pyg_magna.nn import MAGNAConv
        conv, x, edges = MAGNAConv(4, 8, 8), torch.randn(3000, 4), torch.randint(3000, (2, 20000))
        expected = conv(x, edges).detach()
        loader = torch.utils.data.DataLoader(
            range(4), num_workers=2, multiprocessing_context="fork", timeout=100,
            collate_fn=lambda _: conv(x, edges.clone()).detach(),
        )
        for out in loader:
            torch.testing.assert_close(out, expected)
        """
    )


def test_an_install_with_nowhere_to_cache(tmp_path):
    # Files where the cache folders should be stop even the superuser.
    shutil.copytree(
        ROOT / "pyg_magna", tmp_path / "pyg_magna", ignore=shutil.ignore_patterns("__pycache__")
    )
    blocked = tmp_path / "pyg_magna/kernels/cpu/runtime/__pycache__"
    blocked.touch()
    printed = run_python(
        """
        import torch, pyg_magna
        edges = torch.tensor([[0], [1]])
        out = pyg_magna.ops.diffuse(torch.ones(2, 1, 1), edges, torch.ones(1, 1), 1, 0.25)
        print(pyg_magna.__file__, out.flatten().tolist())
        """,
        cwd=tmp_path,
        env=os.environ | dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked)),
    )
    assert str(tmp_path) in printed and "[0.25, 1.0]" in printed
    assert not list(tmp_path.rglob("*.nbi"))


@pytest.mark.parametrize("dtype", [torch.float, torch.double])
def test_tanh_is_accurate_over_its_range(dtype):
    x = torch.logspace(-30, 3, 5000, dtype=dtype)
    x = torch.cat([x, -x, x.new_tensor([0, torch.inf, -torch.inf, torch.nan])])
    out = torch.empty(len(x), 1, dtype=dtype)
    scores(x=x.view(-1, 1), atts=[x.new_ones(1, 1, 1)], use_tanh=True, outs=[out])
    torch.testing.assert_close(
        out[:, 0], x.tanh(), rtol=4 * torch.finfo(dtype).eps, atol=0, equal_nan=True
    )
    # Anything else would leave a saturated key a gradient, or one of the wrong sign.
    assert (out[x.abs() > 20].abs() == 1).all() and not (out.abs() > 1).any()


def test_feature_dropout():
    x = torch.ones(1001, 37, requires_grad=True)
    out = dropout(x, 0.25, True)
    assert out.unique().tolist() == pytest.approx([0, 4 / 3])
    assert out.mean().item() == pytest.approx(1, abs=0.02)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)
    assert dropout(x, 0.25, False) is x


def test_importing_a_layer_loads_nothing_heavy():
    run_python(
        """
        import sys, pyg_magna.cli
        assert "torch" not in sys.modules
        import torch_geometric.nn
        before = set(sys.modules)
        import pyg_magna.nn
        loaded = set(sys.modules) - before
        assert not loaded & {"numba", "triton", "matplotlib", "pyg_magna.tasks"}
        """
    )
