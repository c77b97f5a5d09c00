"""The Optuna study behind ``tune``, and its folder."""

import json
import math
import statistics
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from pathlib import Path

import optuna
from optuna.storages import JournalStorage
from optuna.trial import TrialState

from pyg_magna.errors import UsageError
from pyg_magna.tasks.settings.shared import Values
from pyg_magna.tasks.setup import Origin
from pyg_magna.tasks.training import files, format_1
from pyg_magna.tasks.tuning.journal import Journal
from pyg_magna.tasks.tuning.space import Space, changes_of, draws
from pyg_magna.tasks.tuning.trials import Trials

JOURNAL, PRESET = "trials.log", "preset.json"
FORMAT = 3


@contextmanager
def _quietly() -> Iterator[None]:
    """Optuna's log level is process-wide, so it is put back afterwards."""
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    try:
        yield
    finally:
        optuna.logging.set_verbosity(verbosity)


class Search:
    """A search in a folder, which several processes may work on at once.

    The first trial is the preset itself. After each seed but the last, Optuna's percentile pruner
    compares the trial's best running mean so far with the running means, after as many seeds, of
    the trials that completed all their seeds. Below their 75th percentile, the trial stops. Only a
    completed trial can win, so one lucky seed cannot.
    """

    def __init__(self, folder: Path, trials: Trials, *, space: Space, seeds: int) -> None:
        self.folder, self.trials, self.draws, self.seeds = folder, trials, draws(space), seeds
        self.preset = folder / PRESET
        identity = {
            "settings": trials.setup.settings.without_defaults(),
            "data": trials.task.fingerprint,
            "space": space,
            "seeds": seeds,
            "objective": trials.objective,
        }
        try:
            self.identity = json.loads(json.dumps(identity))  # As the journal gives it back.
        except TypeError as error:
            raise UsageError(f"a search can store only JSON values as options: {error}") from None

        files.make_folder(folder)
        with self._locked():
            if self.preset.exists() and not (folder / JOURNAL).exists():
                raise UsageError(
                    f"{folder} holds a {PRESET} without its search; choose another --out"
                )
            files.remove_partial_files(folder, PRESET)
            self.study = _open_study(folder)
            if self.count_finished() == 0:  # There is nothing to lose yet.
                self.study.set_user_attr("identity", self.identity | {"format": FORMAT})
            self._check_identity()

    def count_finished(self) -> int:
        return _count_finished(self.study)

    @_quietly()
    def run_trial(self) -> None:
        is_first = self.count_finished() == 0
        trial, started = self.study.ask(), time.perf_counter()
        # Seeded per trial, so that a resumed search and parallel workers repeat no draws.
        self.study.sampler = optuna.samplers.TPESampler(
            seed=trial.number, multivariate=True, n_startup_trials=15
        )
        if not is_first:
            for name, draw in self.draws.items():
                draw(trial, name)
        try:
            score = self._score(trial)
            trial.set_user_attr("seconds", time.perf_counter() - started)
            with self._locked():
                self._check_identity()  # Another search may have taken the folder meanwhile.
                state = TrialState.PRUNED if score is None else TrialState.COMPLETE
                self.study.tell(trial, values=score, state=state)
        except BaseException:
            self.study.tell(trial, state=TrialState.FAIL, skip_if_finished=True)
            raise

    def save_best(self) -> float | None:
        """Write the best completed trial, if there is one, as a preset. Returns its score."""
        with self._locked():  # Or a slower process could replace it with an older best.
            complete = self.study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
            if not complete:
                return None
            best = max(complete, key=lambda trial: trial.values[0])
            score, objective = best.values[0], self.trials.objective
            note = f"Chosen on validation data: {objective} {score:.4f} over {self.seeds} seeds."
            settings = self.trials.settings(changes_of(best.params)).without_defaults()
            settings |= self.trials.task.tuned_changes()
            files.save_json(self.preset, {"note": note, "complete": True} | settings)
        return score

    def _score(self, trial: optuna.Trial) -> float | None:
        """The trial's mean over all seeds, or ``None`` if it was pruned or diverged."""
        scores: list[float] = []
        for seed in range(self.seeds):
            try:
                scores.append(self.trials.score(changes_of(trial.params), seed=seed))
            except FloatingPointError:
                trial.report(-math.inf, step=seed)
                return None
            trial.report(statistics.fmean(scores), step=seed)
            if seed + 1 < self.seeds and trial.should_prune():
                return None
        return statistics.fmean(scores)

    def _check_identity(self) -> None:
        stored = _identity(self.study, self.folder)
        if stored.get("format") == 1:
            stored["settings"] = format_1.own_settings(stored["settings"], self.trials.task.kind)
        if changed := [name for name, value in self.identity.items() if stored.get(name) != value]:
            raise UsageError(
                f"{self.folder} holds a search with different {', '.join(changed)}; "
                "choose another --out"
            )

    def _locked(self) -> AbstractContextManager[None]:
        return files.locked(self.folder / ".search.lock", wait=True)


def stored_origin(folder: Path) -> Origin | None:
    """How the search in ``folder`` began, if it has finished a trial."""
    if not (folder / JOURNAL).is_file():
        return None
    study = _open_study(folder)
    stored = _identity(study, folder)
    begun = "format" in stored and _count_finished(study) > 0
    return Origin(stored["format"], stored["settings"]) if begun else None


def _count_finished(study: optuna.Study) -> int:
    return len(study.get_trials(deepcopy=False, states=[TrialState.COMPLETE, TrialState.PRUNED]))


@_quietly()
def _open_study(folder: Path) -> optuna.Study:
    try:
        return optuna.create_study(
            storage=JournalStorage(Journal(folder / JOURNAL)),
            study_name="tune",
            direction="maximize",
            pruner=optuna.pruners.PercentilePruner(25, n_startup_trials=1),
            load_if_exists=True,
        )
    except (ValueError, KeyError, TypeError, AssertionError) as error:
        raise UsageError(f"{folder / JOURNAL} is not a readable search: {error!r}") from error


def _identity(study: optuna.Study, folder: Path) -> Values:
    stored = study.user_attrs.get("identity", {})
    if stored.get("format", FORMAT) > FORMAT:
        raise UsageError(
            f"{folder} has format {stored['format']}; this release reads up to {FORMAT}, so upgrade"
        )
    return stored
