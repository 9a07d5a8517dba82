"""A sweep's folder: its Optuna study, and which worker holds which trial.

A worker holds a trial by a file lock, which the system drops if the worker dies. So a trial that
is marked as running, and whose lock is free, was interrupted.
"""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import filelock
import msgspec
import optuna
from optuna.storages.journal import JournalFileBackend, JournalStorage
from optuna.trial import TrialState

from detectors.errors import UserError
from detectors.files import read_json, write_json
from detectors.studies.space import Space, grid_of

FORMAT_VERSION = 1

_STUDY = "sweep"
_TRIALS_BEFORE_PRUNING, _TRIALS_BEFORE_TPE = 3, 6


class Settings(msgspec.Struct, frozen=True):
    """The content of `sweep.json`."""

    config: dict[str, Any]  # by dotted key
    space: Space
    sampler: str
    seeds: int
    prune: bool
    data_digest: str
    format_version: int = FORMAT_VERSION


class Outcome(NamedTuple):
    number: int
    values: dict[str, str]
    state: str  # finished, pruned, diverged, out of memory, failed, or running
    scores: list[float]  # for each seed; of a pruned trial, its last


class Claim(NamedTuple):
    trial: optuna.Trial
    values: dict[str, str]
    folder: Path


class Trials:
    def __init__(self, folder: Path, settings: Settings, defaults: dict[str, Any]) -> None:
        """`defaults` stand in for the config's keys that a stored sweep lacks."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        self.folder, self.settings, self._failed = folder, settings, set[int]()
        self.grid = grid_of(settings.space) if settings.sampler == "grid" else None
        folder.mkdir(parents=True, exist_ok=True)
        # Optuna's own lock would outlive a killed worker.
        lock: Any = filelock.FileLock(folder / ".study.lock")
        self.lock = lock
        with self.lock:
            self._check_or_record(defaults)
            self._storage = JournalStorage(JournalFileBackend(str(folder / "study.log"), lock))
            optuna.create_study(
                storage=self._storage, study_name=_STUDY, direction="maximize", load_if_exists=True
            )

    @contextmanager
    def next_claim(self, count: int) -> Iterator[Claim | None]:
        """An interrupted trial, or else a new one while there are fewer than `count`."""
        with self.lock:
            trials = self._study().get_trials(deepcopy=False)
            numbers = [trial.number for trial in trials if trial.state == TrialState.RUNNING]
            numbers = [number for number in numbers if number not in self._failed]
            numbers += [len(trials)] * (len(trials) < count)
            number, held = next(((n, h) for n in numbers if (h := self._hold(n))), (0, None))
            claim = self._claim(number, is_new=number == len(trials)) if held else None
        try:
            yield claim
        finally:
            if held:
                held.release()

    def finish(self, trial: optuna.Trial, state: str, scores: list[float]) -> None:
        with self.lock:
            trial.set_user_attr("outcome", [state, scores])
            if state == "finished":
                trial.study.tell(trial, sum(scores) / len(scores))
            elif state == "failed":  # its cause may be mended, so the next command tries it again
                self._failed.add(trial.number)
            else:  # not as failed, or TPE would not learn to stay away
                trial.study.tell(trial, state=TrialState.PRUNED)

    def outcomes(self) -> list[Outcome]:
        """Best first."""
        outcomes = [
            Outcome(t.number, t.user_attrs["values"], *t.user_attrs.get("outcome", ("running", [])))
            for t in self._study().get_trials(deepcopy=False)
            if "values" in t.user_attrs
        ]
        return sorted(
            outcomes, key=lambda o: (o.state != "finished", -sum(o.scores) / max(len(o.scores), 1))
        )

    def _folder_of(self, number: int) -> Path:
        return self.folder / "trials" / f"{number:03}"

    def _hold(self, number: int) -> filelock.BaseFileLock | None:
        self._folder_of(number).mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self._folder_of(number) / ".claim.lock")
        try:
            lock.acquire(blocking=False)
        except filelock.Timeout:
            return None
        return lock

    def _claim(self, number: int, is_new: bool) -> Claim:
        study = self._study(number)
        if is_new:
            trial = study.ask()
        else:
            study_id = self._storage.get_study_id_from_name(_STUDY)
            trial_id = self._storage.get_trial_id_from_study_id_trial_number(study_id, number)
            trial = optuna.Trial(study, trial_id)
        # A value that was drawn before is given again.
        values = {key: choices.draw(trial, key) for key, choices in self.settings.space.items()}
        trial.set_user_attr("values", values)
        trial.set_user_attr("outcome", ["running", []])
        return Claim(trial, values, self._folder_of(number))

    def _study(self, number: int = 0) -> optuna.Study:
        """A trial's draw follows from its number, and not from which worker makes it."""
        seed = (self.settings.config["seed"] * 1_000_003 + number) % 2**32
        sampler: optuna.samplers.BaseSampler = optuna.samplers.RandomSampler(seed)
        if self.grid:
            sampler = _GridPoint(self.grid[number])
        elif self.settings.sampler == "tpe":
            sampler = optuna.samplers.TPESampler(n_startup_trials=_TRIALS_BEFORE_TPE, seed=seed)
        # Not in the first third of a run, where low rates always trail.
        pruner = optuna.pruners.MedianPruner(_TRIALS_BEFORE_PRUNING, n_warmup_steps=33)
        return optuna.load_study(
            study_name=_STUDY, storage=self._storage, sampler=sampler, pruner=pruner
        )

    def _check_or_record(self, defaults: dict[str, Any]) -> None:
        path, now = self.folder / "sweep.json", json.loads(msgspec.json.encode(self.settings))
        if not path.exists():
            if taken := [*self.folder.glob("run.json"), *self.folder.glob("results.*")]:
                raise UserError(f"{self.folder} is no sweep's folder: it has {taken[0].name}")
            write_json(path, now)
        before = read_json(path, dict[str, Any], "a sweep's settings")
        if before.get("format_version", 0) > FORMAT_VERSION:
            raise UserError(f"{path} has format {before['format_version']}: upgrade jax-detectors")
        # The order of a grid's keys decides which trial is which.
        before, now = (
            x.pop("config", {}) | x | {"keys": [*x.get("space", ())]} for x in (before, now)
        )
        before = json.loads(json.dumps(defaults)) | before
        differences = [
            f"{key}: {before[key]!r} there, {now[key]!r} now"
            for key in sorted(before.keys() & now.keys())
            if before[key] != now[key]
        ]
        if differences:
            raise UserError(
                "\n  ".join([f"{self.folder} holds another sweep:", *differences])
                + "\nChoose another --workdir, or delete that one."
            )


class _GridPoint(optuna.samplers.RandomSampler):
    def __init__(self, values: dict[str, str]) -> None:
        super().__init__()
        self._values = values

    def sample_independent(self, study: Any, trial: Any, name: str, distribution: Any) -> str:
        return self._values[name]
