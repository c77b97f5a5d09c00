"""Swapping PyG's attention layers for ours inside an existing model."""

from typing import TypeVar

import torch

from pyg_magna.nn.drop_in import rebind
from pyg_magna.nn.gat_conv import GATConv

Model = TypeVar("Model", bound=torch.nn.Module)

_REPLACEMENTS = {layer.__bases__[-1]: layer for layer in (GATConv,)}


def accelerate(model: Model) -> Model:
    """Turn every PyG attention layer in ``model`` into the fused one, in place, and return it.

    Only the class of each layer changes, so its parameters, hooks and sharing stay as they are, and
    so do optimisers and state dicts. Subclasses of PyG's layers are left alone.
    """
    for module in model.modules():
        if type(module) in _REPLACEMENTS:
            module.__class__ = _REPLACEMENTS[type(module)]
            rebind(module)
    return model
