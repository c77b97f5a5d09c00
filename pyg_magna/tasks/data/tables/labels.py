"""Reading the target column and the split column."""

import re

import numpy as np
import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.amounts import are_amounts, describe_task
from pyg_magna.tasks.data.form import Form
from pyg_magna.tasks.data.tables.cells import NOTATIONS, Column
from pyg_magna.tasks.data.tables.features import read_numbers
from pyg_magna.tasks.names import unknown

MAX_CLASSES = 1_000
_NAMES_A_CLASS = re.compile(
    r"(^|[\W_])(class|category|type|id|code|cluster|community|group|department|topic)$", re.I
)
_NAMES_AN_AMOUNT = re.compile(
    r"(^|[\W_])(count|amount|total|price|cost|age|n|num|quantity|revenue|sales)([\W_]|$)", re.I
)
_NO_LABEL = {"na", "n/a", "#n/a", "<na>", "nan", "null", r"\n", "?"}
_SPLIT_NAMES = {
    "train": ["train", "training"],
    "val": ["val", "valid", "validation", "validate", "dev"],
    "test": ["test", "testing"],
}


def fit_labels(column: Column, form: Form, *, task: str | None) -> tuple[Tensor, str]:
    """Put the task and the classes in ``form``. Returns ``y``, and a note on the task."""
    assert form.table is not None
    numbers = None
    if task == "regression":
        numbers = column.numbers(advice="") or column.numbers(expected="1234.5")
    elif not column.is_padded():
        try:
            numbers = column.numbers(advice="; correct it, or pass --task classification")
        except UsageError:
            if task is None:
                raise
    form.target, form.table["notation"] = column.name, numbers and numbers.notation
    form.regression = task == "regression"
    if numbers is not None and task is None:
        known = numbers.values[~np.isnan(numbers.values)]
        form.regression = _are_amounts(known, name=column.name, notation=numbers.notation)
    form.classes = None if form.regression else []
    y = read_labels(column, form)

    known = y[form.labelled(y)]
    if len(known.unique()) < 2:
        found = "only one value" if len(known) else "no value"
        raise UsageError(f"{column.table.path}: the target {column.name!r} has {found}")
    if form.classes is None:
        return y, describe_task(form, detail=f"from {known.min():g} to {known.max():g}")
    counts = known.bincount()
    shares = [f"{form.classes[k]} {counts[k] / len(known):.1%}" for k in counts.argsort().flip(0)]
    listed = ", ".join(shares[:5]) + ", ..." * (len(shares) > 5)
    return y, describe_task(form, detail=f"{len(shares)} classes: {listed}")


def _are_amounts(values: np.ndarray, *, name: str, notation: str) -> bool:
    if len(np.unique(values)) <= 2:
        return False
    if _NAMES_A_CLASS.search(name) and (values % 1 == 0).all():
        return False
    named_so = _NAMES_AN_AMOUNT.search(name) is not None
    return named_so or NOTATIONS[notation].kind == "date" or are_amounts(values)


def read_labels(column: Column, form: Form) -> Tensor:
    """Amounts with NaN for a blank, or class numbers with -1. New classes join ``form.classes``."""
    assert form.table is not None
    notation = form.table["notation"]
    if form.classes is None:
        return torch.from_numpy(read_numbers(column, notation=notation))
    if (count := column.count_texts()) > MAX_CLASSES:
        raise UsageError(
            f"{column.table.path}: the target {column.name!r} has {count:,} different values, and "
            f"the limit is {MAX_CLASSES:,} classes"
        )
    texts, codes = column.texts()
    keys: list = list(texts)  # What makes two texts one class: 1 and 1.0, or true and TRUE.
    if notation is not None:
        values = np.zeros(len(texts) + 1)
        values[codes] = read_numbers(column, notation=notation)
        keys = [None if np.isnan(value) else float(value) for value in values[:-1]]
    elif not _is_na_a_class(texts, form.classes, has_blanks=bool((codes < 0).any())):
        keys = [None if text.lower() in _NO_LABEL else text for text in texts]

    known = form.table["class_keys"] = list(form.table.get("class_keys", ()))
    form.classes = list(form.classes)
    for key in sorted(set(keys) - set(known) - {None}):
        known.append(key)
        form.classes.append(texts[keys.index(key)])
    number = {key: k for k, key in enumerate(known)}
    return torch.tensor([*(number.get(key, -1) for key in keys), -1])[torch.from_numpy(codes)]


def _is_na_a_class(texts: list[str], classes: list[str], *, has_blanks: bool) -> bool:
    """R writes ``NA`` for a blank. Beside real blanks or codes such as ``EU``, it is a class."""
    if classes:
        return any(name.lower() in _NO_LABEL for name in classes)
    others = [text for text in texts if text.lower() not in _NO_LABEL]
    return has_blanks or len(others) < 2 or any(re.fullmatch("[A-Z]{2,5}", text) for text in others)


def read_split(column: Column, *, labelled: Tensor) -> dict[str, Tensor]:
    """The masks of the splits that have a labelled row."""
    texts, codes = column.texts()
    split_of = {name: split for split, names in _SPLIT_NAMES.items() for name in names}
    masks: dict[str, Tensor] = {}
    for code, text in enumerate(texts):
        rows = torch.from_numpy(codes == code) & labelled
        if not rows.any() or text.lower() in _NO_LABEL:
            continue
        if (split := split_of.get(text.lower())) is None:
            error = unknown("split", text, _SPLIT_NAMES)
            raise column.table.error(int(rows.int().argmax()), f"column {column.name!r}: {error}")
        masks[split] = masks.get(split, rows) | rows
    return masks
