"""Swapping PyG's attention layers for ours inside an existing model."""

from typing import Any, TypeVar

import torch

from pyg_magna.nn.conv.agnn_conv import AGNNConv
from pyg_magna.nn.conv.gat_conv import GATConv
from pyg_magna.nn.conv.gatv2_conv import GATv2Conv

Model = TypeVar("Model", bound=torch.nn.Module)

_REPLACEMENTS = {layer.__bases__[-1]: layer for layer in (GATConv, GATv2Conv, AGNNConv)}


def accelerate(model: Model) -> Model:
    """Turn every PyG attention layer in ``model`` into the fused one, in place, and return it.

    Only the class of each layer changes, so its parameters, hooks and sharing stay as they are, and
    so do optimisers and state dicts. Subclasses of PyG's layers are left alone.
    """
    for module in model.modules():
        if type(module) in _REPLACEMENTS:
            module.__class__ = _REPLACEMENTS[type(module)]
            _rebind(module)
    return model


def _rebind(conv: Any) -> None:
    """Bring PyG's generated code up to date with the layer's new class."""
    conv.inspector._cls, conv.inspector._source_dict = type(conv), {}
    conv._set_jittable_templates()
    # Explaining leaves the old class's generated method on the instance.
    if getattr(conv.__dict__.get("propagate"), "__module__", "").endswith("_propagate"):
        del conv.propagate
