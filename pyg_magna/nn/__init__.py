"""Graph attention layers and models."""

from pyg_magna.nn._old_pickles import register_old_modules
from pyg_magna.nn.conv.agnn_conv import AGNNConv
from pyg_magna.nn.conv.appnp import APPNP
from pyg_magna.nn.conv.gat_conv import GATConv
from pyg_magna.nn.conv.gatv2_conv import GATv2Conv
from pyg_magna.nn.conv.magna_conv import MAGNAConv
from pyg_magna.nn.conv.rmagna_conv import RMAGNAConv
from pyg_magna.nn.conv.transformer_conv import TransformerConv
from pyg_magna.nn.models.gam import GAM
from pyg_magna.nn.models.gated_magna import GatedMAGNA
from pyg_magna.nn.models.magna import MAGNA
from pyg_magna.nn.models.magna_block import MAGNABlock
from pyg_magna.nn.models.path_magna import PathMAGNA

__all__ = [
    "APPNP",
    "GAM",
    "MAGNA",
    "AGNNConv",
    "GATConv",
    "GATv2Conv",
    "GatedMAGNA",
    "MAGNABlock",
    "MAGNAConv",
    "PathMAGNA",
    "RMAGNAConv",
    "TransformerConv",
]

register_old_modules()
