"""Choosing between the fused kernels and the reference implementation."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Literal

import torch
from torch import Tensor
from torch_geometric.typing import Adj

from pyg_magna import _compat
from pyg_magna.graph.adjacency import check_endpoints, endpoints, index_tensors
from pyg_magna.graph.cache import is_capturing
from pyg_magna.kernels.precision import STORAGE_DTYPES
from pyg_magna.ops.recomputation import as_in_forward


def _has_triton() -> bool:
    """Whether a supported Triton for CUDA is installed, found without importing it."""
    for name in "triton", "pytorch-triton", "triton-windows":
        with suppress(PackageNotFoundError):
            release = [int(part) for part in version(name).split(".")[:2]]
            return release >= [3, 6] and torch.version.hip is None
    return False


_HAS_TRITON = _has_triton()


class _Choice(threading.local):
    def __init__(self) -> None:
        self.name = "auto"
        self.reasons: dict[object, list[str | None]] | None = None


_choice = _Choice()


@contextmanager
def backend(name: Literal["auto", "fused", "reference"]) -> Iterator[None]:
    """Choose how layers and operations run in this thread.

    Args:
        name: ``"auto"`` uses the fused kernels wherever they give the definition's result,
            ``"fused"`` raises a :class:`RuntimeError` with the reason where they would not, and
            ``"reference"`` always runs the reference implementation. A checkpoint is
            recomputed as its forward pass ran, whatever the choice is by then.
    """
    if name not in ("auto", "fused", "reference"):
        raise ValueError(f"'name' must be 'auto', 'fused' or 'reference' (got {name!r})")
    previous, _choice.name = _choice.name, name
    try:
        yield
    finally:
        _choice.name = previous


@contextmanager
def recorded_choices() -> Iterator[dict[object, list[str | None]]]:
    """Gives, per layer and call, why it was not fused or else None. No reason is an error."""
    reasons: dict[object, list[str | None]] = {}
    previous, _choice.reasons = _choice.reasons, reasons
    try:
        with backend("reference" if _choice.name == "reference" else "auto"):
            yield reasons
    finally:
        _choice.reasons = previous


def is_recording() -> bool:
    """Whether the call is being written down as a program that must run without this package."""
    return _compat.is_exporting() or torch.jit.is_tracing()


def obstacle(x: Tensor) -> str | None:
    """Why no kernel can run on ``x`` now, if there is a reason."""
    if is_recording():
        return "the model is being exported or traced"
    if _compat.in_func_transform():
        return "a torch.func transform is active"
    if _compat.in_forward_ad():
        return "forward-mode differentiation is active"
    if x.dtype not in STORAGE_DTYPES:
        return f"there are no kernels for {x.dtype}"
    if x.is_cuda:
        return None if _HAS_TRITON else "Triton 3.6 or later for CUDA is not installed"
    return None if x.is_cpu else f"there are no kernels for the device '{x.device.type}'"


def kernels_allowed(x: Tensor) -> bool:
    """For shortcuts that are free to stand aside even under ``backend("fused")``."""
    return as_in_forward("shortcuts", lambda: _choice.name != "reference") and obstacle(x) is None


def use_fused(x: Tensor, reason: str | None = None, layer: torch.nn.Module | None = None) -> bool:
    """Whether to run the kernels on ``x``, given the ``layer``'s own ``reason`` against, if any."""
    general = obstacle(x)
    if _choice.reasons is not None:
        chosen = "the backend is 'reference'" if _choice.name == "reference" else None
        _choice.reasons.setdefault(layer, []).append(chosen or reason or general)

    def choose() -> bool:
        if _choice.name == "fused" and (reason or general):
            raise RuntimeError(f"The fused backend cannot run this call: {reason or general}")
        return _choice.name != "reference" and not (reason or general)

    return as_in_forward(layer, choose) and general is None


def can_read_values(tensor: Tensor) -> bool:
    """Whether a check may look at the contents of ``tensor`` now."""
    if torch.compiler.is_compiling() or is_recording() or _compat.may_be_in_dispatch_mode():
        return False
    return _compat.are_ordinary([tensor]) and not (is_capturing(tensor) or tensor.is_meta)


def check_reference_edges(adj: Adj, num_sources: int, num_targets: int) -> None:
    """The range check that preparing a graph makes, for the path that prepares none."""
    if can_read_values(index_tensors(adj)[0]):
        check_endpoints(*endpoints(adj), num_sources, num_targets)
