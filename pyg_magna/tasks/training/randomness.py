"""Seeding, saving and restoring torch's random generators."""

from contextlib import AbstractContextManager

import torch
from numpy.random import SeedSequence
from torch import Tensor


def seed_from(*parts: int) -> None:
    torch.manual_seed(int(SeedSequence(parts).generate_state(1)[0]))


def forked(device: torch.device) -> AbstractContextManager[None]:
    """A block after which the caller's generators are as they were."""
    return torch.random.fork_rng([device] if device.type == "cuda" else [])


def get_state(device: torch.device) -> dict[str, Tensor]:
    state = {"cpu": torch.get_rng_state()}
    if device.type == "cuda":
        state["cuda"] = torch.cuda.get_rng_state(device)
    return state


def set_state(device: torch.device, state: dict[str, Tensor]) -> None:
    torch.set_rng_state(state["cpu"])
    if device.type == "cuda" and "cuda" in state:
        torch.cuda.set_rng_state(state["cuda"], device)
