"""The paper's layers in PyG's style: the bases of ours, and the copy that goes
upstream. They import only torch, torch_geometric and each other.

The modules are private because PyKEEN lists the public subclasses of
``MessagePassing`` by name, and fails to import if two share one.
"""

from ._magna_block import MAGNABlock
from ._magna_conv import MAGNAConv
from ._rmagna_conv import RMAGNAConv

__all__ = ['MAGNABlock', 'MAGNAConv', 'RMAGNAConv']
