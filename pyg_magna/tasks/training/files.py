"""Writing files so that a full disk, a kill or a second process cannot damage them."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO

from filelock import FileLock

from pyg_magna.errors import UsageError


def make_folder(folder: Path) -> None:
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise UsageError(f"cannot write to {folder}")


def refuse_to_replace(path: Path, kept: Iterable[str | Path]) -> None:
    """Refuse to write ``path`` if it is one of these files, under whatever name."""
    if path.exists() and any(os.path.exists(other) and path.samefile(other) for other in kept):
        raise UsageError(f"writing {path} would replace an input; choose another --out")


@contextmanager
def locked(path: Path, *, wait: bool) -> Iterator[None]:
    """Hold the lock file ``path``. Without ``wait``, a held lock raises ``filelock.Timeout``.

    The operating system releases the lock when its process dies, so it is never stale.
    """
    with FileLock(path, timeout=-1 if wait else 0):
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses while the file is open.
                path.unlink()  # filelock tries again if it has locked a removed file.


def write_atomically(path: Path, write: Callable[[IO[bytes]], object]) -> None:
    """Replace ``path`` with all that ``write`` writes, or leave it as it was."""
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            write(file)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except (OSError, RuntimeError) as error:
        # torch.save hides a failed write behind a RuntimeError of its own.
        cause = error if isinstance(error, OSError) else error.__context__
        if isinstance(cause, OSError) and cause.errno:
            raise OSError(cause.errno, cause.strerror, str(path)) from error
        if isinstance(cause, KeyboardInterrupt | MemoryError):
            raise cause from None
        raise
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partial_files(folder: Path, pattern: str) -> None:
    """Remove what a killed process left of the files that match. The caller holds their lock."""
    for path in folder.glob(f".{pattern}*.partial"):
        path.unlink(missing_ok=True)


def save_json(path: Path, content: Mapping[str, object]) -> None:
    text = json.dumps(content, indent=2) + "\n"
    write_atomically(path, lambda file: file.write(text.encode()))
