"""One HTML page on one run or several. It needs no other file, and runs no script."""

import base64
import io
import json
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import jinja2
import numpy as np
from PIL import Image

from detectors.boxes import overlaps
from detectors.data.records import Example
from detectors.engine.evaluation import Evaluation, stored_evaluation, truths_of
from detectors.errors import UserError
from detectors.files import read_json, read_lines, write_text
from detectors.metrics import analysis
from detectors.structures import Prediction
from detectors.studies import charts

_WORST_IMAGES, _PICTURE_SIDE = 8, 560
_MATRIX_CLASSES = 25  # the most frequent; a larger matrix cannot be read
_CURVES = {"loss": "training loss", "val/ap": "val AP", "val/ap50": "val AP50"}


@dataclass(frozen=True)
class Subject:
    """A work folder, or a folder that `eval` wrote."""

    folder: Path
    metrics: dict[str, Any]
    journal: list[dict[str, float]]
    evaluation: Evaluation | None
    remark: str = ""

    @classmethod
    def of(cls, folder: Path, evaluation: Evaluation) -> Subject:
        return cls(folder, evaluation.metrics, _read_journal(folder), evaluation)

    @classmethod
    def read(cls, folder: Path, data: Path | None = None) -> Subject:
        journal = _read_journal(folder)
        if not (folder / "metrics.json").exists():
            if not journal:
                raise UserError(f"{folder} has no metrics.json: give a work folder or eval's --out")
            return cls(folder, {}, journal, None, "The run has not finished.")
        metrics = read_json(folder / "metrics.json", dict[str, Any], "a run's scores")
        if "ap" not in metrics or "protocol" not in metrics:
            raise UserError(f"{folder / 'metrics.json'} holds no scores")
        try:
            return cls(folder, metrics, journal, stored_evaluation(folder, metrics, data))
        except UserError as error:
            remark = f"Without its data there are only scores. {error}. --data says where it is."
            return cls(folder, metrics, journal, None, remark)


class _Picture(NamedTuple):
    example: Example
    mistakes: int
    source: str
    truths: list[tuple[list[float], str, bool]]  # box, class, and whether it is ignored
    found: list[tuple[list[float], str, float, float]]  # box, class, score and IoU


def write_report(subjects: Sequence[Subject], path: Path) -> None:
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader("detectors.studies", "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    page = pages.get_template("report.html.jinja").render(
        runs=[{"subject": s, "details": s.evaluation and _details(s.evaluation)} for s in subjects],
        curves=_curves(subjects),
        size=(charts.WIDTH, charts.HEIGHT),
        resamples=analysis.RESAMPLES,
    )
    write_text(path, page)


def _read_journal(folder: Path) -> list[dict[str, float]]:
    path, entries = folder / "metrics.jsonl", []
    for line in read_lines(path) if path.exists() else []:
        with suppress(ValueError):  # a running trainer may be in the middle of it
            entries.append(json.loads(line))
    return entries


def _curves(subjects: Sequence[Subject]) -> list[charts.Chart]:
    terms = {key: None for s in subjects for e in s.journal for key in e if key.startswith("loss/")}
    curves = []
    for key, title in (_CURVES | {key: f"{key[5:]} loss" for key in terms}).items():
        logged = ([entry for entry in s.journal if key in entry] for s in subjects)
        series = {
            number: ([entry["step"] for entry in own], [entry[key] for entry in own])
            for number, own in enumerate(logged)
            if own
        }
        if series:
            curves.append(charts.chart(title, "step", series, 1 if "val/" in key else None))
    return curves


def _details(evaluation: Evaluation) -> dict[str, Any]:
    examples, predictions = evaluation.examples, evaluation.predictions
    classes = predictions[0].classes
    found = analysis.analyse(truths_of(examples), predictions, len(classes))
    frequency = found.confusion[:-1].sum(axis=1) + found.confusion[:, :-1].sum(axis=0)
    shown = sorted(i for i in np.argsort(-frequency)[:_MATRIX_CLASSES] if frequency[i])
    worst = np.argsort(np.negative(found.mistakes), kind="stable")[:_WORST_IMAGES]
    recalls = evaluation.metrics.get("proposal_recall", {})
    return {
        "analysis": found,
        "precision_curves": [
            charts.chart(name, "recall", {0: (analysis.RECALLS, precisions)}, 1)
            for name, precisions in zip(classes, found.precisions, strict=True)
            if precisions is not None
        ],
        "recall_curve": recalls
        and charts.chart(
            "recall", "proposals", {0: ([*map(int, recalls)], [*recalls.values()])}, 1
        ),
        "matrix_classes": [classes[label] for label in shown],
        "classes_left_out": np.count_nonzero(frequency) - len(shown),
        "matrix": found.confusion[np.ix_([*shown, -1], [*shown, -1])].tolist(),
        "pictures": [
            _picture(examples[row], predictions[row], found.mistakes[row], found.threshold.score)
            for row in worst.tolist()
            if found.mistakes[row] and examples[row].image.length
        ],
    }


def _picture(example: Example, found: Prediction, mistakes: int, score: float) -> _Picture:
    scale = min(_PICTURE_SIDE / max(example.image.width, example.image.height), 1)
    picture, jpeg = Image.fromarray(example.image.read(scale)), io.BytesIO()
    picture.thumbnail((_PICTURE_SIDE, _PICTURE_SIDE))
    picture.save(jpeg, "JPEG", quality=80)
    found = found.select(found.scores >= score)
    ious = overlaps(found.boxes, example.boxes) * (found.labels[:, None] == example.labels)
    names = [found.classes[label] for label in example.labels]
    columns = found.boxes.tolist(), found.names, found.scores, ious.max(axis=1, initial=0)
    return _Picture(
        example,
        mistakes,
        f"data:image/jpeg;base64,{base64.b64encode(jpeg.getvalue()).decode()}",
        list(zip(example.boxes.tolist(), names, example.difficult.tolist(), strict=True)),
        list(zip(*columns, strict=True)),
    )
