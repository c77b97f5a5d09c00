"""Turning columns into features, in a way that can be repeated on new rows."""

import re
from collections.abc import Collection, Sequence
from typing import TypedDict

import numpy as np
import torch
from torch import Tensor

from pyg_magna.errors import UsageError
from pyg_magna.tasks.data.form import MAX_VALUES
from pyg_magna.tasks.data.tables.cells import FEW_LEVELS, NOTATIONS, Column

_ONE_HOT_VALUES = 50_000_000  # What one column's categories may take, in rows times categories.
_NARROW = 100  # In a wider table, small whole numbers are counts, as of words, and not codes.
_IDENTIFIER = re.compile(r"(^|[\W_])(?i:id|key|code|zip)$|^(?i:index)$|[a-z](Id|ID|Code)$")


class Feature(TypedDict):
    """How one column is encoded. Plain values, so that a checkpoint can hold it."""

    name: str
    notation: str | None  # None for text.
    center: float  # Subtracted in fp64, because fp32 cannot tell timestamps apart.
    blanks: bool  # Whether a further feature marks the blank cells.
    categories: list  # Texts, or numbers that may be codes. Each gets a feature of 0 and 1.


def fit_features(
    columns: Sequence[Column], *, categorical: Collection[int]
) -> tuple[list[Feature], dict[str, str]]:
    """The encoding of each useful column, and why each of the others is left out."""
    features, left_out = [], {}
    for column in columns:
        found = _fit(column, is_text=column.position in categorical, narrow=len(columns) <= _NARROW)
        if isinstance(found, str):
            left_out[column.name] = found
        else:
            features.append(found)
    return features, left_out


def _fit(column: Column, *, is_text: bool, narrow: bool) -> Feature | str:
    advice = "; correct it, or name the column after --categorical or --ignore"
    is_code = _IDENTIFIER.search(column.name) is not None and not _is_fractional(column)
    numbers = None if is_text or is_code else column.numbers(advice=advice)
    if numbers is None or (narrow and column.is_padded() and column.count_texts() <= 1000):
        return _fit_text(column, insist=is_text)

    known = numbers.values[~np.isnan(numbers.values)]
    levels, blanks = np.unique(known), len(known) < len(numbers.values)
    if len(levels) + blanks < 2:
        return "constant" if len(known) else "blank"
    may_be_codes = narrow and 2 < len(levels) <= min(FEW_LEVELS, len(known) / 10)
    return Feature(
        name=column.name,
        notation=numbers.notation,
        center=float(np.quantile(known, 0.5, method="lower")),
        blanks=blanks,
        categories=levels.tolist() if may_be_codes and (levels % 1 == 0).all() else [],
    )


def _is_fractional(column: Column) -> bool:
    query = (
        f"SELECT bool_or(try_cast(c{column.position} AS DOUBLE) % 1 <> 0) FROM {column.table.sql}"
    )
    return bool(column.table.db.rows(query)[0][0])


def _fit_text(column: Column, *, insist: bool) -> Feature | str:
    rows, distinct = len(column.table), column.count_texts()
    if distinct > max(0.5 * rows, FEW_LEVELS) and not insist:
        return "mostly distinct"
    texts, codes = column.texts()
    counts, blanks = np.bincount(codes[codes >= 0], minlength=distinct), bool((codes < 0).any())
    if distinct + blanks < 2:
        return "constant" if distinct else "blank"
    room = np.clip(_ONE_HOT_VALUES // rows, 16, 1000)
    kept = [texts[k] for k in np.sort(np.argsort(-counts, kind="stable")[:room]) if counts[k] > 1]
    if not kept:
        return "mostly distinct"
    return Feature(name=column.name, notation=None, center=0.0, blanks=blanks, categories=kept)


def width(feature: Feature) -> int:
    return (feature["notation"] is not None) + feature["blanks"] + len(feature["categories"])


def encode(features: Sequence[Feature], columns: Sequence[Column], *, rows: int) -> Tensor:
    """A blank number becomes the median. A category that training never saw is all zeros."""
    channels = sum(map(width, features))
    if rows * channels > MAX_VALUES:
        raise UsageError(
            f"{columns[0].table.path} makes {rows:,} rows of {channels:,} features, and the limit "
            f"is {MAX_VALUES:,} values; leave out columns with --ignore"
        )
    x = np.zeros((rows, channels), np.float32)
    free = iter(x.T)
    for feature, column in zip(features, columns, strict=True):
        categories = feature["categories"]
        if feature["notation"] is None:
            texts, values = column.texts()
            # pandas writes the code 7 as 7.0 if its column has a blank.
            position = {text.removesuffix(".0"): k for k, text in enumerate(texts)}
            position |= {f"{text}.0": k for text, k in position.items()}
            position |= {text: k for k, text in enumerate(texts)}
            blank, categories = values < 0, [position.get(text, -2) for text in categories]
        else:
            values = read_numbers(column, notation=feature["notation"])
            blank = np.isnan(values)
            next(free)[:] = np.nan_to_num(values - feature["center"]).clip(-1e37, 1e37)
        if feature["blanks"]:
            next(free)[:] = blank
        for category in categories:
            next(free)[:] = values == category
    return torch.from_numpy(x)


def read_numbers(column: Column, *, notation: str) -> np.ndarray:
    numbers = column.numbers(expected=notation)
    assert numbers is not None  # With a notation to expect, text is an error.
    return numbers.values


def describe_feature(feature: Feature) -> str:
    notation, count = feature["notation"], len(feature["categories"])
    kind = f"{count} categories" if notation is None else NOTATIONS[notation].kind
    return f"{feature['name']} ({kind})"
