"""What is known not to shard before any call."""

import torch
import torch_geometric.nn as pyg
from torch.nn import Module
from torch.nn.parallel import DistributedDataParallel

from pyg_magna import nn
from pyg_magna.nn.accelerate import REPLACEMENTS
from pyg_magna.nn.reference._magna_utils import Hop

LAYERS = (
    nn.RMAGNAConv,
    nn.MAGNAConv,
    nn.GATConv,
    nn.GATv2Conv,
    nn.AGNNConv,
    nn.TransformerConv,
    nn.APPNP,
)
_ACROSS_NODES = (
    nn.GAM,
    pyg.GraphNorm,
    pyg.GraphSizeNorm,
    pyg.HeteroBatchNorm,
    pyg.InstanceNorm,
    pyg.MeanSubtractionNorm,
    pyg.PairNorm,
    pyg.aggr.Aggregation,
)


class ShardingError(ValueError):
    """A model or a call cannot be sharded exactly. All ranks raise it together."""


def label(name: str, module: Module) -> str:
    return f"'{name}' ({type(module).__name__})" if name else f"the model ({type(module).__name__})"


def refusal(label: str, reason: str) -> ShardingError:
    return ShardingError(f"Cannot shard {label}: {reason}")


def needs_kernels(label: str, reason: str) -> ShardingError:
    return refusal(label, f"only the fused kernels can be split, and {reason}")


def check_modules(module: Module, name: str = "") -> None:
    """Raise for the first module that is known not to shard."""
    if reason := _reason(module):
        raise refusal(label(name, module), reason)
    if isinstance(module, LAYERS) and (reason := module._customisation()):
        raise needs_kernels(label(name, module), reason)
    for child_name, child in module.named_children():
        if not isinstance(child, Hop) and child is not getattr(module, "aggr_module", None):
            check_modules(child, f"{name}.{child_name}".lstrip("."))


def _reason(module: Module) -> str | None:
    if isinstance(module, LAYERS):
        if any(type(module).forward is layer.forward for layer in LAYERS):
            return None
        return "it overrides 'forward'; hold the layer in a module of your own instead"
    if type(module) in REPLACEMENTS:
        return "it is PyG's layer; call pyg_magna.accelerate(model) first"
    if isinstance(module, pyg.MessagePassing):
        names = ", ".join(layer.__name__ for layer in LAYERS)
        return f"it passes messages, and is none of pyg_magna's {names}"
    if isinstance(module, pyg.LayerNorm) and module.mode == "graph":
        return "it normalises over the whole graph; use mode='node' or a batch norm"
    if isinstance(module, _ACROSS_NODES):
        return "it combines the rows of different nodes"
    if isinstance(module, torch.nn.Embedding | torch.nn.EmbeddingBag) and (
        module.sparse or module.scale_grad_by_freq or module.max_norm is not None
    ):
        return "'sparse', 'scale_grad_by_freq' and 'max_norm' would see only one rank's nodes"
    if isinstance(module, DistributedDataParallel | torch.nn.DataParallel):
        return "a sharded model sums its gradients itself; use the bare model"
    if isinstance(module, torch.jit.ScriptModule):
        return "TorchScript hides what it does"
    return None
