"""Pickles of release 0.3.0 name its modules, so those names still lead to the classes.

Attributes that have changed since are converted by each class's ``__setstate__``.
"""

import sys
from importlib import import_module

_MOVED = {
    "agnn_conv": "conv.agnn_conv",
    "gat_conv": "conv.gat_conv",
    "gatv2_conv": "conv.gatv2_conv",
    "magna_conv": "conv.magna_conv",
    "rmagna_conv": "conv.rmagna_conv",
    "gam": "models.gam",
    "magna": "models.magna",
    "magna_block": "models.magna_block",
    "_definitions": "reference",
    "_definitions.magna_utils": "reference._magna_utils",
}


def register_old_modules() -> None:
    for old, new in _MOVED.items():
        sys.modules[f"{__package__}.{old}"] = import_module(f"{__package__}.{new}")
