"""Swapping PyG's attention layers for ours inside an existing model."""

from typing import TypeVar

import torch

from pyg_magna._compat import inspected_signatures, rebind_methods
from pyg_magna.nn.conv.agnn_conv import AGNNConv
from pyg_magna.nn.conv.appnp import APPNP
from pyg_magna.nn.conv.gat_conv import GATConv
from pyg_magna.nn.conv.gatv2_conv import GATv2Conv
from pyg_magna.nn.conv.transformer_conv import TransformerConv

Model = TypeVar("Model", bound=torch.nn.Module)

REPLACEMENTS = {
    layer.__bases__[-1]: layer for layer in (GATConv, GATv2Conv, AGNNConv, TransformerConv, APPNP)
}


def accelerate(model: Model) -> Model:
    """Turn PyG's layers in ``model`` into the fused ones, in place, and return it.

    These are ``GATConv``, ``GATv2Conv``, ``AGNNConv``, ``TransformerConv`` and ``APPNP``.
    :func:`report` says what then runs fused.

    Only the class of each layer changes, so its parameters, hooks and sharing stay as they are, and
    so do optimisers and state dicts. Subclasses of PyG's layers are left alone.
    """
    for module in model.modules():
        if type(module) in REPLACEMENTS:
            module.__class__ = REPLACEMENTS[type(module)]
            vars(module).update(inspected_signatures(type(module)))
            rebind_methods(module)
    return model
