"""Choosing between the fused kernels and the reference path."""

import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from importlib.metadata import PackageNotFoundError, version
from typing import Literal

import torch
from torch import Tensor
from torch.autograd import forward_ad
from torch_geometric.typing import Adj

from pyg_magna.graph.adjacency import check_endpoints, endpoints, index_tensors
from pyg_magna.kernels.precision import STORAGE_DTYPES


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


_choice = _Choice()


@contextmanager
def backend(name: Literal["auto", "fused", "reference"]) -> Iterator[None]:
    """Choose how layers and operations run in this thread.

    Args:
        name: ``"auto"`` uses the fused kernels wherever they give the definition's result,
            ``"fused"`` raises a :class:`RuntimeError` with the reason where they would not, and
            ``"reference"`` always runs the plain PyG definition.
    """
    if name not in ("auto", "fused", "reference"):
        raise ValueError(f"'name' must be 'auto', 'fused' or 'reference' (got {name!r})")
    previous, _choice.name = _choice.name, name
    try:
        yield
    finally:
        _choice.name = previous


def is_recording() -> bool:
    """Whether the call is being written down as a program that must run without this package."""
    # In torch 2.8, `is_exporting()` is also true under torch.compile.
    return torch.compiler._is_exporting_flag or torch.jit.is_tracing()


def obstacle(x: Tensor) -> str | None:
    """Why no kernel can run on ``x`` now, if there is a reason."""
    if is_recording():
        return "the model is being exported or traced"
    if torch._C._are_functorch_transforms_active():
        return "a torch.func transform is active"
    if forward_ad._current_level >= 0:
        return "forward-mode differentiation is active"
    if x.dtype not in STORAGE_DTYPES:
        return f"there are no kernels for {x.dtype}"
    if x.is_cuda:
        return None if _HAS_TRITON else "Triton 3.6 or later for CUDA is not installed"
    return None if x.is_cpu else f"there are no kernels for the device '{x.device.type}'"


def kernels_allowed(x: Tensor) -> bool:
    """For shortcuts that are free to stand aside even under ``backend("fused")``."""
    return _choice.name != "reference" and obstacle(x) is None


def use_fused(x: Tensor, reason: str | None = None) -> bool:
    """Whether to run the kernels on ``x``, given the caller's own ``reason`` against, if any."""
    if _choice.name == "reference":
        return False
    reason = reason or obstacle(x)
    if reason is not None and _choice.name == "fused":
        raise RuntimeError(f"The fused backend cannot run this call: {reason}")
    return reason is None


def can_read_values(tensor: Tensor) -> bool:
    """Whether a check may look at the contents of ``tensor`` now."""
    traced = torch.compiler.is_compiling() or is_recording()
    capturing = tensor.is_cuda and not traced and torch.cuda.is_current_stream_capturing()
    batched = not traced and torch._C._functorch.is_batchedtensor(tensor)
    return not (traced or capturing or batched or tensor.is_meta)


def check_reference_edges(adj: Adj, num_sources: int, num_targets: int) -> None:
    """The range check that preparing a graph makes, for the path that prepares none."""
    if can_read_values(index_tensors(adj)[0]):
        check_endpoints(*endpoints(adj), num_sources, num_targets)
