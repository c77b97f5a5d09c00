"""Fused graph attention and attention diffusion for PyTorch Geometric."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from pyg_magna import analysis, distributed, nn, ops, tasks
    from pyg_magna.nn.accelerate import accelerate
    from pyg_magna.nn.report import report
    from pyg_magna.ops.dispatch import backend

__version__ = "0.5.0"
__all__ = ["accelerate", "analysis", "backend", "distributed", "nn", "ops", "report", "tasks"]

_FUNCTIONS = {"accelerate": "nn.accelerate", "backend": "ops.dispatch", "report": "nn.report"}


def __getattr__(name: str) -> Any:
    # Names load on first use, so that `pyg-magna --help` does not wait for torch.
    if name in _FUNCTIONS:
        globals()[name] = getattr(import_module(f"{__name__}.{_FUNCTIONS[name]}"), name)
        return globals()[name]
    if name in __all__:
        return import_module(f"{__name__}.{name}")
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
