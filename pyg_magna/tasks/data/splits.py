"""Drawing the splits that a user did not give."""

from collections.abc import Mapping

import numpy as np
import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks.base import SPLITS

_TURNS = "train", "val", "train", "test", "train"


def complete_splits(
    given: Mapping[str, Tensor], *, y: Tensor, labelled: Tensor, regression: bool
) -> tuple[dict[str, Tensor], str]:
    """All three masks, and a note on where they came from.

    Labelled items in no given split become the training split, or else the test split, if that is
    missing. A split that is still missing takes a fifth of the training items of each class.
    """
    masks, rest = dict(given), labelled.clone()
    for mask in given.values():
        rest &= ~mask
    if "train" not in masks:
        masks["train"] = rest
    elif "test" not in masks and rest.any():
        masks["test"] = rest
    if drawn := [split for split in SPLITS if split not in masks]:
        items = _by_class(masks["train"].nonzero().squeeze(1), y)
        turn = torch.arange(len(items)) % len(_TURNS)
        if y.dim() == 1 and not regression:  # A class of one item must be trained on.
            counts = y[items].unique_consecutive(return_counts=True)[1]
            turn[counts.repeat_interleave(counts) == 1] = 0
        for split in drawn:
            masks[split] = torch.zeros_like(labelled)
            masks[split][items[turn == _TURNS.index(split)]] = True
            masks["train"] = masks["train"] & ~masks[split]
    if empty := [split for split in SPLITS if not masks[split].any()]:
        raise UsageError(
            f"the {int(labelled.sum())} labels are too few: none is left for the split '{empty[0]}'"
        )
    sizes = ", ".join(f"{int(masks[split].sum()):,} {split}" for split in SPLITS)
    source = f"{' and '.join(drawn)} drawn with a fixed seed" if drawn else "as given"
    unlabelled = f"; {int((~labelled).sum()):,} without a label" * (not labelled.all())
    return {split: masks[split] for split in SPLITS}, f"split: {sizes} ({source}){unlabelled}"


def _by_class(items: Tensor, y: Tensor) -> Tensor:
    """Shuffled, and then sorted by class or amount. NumPy promises never to change this stream."""
    items = items[torch.from_numpy(np.random.RandomState(0).permutation(len(items)))]
    return items[y[items].double().argsort(stable=True)] if y.dim() == 1 else items
