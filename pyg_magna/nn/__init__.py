"""Graph attention layers and models."""

from pyg_magna.nn.gat_conv import GATConv
from pyg_magna.nn.magna import MAGNA
from pyg_magna.nn.magna_block import MAGNABlock
from pyg_magna.nn.magna_conv import MAGNAConv
from pyg_magna.nn.rmagna_conv import RMAGNAConv

__all__ = ["MAGNA", "GATConv", "MAGNABlock", "MAGNAConv", "RMAGNAConv"]
