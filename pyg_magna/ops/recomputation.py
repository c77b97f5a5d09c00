"""Making a checkpoint's recomputation take the path that its forward pass took.

The kernels and the reference implementation draw different dropout masks and save different
tensors. torch restores its random state for a recomputation, but not our backend or the hooks that
were registered then. So choices made inside a checkpoint are stored with it, and read back.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

import torch

from pyg_magna import _compat

_ATTRIBUTE = "pyg_magna_choices"


class _Choices:
    """Of one checkpoint, in the order in which they were made."""

    def __init__(self) -> None:
        self.made: dict[Hashable, list[bool]] = defaultdict(list)
        self.read: Counter[tuple[int, Hashable]] = Counter()

    def replay(self, subject: Hashable) -> bool:
        made, cursor = self.made[subject], (_compat.backward_pass_number(), subject)
        self.read[cursor] += 1
        # A reversible block runs its layers several times in one backward pass.
        return made[(self.read[cursor] - 1) % len(made)]


def as_in_forward(subject: Hashable, choose: Callable[[], bool]) -> bool:
    """``choose()``, or in a recomputation what the forward pass chose for this ``subject``."""
    if torch.compiler.is_compiling() or not _compat.may_be_checkpointed():
        return choose()
    recording, choice = [], None
    for region in _compat.enclosing_regions():
        choices = vars(region.owner).setdefault(_ATTRIBUTE, _Choices())
        if region.recomputing:
            choice = choices.replay(subject) if choices.made[subject] else None
            break
        recording.append(choices)
    choice = choose() if choice is None else choice
    for choices in recording:
        choices.made[subject].append(choice)
    return choice
