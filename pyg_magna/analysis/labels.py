"""Shortening names for a picture."""

from collections import defaultdict
from collections.abc import Mapping
from os.path import commonprefix
from typing import TypeVar

from torch import Tensor

K = TypeVar("K")


def short(label: object, most: int) -> str:
    """The label on one line, without its middle if it is too long."""
    text = _plain(label)
    return text if len(text) <= most else f"{text[: (most - 1) // 2]}…{text[-(most // 2) :]}"


def short_and_distinct(labels: Mapping[K, object], most: int) -> dict[K, str]:
    """Short labels. Those that would look the same show the part in which they differ."""
    texts = {key: _plain(label) for key, label in labels.items()}
    shown = {text: short(text, most) for text in texts.values()}
    for _ in shown:  # Each round splits every group of look-alikes.
        alike = defaultdict(list)
        for text, label in shown.items():
            alike[label].append(text)
        for label, group in alike.items():
            if len(group) > 1:
                start = len(commonprefix(group))
                shown |= {text: _with_part(label, text, start) for text in group}
    return {key: shown[text] for key, text in texts.items()}


def _with_part(label: str, text: str, start: int) -> str:
    before, _, after = label.rpartition("…")
    return f"{before}…{text[max(start - 2, 0) : start + 4]}…{after}"


def _plain(label: object) -> str:
    text = str(label.item() if isinstance(label, Tensor) else label)
    return "".join(char if char.isprintable() else " " for char in text)
