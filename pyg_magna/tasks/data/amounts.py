"""Telling amounts from class numbers."""

import numpy as np

from pyg_magna.tasks.data.form import Form

_FEW = 10


def are_amounts(values: np.ndarray) -> bool:
    """Whether these finite numbers measure something, and do not name classes.

    Many classes are numbered from 0 or 1 with few gaps, and the size of one says nothing about the
    next one's. An amount is about as frequent as its neighbours, and thins out towards its ends.
    """
    distinct, counts = np.unique(values, return_counts=True)
    if len(distinct) <= 2:
        return False
    if (distinct % 1 != 0).any():
        return True
    if len(distinct) <= _FEW:
        return False
    numbered = distinct[0] in (0, 1) and len(distinct) >= 0.9 * distinct[-1]
    if not numbered or len(values) < 5 * len(distinct):
        return True
    sizes = np.log(counts)
    if len(distinct) >= 100 and 0 < counts.var() < 3 * counts.mean():
        return True  # As even as random draws from a range, such as percentiles.
    return np.square(np.diff(sizes)).mean() < 0.7 * sizes.var()  # Without order, it is 2 * var.


def describe_task(form: Form, *, detail: str) -> str:
    task, other = "classification", "regression"
    task, other = (other, task) if form.regression else (task, other)
    return f"task: {task} of {form.target!r}, {detail} (--task {other} overrides)"
