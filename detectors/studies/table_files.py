"""The files in `experiments/tables/`. docs/studies.md describes their fields."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import msgspec
from ml_collections import ConfigDict

from detectors.config import flatten, load_config, overridden, spelled
from detectors.config.loading import SHIPPED
from detectors.errors import UserError, suggest
from detectors.files import read_lines
from detectors.metrics import HEADLINE

_TEST_KEYS = ("size", "proposals", "resize", "nms_iou", "max_detections", "model")


class Recipe(msgspec.Struct, forbid_unknown_fields=True):
    """A run to train, and how its model is then tested."""

    experiment: str = ""
    set: dict[str, Any] = {}
    test: dict[str, Any] = {}  # arguments of `Predictor.adjusted`; under `model`, its fields

    def config(self, overrides: Mapping[str, str]) -> ConfigDict:
        """The user's `overrides` come last, and those for another detector's fields are skipped."""
        own = {key: spelled(value) for key, value in flatten(self.set).items()}
        config = overridden(load_config(self.experiment), own)
        return overridden(config, {k: x for k, x in overrides.items() if k in flatten(config)})


class Priors(msgspec.Struct, forbid_unknown_fields=True):
    k: int = 9
    distance: str = "iou"  # or euclidean; or none, for Faster R-CNN's anchors


class Row(Recipe, forbid_unknown_fields=True, kw_only=True):
    name: str
    paper: float | list[float] = []  # in percent, for each of the table's metrics
    paper_speed: str = ""
    proposer: Recipe | None = None  # whose RPN gives the proposals in testing
    trains_on_proposer: bool = False  # and in training
    priors: Priors | None = None
    note: str = ""
    unavailable: str = ""  # why it cannot be run

    @property
    def paper_values(self) -> list[float]:
        return self.paper if isinstance(self.paper, list) else [self.paper]


class Table(Recipe, forbid_unknown_fields=True, kw_only=True):
    """Its recipe is where each row's starts."""

    title: str
    source: str
    rows: list[Row]
    metrics: list[str] = msgspec.field(default_factory=lambda: ["voc07_map"])
    note: str = ""


def shipped_tables() -> dict[str, Path]:
    return {path.stem: path for path in sorted((SHIPPED / "tables").glob("*.toml"))}


def read_table(name: str) -> Table:
    """Takes a shipped table's name, or a file."""
    path = shipped_tables().get(name, Path(name))
    if not path.is_file():
        raise UserError(f"{name}: no such table. {suggest(path.stem, shipped_tables())}")
    try:
        table = msgspec.toml.decode("\n".join(read_lines(path)), type=Table)
    except (msgspec.DecodeError, RecursionError) as error:
        raise UserError(f"{path}: {error}") from error
    if not table.rows:
        raise UserError(f"{path}: it has no rows")
    for row in table.rows:
        known = ("mean_iou",) if row.priors else HEADLINE
        for metric in set(table.metrics) - set(known):
            raise UserError(f"{path}: there is no metric {metric!r}. {suggest(metric, known)}")
        for key in (table.test | row.test).keys() - set(_TEST_KEYS):
            raise UserError(f"{path}: there is no test.{key}. {suggest(key, _TEST_KEYS)}")
        row.experiment = row.experiment or table.experiment
        row.set, row.test = flatten(table.set) | flatten(row.set), table.test | row.test
        if row.proposer:
            row.proposer.set = flatten(table.set) | flatten(row.proposer.set)
        if not (row.experiment or row.priors or row.unavailable):
            raise UserError(f"{path}: the row {row.name!r} names no experiment")
        if (path.parent / row.experiment).is_file():
            row.experiment = str(path.parent / row.experiment)
    return table
