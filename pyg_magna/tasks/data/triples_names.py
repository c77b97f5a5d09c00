"""The names of entities and relations, and their numbers."""

import unicodedata
from collections.abc import Iterable

from pyg_magna.errors import UsageError
from pyg_magna.tasks.names import unknown

# What `str.strip` trims, and the characters of no width that come along with pasted text.
_BLANK = "".join(filter(str.isspace, map(chr, range(0x3001)))) + "\u200b\u2060\ufeff"


def clean(name: str) -> str:
    """``name`` trimmed, in Unicode's composed form, and with no-break spaces as spaces."""
    # NFKC would also merge names that readers tell apart, such as x² and x2.
    return unicodedata.normalize("NFC", name.strip(_BLANK)).replace("\u00a0", " ")


class Numbering:
    """Numbers names in the order in which they first appear."""

    def __init__(self) -> None:
        self.names: list[str] = []
        self._numbers: dict[str, int] = {}

    def number(self, name: str) -> int:
        number = self._numbers.setdefault(name, len(self.names))
        if number == len(self.names):
            self.names.append(name)
        return number


class KnownNames(Numbering):
    """A fixed list of names. Any other is an error, which ends with ``advice``."""

    def __init__(self, kind: str, names: Iterable[str], *, advice: str = "") -> None:
        self.kind, self.names, self.advice = kind, list(names), advice
        # Stored names may be untrimmed. Where two differ only in that, the exact spelling decides.
        self._numbers = {clean(name): number for number, name in enumerate(self.names)}
        self._numbers |= {name: number for number, name in enumerate(self.names)}

    def number(self, name: str) -> int:
        number = self._numbers.get(name, self._numbers.get(clean(name)))
        if number is None:
            raise UsageError(f"{unknown(self.kind, name, self.names)}{self.advice}")
        return number
