"""Progress bars."""

from tqdm import tqdm


def progress_bar(label: str, *, total: int, unit: str, shown: bool, done: int = 0) -> tqdm:
    """A bar on standard error, unless that is a file or a pipe."""
    return tqdm(
        desc=label,
        total=total,
        initial=done,
        unit=unit,
        disable=None if shown else True,  # None: only on a terminal.
        leave=False,
        mininterval=0.5,
    )
