import torch
from torch import Tensor

from pyg_magna.nn.conv.magna_conv import MAGNAConv
from pyg_magna.nn.conv.rmagna_conv import RMAGNAConv
from pyg_magna.nn.reference import magna_block as definition
from pyg_magna.ops.dropout import dropout
from pyg_magna.ops.projection import project


class MAGNABlock(definition.MAGNABlock):
    __doc__ = definition.MAGNABlock.__doc__

    _plain_conv = MAGNAConv
    _relational_conv = RMAGNAConv

    def _drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout, self.training)

    def _project(self, lin: torch.nn.Module, x: Tensor) -> Tensor:
        return project(lin, x)
