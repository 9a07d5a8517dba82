"""A run's work folder: what it records, and who may write to it."""

import json
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from importlib import metadata
from pathlib import Path
from typing import Any, NamedTuple

import filelock
from ml_collections import ConfigDict

from detectors.config import base_config, flatten
from detectors.engine.checkpoints import Checkpoints
from detectors.engine.devices import compute_dtype
from detectors.errors import UserError
from detectors.files import write_json
from detectors.models.detector import Detector, build_detector
from detectors.structures import Canvas
from detectors.version import VERSION

FORMAT_VERSION = 1
RELATIVE = "@"  # starts a path from the work folder, which stays right when that is moved

_OUTPUTS = (
    "checkpoints",
    "pictures",
    "tensorboard",
    "metrics.json",
    "metrics.jsonl",
    "detections.json",
    "report.html",
)
# These change how a run proceeds and not what it learns, so they may differ when it resumes.
FREE_KEYS = {
    "data.workers",
    "train.images_per_pass",
    "train.log_every",
    "train.checkpoint_minutes",
}


def defaults_for(detector: Detector) -> dict[str, Any]:
    """By dotted key. A key that is newer than a stored config had this value there."""
    return flatten(base_config(detector.config_section(), {}))


def _versions() -> dict[str, str]:
    libraries = ("jax", "jaxlib", "flax", "optax", "orbax-checkpoint", "numpy")
    return {"jax-detectors": VERSION, "python": platform.python_version()} | {
        name: metadata.version(name) for name in libraries
    }


@dataclass(frozen=True)
class RunRecord:
    """The content of `run.json`: the config, and all that was derived from it and the data."""

    config: dict[str, Any]
    classes: list[str]
    model: dict[str, Any]  # the config's section, with what the data filled in
    canvas: tuple[int, int]  # width, height
    steps: int
    max_detections: int
    splits: dict[str, str]
    held_out: list[str] | None  # so that images added later cannot change which these are
    data_digest: str
    versions: dict[str, str] = field(default_factory=_versions)
    format_version: int = FORMAT_VERSION

    def detector(self) -> Detector:
        dtype = compute_dtype(self.config["train"]["precision"])
        return build_detector(self.model, len(self.classes), dtype, Canvas(*self.canvas))

    def differences(self, config: ConfigDict) -> dict[str, str]:
        """What keeps `config` from continuing this run, by key."""
        defaults = defaults_for(self.detector())
        before, now = json.loads(json.dumps([defaults | flatten(self.config), flatten(config)]))
        return {
            key: f"{key}: {before[key]!r} there, {now[key]!r} now"
            for key in sorted(before.keys() & now.keys() - FREE_KEYS)
            if before[key] != now[key]
        }


class Progress(NamedTuple):
    """What a work folder holds of an earlier run."""

    path: Path
    record: RunRecord | None
    finished: bool


class Workdir:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.latest = Checkpoints(path / "checkpoints" / "latest")
        self.best = Checkpoints(path / "checkpoints" / "best")
        self.pictures = path / "pictures"
        self._record = path / "run.json"

    @contextmanager
    def held(self) -> Iterator[None]:
        """Keeps other runs out. The system drops the lock if this process dies."""
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.path / ".lock").acquire(blocking=False)
        except filelock.Timeout as error:
            raise UserError(f"{self.path} is in use by another run") from error
        with lock:
            foreign = [name for name in _OUTPUTS if (self.path / name).exists()]
            if foreign and not self._record.exists():
                raise UserError(
                    f"{self.path} is no work folder, and its {foreign[0]} would be overwritten"
                )
            yield

    def read_record(self) -> RunRecord | None:
        if not self._record.exists():
            return None
        try:
            fields = json.loads(self._record.read_bytes())
            if fields["format_version"] <= FORMAT_VERSION:
                return RunRecord(**fields)
        except (ValueError, KeyError, TypeError) as error:
            raise UserError(f"{self._record} is damaged: {error!r}") from error
        raise UserError(
            f"{self._record} has format {fields['format_version']}: upgrade jax-detectors"
        )

    def resolved(self, text: str) -> str:
        return os.path.normpath(self.path / text[1:]) if text.startswith(RELATIVE) else text

    def progress(self) -> Progress:
        # A run that never reached a checkpoint has nothing to continue or to lose.
        began = self.latest.step is not None or self.best.step is not None
        record = self.read_record() if began else None
        return Progress(self.path, record, (self.path / "metrics.json").exists())

    def write_record(self, record: RunRecord) -> None:
        write_json(self._record, asdict(record))

    def final(self, record: RunRecord) -> Checkpoints:
        """The run's model: its last weights, or its best if it stops early."""
        stops_early = record.config["train"]["patience"] and self.best.step is not None
        return self.best if stops_early else self.latest
