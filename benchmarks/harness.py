"""Cases, timing and result files, shared by the benchmarks."""

import argparse
import json
import os
import platform
import statistics
import time
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import NamedTuple

import torch

from pyg_magna import nn

RESULTS = Path(__file__).parent / "results"
RELATIONS = 24


class Case(NamedTuple):
    layer: str
    graph: str
    heads: int
    channels: int

    def build(self, nodes, device, **options):
        """The layer, its input and the gradient of its output. Input width is heads x channels."""
        torch.manual_seed(0)
        width, layer = self.heads * self.channels, getattr(nn, f"{self.layer}Conv")
        if self.layer == "RMAGNA":
            options["num_relations"] = RELATIONS
        conv = (
            layer()
            if self.layer == "AGNN"
            else layer(width, self.channels, heads=self.heads, **options)
        )
        x = torch.randn(nodes, width, device=device, requires_grad=True)
        return conv.to(device), x, torch.randn_like(x)

    def row(self, label, edge_index):
        shape = f"{self.heads}x{self.channels}"
        return {"layer": self.layer, "graph": label, "shape": shape, "edges": edge_index.size(1)}


def training_step(forward, conv, x, grad):
    """A function that runs forward and backward, and returns the output and all gradients."""
    inputs = [x, *conv.parameters()]

    def step():
        out = forward(x)
        outs = out if isinstance(out, list) else [out]
        grads = torch.autograd.grad(outs, inputs, [grad] * len(outs), allow_unused=True)
        return [outs[0].detach(), *grads]

    return step


def check_agreement(name, found, expected, tolerance=5e-3, least=0.0):
    """Errors are relative to each tensor's norm, or to ``least`` if that is more."""
    for a, b in zip(found, expected, strict=True):
        error = float((a.float() - b.float()).norm() / b.float().norm().clamp(min=least))
        if not error < tolerance:
            raise AssertionError(f"{name} disagrees with pyg_magna: relative error {error:.2g}")


def milliseconds(step, device="cpu"):
    wait = torch.cuda.synchronize if device == "cuda" else lambda: None
    wait()
    start = time.perf_counter()
    step()
    wait()
    return 1e3 * (time.perf_counter() - start)


def time_side_by_side(steps, device, seconds=1.5, rounds=5):
    """Quartiles of each function's milliseconds. Rounds alternate, so all share the noise."""
    times = {name: [] for name in steps}
    for _ in range(rounds):
        for name, step in steps.items():
            if device == "cpu":  # The last function left the caches and the heap to suit itself.
                step()
            deadline = time.perf_counter() + seconds / rounds
            while True:
                times[name].append(milliseconds(step, device))
                if time.perf_counter() > deadline:
                    break
    return {
        name: [round(q, 4) for q in statistics.quantiles(samples, method="inclusive")]
        for name, samples in times.items()
    }


def arguments(description):
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument(
        "--root",
        default=os.environ.get("PYG_MAGNA_DATA"),
        help="folder of data sets; without it, generated graphs of the same sizes stand in",
    )
    parser.add_argument("--out", type=Path, default=RESULTS, help="folder for the results")
    parser.add_argument("--only", default="", help="run only cases whose description has this text")
    return parser


def machine(device):
    def installed(name):
        try:
            return version(name)
        except PackageNotFoundError:
            return None

    names = "torch", "torch_geometric", *(["triton"] if device == "cuda" else ["numba", "dgl"])
    hardware = f"{torch.get_num_threads()} threads, {platform.machine()}, "
    hardware += torch.backends.cpu.get_cpu_capability()
    return {
        "hardware": torch.cuda.get_device_name() if device == "cuda" else hardware,
        "versions": {name: installed(name) for name in names},
    }


def save(folder, name, device, **content):
    folder.mkdir(parents=True, exist_ok=True)
    result = machine(device) | content
    (folder / f"{name}.json").write_text(json.dumps(result, indent=1) + "\n")
    return result
