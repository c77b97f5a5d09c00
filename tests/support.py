"""Graphs and comparisons that many tests use."""

import os
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

ROOT = Path(__file__).parent.parent
# Half precision is compared with fp64 on the same rounded inputs, so only a few roundings differ.
HALVES = {dtype: 1.5 * torch.finfo(dtype).eps for dtype in (torch.float16, torch.bfloat16)}
INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
if INTERPRETED:  # Triton's interpreter truncates to bf16, where a GPU rounds.
    HALVES[torch.bfloat16] *= 2
TOLERANCES = {torch.float64: 1e-10, torch.float32: 2e-5} | HALVES


def awkward_graph(sources=12, targets=12, edges=40, device="cpu"):
    """Unsorted, with duplicates, self-loops, and a last node that no edge touches."""
    drawn = torch.stack(
        [torch.randint(sources - 1, (edges,)), torch.randint(targets - 1, (edges,))]
    )
    return torch.cat([drawn, drawn[:, :3], torch.tensor([[1, 1, 4], [1, 1, 4]])], 1).to(device)


def hub_graph(nodes=12, device="cpu"):
    """Nodes 0 and 3 have several segments of incoming edges, and nodes 2 and 5 of outgoing ones."""
    spokes = torch.randint(nodes - 1, (1800,))
    hubs = torch.tensor([0] * 600 + [3] * 300 + [2] * 600 + [5] * 300)
    edges = torch.cat(
        [torch.stack([spokes, hubs])[:, :900], torch.stack([hubs, spokes])[:, 900:]], 1
    )
    return edges[:, torch.randperm(1800)].to(device)


def features(*shape, device="cpu", dtype=torch.double):
    return torch.randn(*shape, dtype=torch.double).to(device, dtype).requires_grad_()


def randomise(module):
    """Biases start at zero, which would hide a bias that is never added."""
    for parameter in module.parameters():
        parameter.data.add_(0.2 * torch.randn_like(parameter))
    return module


def assert_close(actual, expected, tolerance=None, name="output"):
    """The largest error, relative to the largest expected magnitude or 1."""
    tolerance = tolerance or TOLERANCES[actual.dtype]
    actual, expected = actual.detach().double().cpu(), expected.detach().double().cpu()
    assert actual.shape == expected.shape, name
    if expected.numel():
        error = (actual - expected).abs().max() / expected.abs().max().clamp(min=1)
        assert error <= tolerance, f"{name}: error {error:.3g}"


def assert_same_function(
    actual, expected, inputs, expected_inputs=None, tolerance=None, retain=False
):
    """Equal outputs, and equal gradients for each of the named inputs."""
    tolerance = tolerance or TOLERANCES[actual.dtype]
    assert_close(actual, expected, tolerance)
    seed = torch.randn(actual.shape).to(actual)
    others = [(expected_inputs or inputs)[name] for name in inputs]
    found = torch.autograd.grad(actual, list(inputs.values()), seed, retain_graph=retain)
    wanted = torch.autograd.grad(
        expected, others, seed.to(expected), retain_graph=retain, materialize_grads=True
    )
    tolerance *= 2 if tolerance in HALVES.values() else 3
    for name, a, b in zip(inputs, found, wanted, strict=True):
        assert_close(a, b, tolerance, f"gradient of {name}")


def leaves(module, **inputs):
    return dict(module.named_parameters()) | {k: v for k, v in inputs.items() if v is not None}


def run_python(code, *args, **options):
    """Run code in a fresh process, and return what it printed."""
    command = [sys.executable, "-c", textwrap.dedent(code), *map(str, args)]
    options = {"cwd": ROOT, "timeout": 600} | options
    result = subprocess.run(command, capture_output=True, text=True, **options)
    assert result.returncode == 0, result.stdout[-3000:] + result.stderr[-3000:]
    return result.stdout
