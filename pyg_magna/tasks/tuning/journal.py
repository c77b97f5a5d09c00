"""The file in which Optuna records a search."""

import json
import os
from pathlib import Path
from typing import Any

from optuna.storages.journal import JournalFileBackend

from pyg_magna.tasks.training.files import locked


class Journal(JournalFileBackend):
    """Optuna's journal file, safe against a full disk and a kill.

    Optuna's own writer would append to a half-written line, which makes the file unreadable, and
    its lock outlives a killed process.
    """

    def __init__(self, path: Path) -> None:
        super().__init__(str(path))
        self.path = path

    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        lines = "".join(json.dumps(log, separators=(",", ":")) + "\n" for log in logs)
        with locked(self.path.with_name(".journal.lock"), wait=True):
            self._drop_unfinished_line()
            try:
                with self.path.open("ab") as file:
                    file.write(lines.encode())
                    file.flush()
                    os.fsync(file.fileno())
            except OSError as error:
                self._drop_unfinished_line()
                raise OSError(error.errno, error.strerror, str(self.path)) from error

    def _drop_unfinished_line(self) -> None:
        with self.path.open("r+b") as file:
            file.seek(max(0, self.path.stat().st_size - 1))
            if file.read(1) not in (b"", b"\n"):
                file.seek(0)
                file.truncate(file.read().rfind(b"\n") + 1)
