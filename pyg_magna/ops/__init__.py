"""Edge attention and diffusion as functions."""

from pyg_magna.ops.functional import attention, diffuse

__all__ = ["attention", "diffuse"]
