"""Random streams that some ranks have in common, and others do not."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
import xxhash


def draw_seed() -> int:
    """From torch's generator, so that its seed and activation checkpointing govern it."""
    return int(torch.randint(2**62, (), device="cpu"))


def generators(device: torch.device) -> list[torch.Generator]:
    """Those that a call on ``device`` may draw from."""
    on_gpu = [torch.cuda.default_generators[device.index]] if device.type == "cuda" else []
    return [torch.default_generator, *on_gpu]


@contextmanager
def seeded(device: torch.device, *name: int | str) -> Iterator[None]:
    """Draw from the stream of this name, and then go on with the caller's."""
    states = [(generator, generator.get_state()) for generator in generators(device)]
    try:
        for generator, _ in states:
            generator.manual_seed(xxhash.xxh3_64_intdigest(repr(name).encode()))
        yield
    finally:
        for generator, state in states:
            generator.set_state(state)
