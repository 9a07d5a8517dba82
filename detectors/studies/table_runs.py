"""The runs behind a table's rows. Rows and tables that need the same run share it."""

import hashlib
import json
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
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
from detectors.engine.stages import stages_of
from detectors.engine.workdir import FREE_KEYS, RELATIVE, Workdir
from detectors.errors import UserError
from detectors.files import read_json, write_json
from detectors.models.priors import cluster_sizes, mean_iou
from detectors.models.rcnn.styles import STYLES
from detectors.structures import Canvas
from detectors.studies.table_files import Priors, Recipe, Row

_TIMED_IMAGES = 10


@dataclass(frozen=True)
class Run:
    config: ConfigDict
    folder: Path
    test: Mapping[str, Any]
    proposer: Run | None = None

    @classmethod
    def of(cls, recipe: Recipe, overrides: Mapping[str, str], seed: int, home: Path) -> Run:
        """Its folder is named after what differs from the experiment, however that was spelt."""
        config, usual = recipe.config(overrides), flatten(load_config(recipe.experiment))
        config.seed += seed
        proposer = None
        if isinstance(recipe, Row) and recipe.proposer:
            proposer = cls.of(recipe.proposer, overrides, seed, home)
            if recipe.trains_on_proposer:
                config.data.proposals = f"{RELATIVE}../{proposer.folder.name}"
        changes = {k: x for k, x in flatten(config).items() if x != usual[k] and k not in FREE_KEYS}
        name = f"{Path(recipe.experiment).stem}-{_digest(changes)}"
        return cls(config, home / "runs" / name, recipe.test, proposer)

    @property
    def needed(self) -> list[Run]:
        """In the order of their training."""
        return [self.proposer, self] if self.proposer else [self]

    @property
    def is_finished(self) -> bool:
        return (self.folder / "metrics.json").exists()

    def plans(self) -> list[Plan]:
        """For each stage. Refuses a finished run whose experiment or data has changed since."""
        dataset, stages = open_data(self.config), stages_of(self.config, self.folder)
        return [plan_run(own, dataset, Workdir(folder).progress()) for _, own, folder in stages]

    def scores(self, compute: bool) -> dict[str, Any] | None:
        if not (self.test or self.proposer):
            return self._stored(self.folder / "metrics.json", None)

        def score() -> dict[str, Any]:
            plan = self.plans()[-1]
            return evaluate(self._model(), plan.dataset, plan.val).metrics

        return self._stored(self._path("scores"), score if compute else None)

    def speed(self, compute: bool) -> dict[str, Any] | None:
        """One decoded image at a time, with resizing and NMS."""

        def measure() -> dict[str, Any]:
            model, examples, timings = self._model(), self.plans()[-1].val.examples, []
            for row in spread_rows(len(examples), _TIMED_IMAGES):
                pixels = examples[row].image.read()
                model.predict(pixels)  # its canvas may need compiling
                start = time.perf_counter()
                model.predict(pixels)
                timings.append(time.perf_counter() - start)
            return {"seconds": median(timings), "device": describe_devices()}

        return self._stored(self._path("speed"), measure if compute else None)

    def _model(self) -> Predictor:
        model = self.as_tested(load(self.folder))
        return model.adjusted(proposal_source=self.proposer and self.proposer._model())

    def as_tested(self, model: Predictor) -> Predictor:
        test = dict(self.test)
        try:
            detector = model.detector.clone(**test.pop("model", {}))
        except TypeError as error:
            raise UserError(f"test.model: {error}") from error
        return replace(model, detector=detector).adjusted(**test)

    def _path(self, kind: str) -> Path:
        source = (
            {"proposer": [self.proposer.folder.name, self.proposer.test]} if self.proposer else {}
        )
        return self.folder / "tests" / f"{kind}-{_digest({**self.test, **source})}.json"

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
