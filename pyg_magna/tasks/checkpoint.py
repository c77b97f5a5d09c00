"""The files of a run: one checkpoint per seed, and ``result.json``."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import torch

from pyg_magna.errors import UsageError

FORMAT = 1
RESULT = "result.json"


def _write_atomically(path: Path, write: Callable[[IO[bytes]], Any]) -> None:
    partial = path.with_name(f".{path.name}.partial")
    with partial.open("wb") as file:
        write(file)
        file.flush()
        os.fsync(file.fileno())
    partial.replace(path)


def checkpoint_path(folder: Path, seed: int) -> Path:
    return folder / f"seed-{seed}.pt"


def checkpoint_paths(folder: Path) -> list[Path]:
    return sorted(path for path in folder.glob("seed-*.pt") if path.stem[5:].isdecimal())


def save_checkpoint(path: Path, content: dict[str, Any]) -> None:
    _write_atomically(path, lambda file: torch.save({"format": FORMAT} | content, file))


def load_checkpoint(path: Path) -> dict[str, Any]:
    try:
        content = torch.load(path, map_location="cpu", weights_only=True)
        version = content.pop("format")
    except Exception as error:  # A damaged file can fail anywhere in the unpickler.
        raise UsageError(f"{path} is not a readable checkpoint ({type(error).__name__})") from error
    if version != FORMAT:
        raise UsageError(f"{path} has format {version}; this release reads {FORMAT}, so upgrade")
    return content


def save_result(folder: Path, result: dict[str, Any]) -> None:
    text = json.dumps({"format": FORMAT} | result, indent=2) + "\n"
    _write_atomically(folder / RESULT, lambda file: file.write(text.encode()))


def claim_folder(folder: Path, identity: dict[str, Any], seeds: int, overwrite: bool) -> None:
    """Make ``folder`` ready, and refuse unless what it holds is part of this very run."""
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise UsageError(f"cannot write to {folder}")
    paths, result = checkpoint_paths(folder), folder / RESULT
    if overwrite:
        for path in *paths, result:
            path.unlink(missing_ok=True)
        return

    reason = f"a {RESULT} without checkpoints" if result.exists() and not paths else None
    for path in paths:
        stored = load_checkpoint(path)["identity"]
        stored = {"data": stored["data"], **stored["settings"]}
        wanted = {"data": identity["data"], **identity["settings"]}
        if changed := [name for name in stored if stored[name] != wanted.get(name)]:
            reason = f"a run with different {', '.join(changed)}"
        elif int(path.stem[5:]) >= seeds:
            reason = "a run with more seeds"
    if reason:
        raise UsageError(f"{folder} holds {reason}; choose another --out, or pass --overwrite")
