"""The dense steps of a model, in forms that ``to_hetero`` can trace.

``to_hetero`` runs ``forward`` on proxies and copies each module that is called, once per type. So
on a proxy these call the module, and on a tensor they take the faster route.
"""

import copy
import inspect
from typing import Any

import torch
from torch import Tensor
from torch.fx import Proxy
from torch_geometric.nn.resolver import normalization_resolver

from pyg_magna.nn.conv.fused import per_sample
from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.projection import project

Norm = bool | str | torch.nn.Module | None


class Traceable(torch.nn.ModuleDict):
    """A module that ``to_hetero`` looks into: it finds layers only inside torch's containers."""

    def __init__(self) -> None:
        super().__init__()

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        # A call of a module is recorded as one step, which would hide the layers inside it.
        if isinstance(args[0] if args else kwargs.get("x"), Proxy):
            return self.forward(*args, **kwargs)
        return super().__call__(*args, **kwargs)


def linear(lin: torch.nn.Module, x: Tensor, *, internal: bool = False) -> Tensor:
    return lin(x) if isinstance(x, Proxy) else project(lin, x, internal=internal)


def drop(module: torch.nn.Dropout, x: Tensor) -> Tensor:
    return module(x) if isinstance(x, Proxy) else dropout(x, module.p, module.training)


def normalise(norm: torch.nn.Module, x: Tensor, *graphs: object) -> Tensor:
    """A norm that looks across nodes sees one sample of ``[B, N, F]`` at a time."""
    if isinstance(x, Proxy) or isinstance(norm, (torch.nn.LayerNorm, torch.nn.Identity)):
        return norm(x, *graphs)
    return per_sample(lambda sample: norm(sample, *graphs), x)


def build_norm(norm: Norm, channels: int, kwargs: dict[str, Any] | None) -> torch.nn.Module:
    """``True`` is torch's LayerNorm, a name is looked up as in PyG, and a module is copied."""
    if isinstance(norm, torch.nn.Module):
        return copy.deepcopy(norm)
    if isinstance(norm, str):
        try:
            return normalization_resolver(norm, channels, **kwargs or {})
        except ValueError as error:
            raise ValueError(f"'norm' cannot be built: {error}") from None
    if norm not in (True, False, None):
        raise ValueError(f"'norm' must be a boolean, a name or a module (got {norm!r})")
    return torch.nn.LayerNorm(channels, **kwargs or {}) if norm else torch.nn.Identity()


def takes_batch(norm: torch.nn.Module) -> bool:
    """Whether ``norm`` acts per graph, and so is called with ``batch`` and ``batch_size``."""
    return "batch" in inspect.signature(norm.forward).parameters


def upgrade_dropout(module: torch.nn.Module) -> None:
    """Release 0.3.0 pickled a number where there is now a module."""
    if "dropout" in vars(module):
        module.dropout = torch.nn.Dropout(vars(module)["dropout"]).train(module.training)
