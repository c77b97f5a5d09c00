"""The file that a command writes its answers to."""

import argparse
from pathlib import Path
from typing import TYPE_CHECKING

from pyg_magna.errors import UsageError

if TYPE_CHECKING:
    from pyg_magna.tasks import Run

_OTHER_FORMATS = {".csv", ".json", ".tsv", ".parquet", ".xlsx", ".gz", ".pt", ".pth", ".png"}


def output_path(args: argparse.Namespace, run: "Run", *, suffix: str) -> Path:
    """``args.out``, unless writing it would replace one of the user's or the run's files."""
    from pyg_magna.tasks.data.datasets import files_in
    from pyg_magna.tasks.training import files, folder

    path = Path(args.out).expanduser().resolve()  # A link stays, and its target is written.
    if path.exists() and not path.is_file():
        raise UsageError(f"--out must be a file (got {args.out})")
    kept = files_in(args.data, args.edges, getattr(args, "queries", None))
    kept += [Path(args.folder, name) for name in (folder.RESULT, folder.DATA, "preset.json")]
    for seed in run.answers.seeds.values():
        kept += map(Path, seed.extras.get("inputs", ()))
    files.refuse_to_replace(path, kept)
    if path.suffix.lower() in _OTHER_FORMATS - {suffix}:
        raise UsageError(f"--out is written as {suffix[1:].upper()}, so end its name in {suffix}")
    files.make_folder(path.parent)
    return path
