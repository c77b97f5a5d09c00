"""The folder of a run: its lock, its checkpoints and its result."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import asdict
from functools import partial
from importlib.util import find_spec
from pathlib import Path

from filelock import Timeout

from pyg_magna.errors import UsageError
from pyg_magna.tasks.base import Task
from pyg_magna.tasks.settings.shared import Values
from pyg_magna.tasks.training import files
from pyg_magna.tasks.training.checkpoint import (
    FORMAT,
    Checkpoint,
    Identity,
    State,
    checkpoint_path,
    checkpoint_paths,
    load_checkpoint,
    save_checkpoint,
)
from pyg_magna.tasks.training.curves import draw_curves

RESULT, CURVES, LOCK = "result.json", "learning-curves.png", ".run.lock"
RESULT_FORMAT = 1


class RunFolder:
    """Where one run keeps its files. A search has other files, and may share the folder."""

    def __init__(self, path: Path, task: Task) -> None:
        self.path, self.task = path, task
        self.identity = Identity(
            settings=asdict(task.settings), data=task.fingerprint, first_format=FORMAT
        )

    @contextmanager
    def claimed(self, *, seeds: int, overwrite: bool) -> Iterator[None]:
        """Lock the folder, and refuse unless what it holds is part of this very run."""
        try:
            json.dumps(self.identity)
        except TypeError as error:
            raise UsageError(f"a run can store only JSON values as options: {error}") from None
        files.make_folder(self.path)
        with ExitStack() as stack:
            try:
                stack.enter_context(files.locked(self.path / LOCK, wait=False))
            except Timeout:
                raise UsageError(
                    f"{self.path} is in use by another run; wait for it, or choose another --out"
                ) from None
            if overwrite:
                # The result goes first: without its checkpoints it would block the folder.
                for path in self.path / RESULT, self.path / CURVES, *checkpoint_paths(self.path):
                    path.unlink(missing_ok=True)
            elif conflict := self._conflict(seeds):
                raise UsageError(
                    f"{self.path} holds {conflict}; choose another --out, or pass --overwrite"
                )
            for pattern in "seed-*.pt", RESULT, CURVES:
                files.remove_partial_files(self.path, pattern)
            yield

    def _conflict(self, seeds: int) -> str | None:
        """What the folder holds, if that is not the beginning of this run."""
        paths = checkpoint_paths(self.path)
        for name in RESULT, CURVES:
            if not paths and (self.path / name).exists():
                return f"a {name} without checkpoints"
        for path in paths:
            stored = load_checkpoint(path)
            if stored.kind != self.task.kind or stored.identity["data"] != self.task.fingerprint:
                return "a run with different data"
            settings = asdict(self.task.stored_settings(stored.identity["settings"]))
            wanted = self.identity["settings"]
            if changed := ", ".join(name for name in wanted if settings[name] != wanted[name]):
                return f"a run with different {changed} (--preset {self.path.resolve()} resumes it)"
            self.identity["first_format"] = stored.identity["first_format"]
        if not set(paths) <= {checkpoint_path(self.path, seed) for seed in range(seeds)}:
            return "a run with more seeds"
        return None

    def load_state(self, seed: int) -> State:
        path = checkpoint_path(self.path, seed)
        return load_checkpoint(path).state if path.exists() else State()

    def save_state(self, seed: int, state: State) -> None:
        checkpoint = Checkpoint(
            kind=self.task.kind,
            metric=self.task.metric,
            identity=self.identity,
            state=state,
            extras=self.task.checkpoint_extras(),
        )
        save_checkpoint(checkpoint_path(self.path, seed), checkpoint)

    def save_result(self, result: Mapping[str, object], states: Sequence[State]) -> None:
        files.save_json(self.path / RESULT, {"format": RESULT_FORMAT, **result})
        if find_spec("matplotlib"):
            histories = [state.history for state in states]
            draw = partial(draw_curves, histories=histories, metric=self.task.metric)
            files.write_atomically(self.path / CURVES, draw)


def format_1_settings(folder: Path) -> Values | None:
    """The settings of the run in ``folder``, if it began in format 1."""
    if paths := checkpoint_paths(folder):
        identity = load_checkpoint(paths[0]).identity
        return identity["settings"] if identity["first_format"] == 1 else None
    return None
