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
from pyg_magna.tasks.data.form import GraphData
from pyg_magna.tasks.data.own import save_own_data
from pyg_magna.tasks.settings.shared import EXTENDABLE, conflicting_settings
from pyg_magna.tasks.setup import Origin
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

RESULT, CURVES, DATA, LOCK = "result.json", "learning-curves.png", "run-data.pt", ".run.lock"
RESULT_FORMAT = 1


class RunFolder:
    """Where one run keeps its files. A search has other files, and may share the folder."""

    def __init__(self, path: Path, task: Task, *, data: object, inputs: Sequence[Path]) -> None:
        self.path, self.task, self.inputs = path, task, inputs
        self.identity = identity_of(task)
        self._unsaved = data if isinstance(data, GraphData) else None

    @contextmanager
    def claimed(self, *, seeds: int, overwrite: bool) -> Iterator[None]:
        """Lock the folder, and refuse unless what it holds is part of this very run."""
        try:
            json.dumps(self.identity)
        except TypeError as error:
            raise UsageError(f"a run can store only JSON values as options: {error}") from None
        named = [self.path / name for name in (RESULT, CURVES, DATA)]
        for path in *named, *checkpoint_paths(self.path):
            files.refuse_to_replace(path, self.inputs)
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
                for path in *named, *checkpoint_paths(self.path):
                    path.unlink(missing_ok=True)
            elif conflict := self._conflict(seeds):
                raise UsageError(
                    f"{self.path} holds {conflict}; choose another --out, or pass --overwrite"
                )
            for pattern in "seed-*.pt", RESULT, CURVES, DATA:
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
            if changed := ", ".join(conflicting_settings(settings, wanted)):
                return f"a run with different {changed} (--preset {self.path.resolve()} resumes it)"
            self.identity["first_format"] = stored.identity["first_format"]
        if not set(paths) <= {checkpoint_path(self.path, seed) for seed in range(seeds)}:
            return "a run with more seeds"
        return None

    def load_state(self, seed: int) -> State:
        path = checkpoint_path(self.path, seed)
        if not path.exists():
            return State()
        stored, wanted = load_checkpoint(path), self.identity["settings"]
        if any(stored.identity["settings"].get(name) != wanted[name] for name in EXTENDABLE):
            stored.state.reopen()
        return stored.state

    def save_state(self, seed: int, state: State) -> None:
        checkpoint = checkpoint_of(self.task, state, identity=self.identity)
        # So that no answer is ever written over one of them.
        checkpoint.extras = {**checkpoint.extras, "inputs": list(map(str, self.inputs))}
        save_checkpoint(checkpoint_path(self.path, seed), checkpoint)
        self.save_data()

    def save_result(self, result: Mapping[str, object], states: Sequence[State]) -> None:
        files.save_json(self.path / RESULT, {"format": RESULT_FORMAT, **result})
        if find_spec("matplotlib"):
            histories = [state.history for state in states]
            draw = partial(draw_curves, histories=histories, metric=self.task.metric)
            files.write_atomically(self.path / CURVES, draw)
        self.save_data()

    def save_data(self) -> None:
        if self._unsaved is not None:
            save_own_data(self.path / DATA, self._unsaved, fingerprint=self.task.fingerprint)
        self.forget_data()

    def forget_data(self) -> None:
        self._unsaved = None


def identity_of(task: Task) -> Identity:
    return Identity(settings=asdict(task.settings), data=task.fingerprint, first_format=FORMAT)


def checkpoint_of(task: Task, state: State, *, identity: Identity) -> Checkpoint:
    return Checkpoint(task.kind, task.metric, identity, state, extras=task.checkpoint_extras())


def stored_origin(folder: Path) -> Origin | None:
    """How the run in ``folder`` began, if there is one."""
    if paths := checkpoint_paths(folder):
        identity = load_checkpoint(paths[0]).identity
        return Origin(identity["first_format"], identity["settings"])
    return None
