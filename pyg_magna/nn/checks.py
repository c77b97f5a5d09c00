"""Checks on a layer's inputs, with errors that name the argument."""

import torch
from torch import Tensor


def check_features(
    name: str,
    x: object,
    reader: torch.nn.Module | None,
    device: torch.device,
    rows: int | None = None,
    batches: bool = False,
) -> None:
    """Raise unless ``x`` is a float matrix as wide as the ``in_channels`` of its reader.

    With ``batches`` it may also be a dense stack of such matrices.
    """
    if not isinstance(x, Tensor) or not x.is_floating_point():
        raise ValueError(f"'{name}' must be a float tensor (got {getattr(x, 'dtype', type(x))})")
    width = getattr(reader, "in_channels", -1)
    if (
        not (x.dim() == 2 or (batches and x.dim() == 3 and x.size(0) and x.layout == torch.strided))
        or (width > 0 and x.size(-1) != width)
        or (rows is not None and x.size(0) != rows)
    ):
        shape = f"[{'*' if rows is None else rows}, {width if width > 0 else '*'}]"
        shape += ", or be a stack of those" if batches else ""
        raise ValueError(f"'{name}' must have shape {shape} (got {list(x.shape)})")
    if x.device != device:
        raise ValueError(f"'{name}' is on {x.device}, but the layer is on {device}")


def check_nodes(
    x_src: Tensor,
    x_dst: Tensor | None,
    lin_src: torch.nn.Module | None,
    lin_dst: torch.nn.Module | None,
    device: torch.device,
) -> None:
    """Check the features of the sources and of the targets, each ``[N, F]`` or ``[B, N, F]``."""
    check_features("x", x_src, lin_src, device, batches=True)
    if x_dst is not None and (x_dst is not x_src or lin_dst is not lin_src):
        check_features("x", x_dst, lin_dst, device, batches=True)
        if x_dst.shape[:-2] != x_src.shape[:-2]:
            raise ValueError(
                f"'x' must have as many samples for both node sets (got the shapes "
                f"{list(x_src.shape)} and {list(x_dst.shape)})"
            )


def check_per_edge(
    name: str, given: object, count: int, device: torch.device, *dtypes: torch.dtype
) -> None:
    """Raise unless ``given`` holds one number per edge, of one of the ``dtypes`` if any."""
    if not isinstance(given, Tensor):
        raise ValueError(f"'{name}' must be a tensor (got {type(given).__name__})")
    wrong_type = given.dtype not in dtypes if dtypes else given.is_complex()
    if wrong_type or given.dim() != 1 or given.size(0) != count or given.device != device:
        raise ValueError(
            f"'{name}' must be {dtypes[0] if dtypes else 'real'} of shape [{count}] on {device} "
            f"(got {given.dtype} of shape {list(given.shape)} on {given.device})"
        )
