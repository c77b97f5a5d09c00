"""Errors for names that are not known."""

import difflib
from collections.abc import Iterable

from pyg_magna.errors import UsageError


def unknown(kind: str, name: str, known: Iterable[str], *, listed: int = 20) -> UsageError:
    """An error that lists up to ``listed`` choices, or else the closest ones."""
    known = list(known)
    if len(known) <= listed:
        return UsageError(f"unknown {kind} {name!r}; choose from {', '.join(map(repr, known))}")
    folded = {choice.casefold(): choice for choice in known}
    close = [folded[match] for match in difflib.get_close_matches(name.casefold(), folded, 5, 0.5)]
    hint = f"; close matches: {', '.join(map(repr, close))}" if close else ", and none is close"
    return UsageError(f"unknown {kind} {name!r}{hint}")
