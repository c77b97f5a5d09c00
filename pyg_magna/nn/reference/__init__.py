"""The layers as plain PyG code: their definition, the reference backend, and what goes upstream.

These files import only torch, torch_geometric and each other.
"""

from .magna_block import MAGNABlock
from .magna_conv import MAGNAConv
from .rmagna_conv import RMAGNAConv

__all__ = ["MAGNABlock", "MAGNAConv", "RMAGNAConv"]
