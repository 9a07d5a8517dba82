"""The runs behind a table's rows. Rows and tables that need the same run share it."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from detectors.config import flatten, load_config
from detectors.data.framing import Framing
from detectors.data.records import Dataset
from detectors.engine.devices import describe_devices
from detectors.engine.evaluation import evaluate, spread_rows
from detectors.engine.loading import load
from detectors.engine.plan import Plan, open_data, plan_run
from detectors.engine.predictor import Predictor
from detectors.engine.workdir import FREE_KEYS, Workdir
from detectors.files import read_json, write_json
from detectors.models.priors import cluster_sizes, mean_iou
from detectors.models.rcnn.styles import STYLES
from detectors.structures import Canvas
from detectors.studies.table_files import Priors, Recipe

_TIMED_IMAGES = 10


@dataclass(frozen=True)
class Run:
    config: ConfigDict
    folder: Path
    test: Mapping[str, Any]

    @classmethod
    def of(cls, recipe: Recipe, overrides: Mapping[str, str], seed: int, home: Path) -> "Run":
        """Its folder is named after what differs from the experiment, however that was spelt."""
        config, usual = recipe.config(overrides), flatten(load_config(recipe.experiment))
        config.seed += seed
        changes = {k: x for k, x in flatten(config).items() if x != usual[k] and k not in FREE_KEYS}
        name = f"{Path(recipe.experiment).stem}-{_digest(changes)}"
        return cls(config, home / "runs" / name, recipe.test)

    @property
    def is_finished(self) -> bool:
        return (self.folder / "metrics.json").exists()

    def plan(self) -> Plan:
        """Refuses a finished run whose experiment or data has changed since."""
        return plan_run(self.config, open_data(self.config), Workdir(self.folder).progress())

    def scores(self, compute: bool) -> dict[str, Any] | None:
        if not self.test:
            return self._stored(self.folder / "metrics.json", None)

        def score() -> dict[str, Any]:
            plan = self.plan()
            return evaluate(self._model(), plan.dataset, plan.val).metrics

        return self._stored(self._path("scores"), score if compute else None)

    def speed(self, compute: bool) -> dict[str, Any] | None:
        """One decoded image at a time, with resizing and NMS."""

        def measure() -> dict[str, Any]:
            model, examples, timings = self._model(), self.plan().val.examples, []
            for row in spread_rows(len(examples), _TIMED_IMAGES):
                pixels = examples[row].image.read()
                model.predict(pixels)  # its canvas may need compiling
                start = time.perf_counter()
                model.predict(pixels)
                timings.append(time.perf_counter() - start)
            return {"seconds": median(timings), "device": describe_devices()}

        return self._stored(self._path("speed"), measure if compute else None)

    def _model(self) -> Predictor:
        return load(self.folder).adjusted(**self.test)

    def _path(self, kind: str) -> Path:
        return self.folder / "tests" / f"{kind}-{_digest(self.test)}.json"

    @staticmethod
    def _stored(path: Path, compute: Callable[[], Any] | None) -> dict[str, Any] | None:
        if compute and not path.exists():
            write_json(path, compute())
        return read_json(path, dict[str, Any], "a table's result") if path.exists() else None


def priors_score(priors: Priors, dataset: Dataset, seed: int) -> dict[str, Any]:
    """The mean IoU of the training boxes with their nearest prior."""
    tested = {e for name, split in dataset.splits.items() if name.startswith("test") for e in split}
    examples = [example for example in dataset.splits["all"] if example not in tested]
    if priors.distance == "none":
        sizes = Framing(Canvas(600, 600), "short_side").box_sizes(examples)
        centres = np.asarray(STYLES["caffe"].anchor_sizes((128, 256, 512), (0.5, 1, 2)))
    else:
        sizes = Framing(Canvas(416, 416), "stretch").box_sizes(examples)
        update = "median" if priors.distance == "iou" else "mean"
        centres = cluster_sizes(sizes, priors.k, seed, priors.distance, update)
    return {"mean_iou": mean_iou(sizes, centres)}


def _digest(settings: Mapping[str, Any]) -> str:
    return hashlib.sha256(json.dumps(settings, sort_keys=True).encode()).hexdigest()[:10]
