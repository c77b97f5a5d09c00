"""Edge attention and diffusion as functions."""

from pyg_magna.ops.diffuse import diffuse

__all__ = ["diffuse"]
