"""The scores of a model, or of another tool's detections, on one split of a dataset."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
from PIL import Image

from detectors import drawing, metrics
from detectors.data.class_names import match_classes
from detectors.data.detections import Imported
from detectors.data.framing import Framing
from detectors.data.records import Dataset, Example, Id, is_labelled
from detectors.data.splits import Split
from detectors.engine.results import detections_file
from detectors.errors import UserError
from detectors.files import write_json
from detectors.structures import DISPLAY_SCORE, Canvas, Prediction

if TYPE_CHECKING:  # scoring a file needs no JAX
    from detectors.engine.predictor import Predictor

_PICTURES, _PICTURE_SIZE = 12, Canvas(400, 400)


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]  # the protocol alone, where labels are withheld
    category_ids: Sequence[Id]
    examples: Sequence[Example]
    predictions: Sequence[Prediction]  # labelled with the dataset's classes

    def write(self, folder: Path) -> None:
        with detections_file(folder / "detections.json", self.category_ids) as add:
            for example, found in zip(self.examples, self.predictions, strict=True):
                add(example.image_id, example.file_name, found)
        write_json(folder / "metrics.json", self.metrics)

    def picture(self) -> Image.Image:
        """Predictions against the truth, on images from all through the split."""
        pictures = []
        for row in spread_rows(len(self.examples)):
            example, found = self.examples[row], self.predictions[row]
            shown = found.select(found.scores >= DISPLAY_SCORE)
            pictures.append(thumbnail(example, shown, example.boxes))
        return drawing.contact_sheet(pictures)


def evaluate(model: Predictor, dataset: Dataset, split: Split, voc_iou: float = 0.5) -> Evaluation:
    """Classes are matched by name. One that the model lacks scores 0."""
    classes = dataset.classes
    translation = np.array(match_classes(model.classes, classes))
    if translation.max() < 0:
        raise UserError(
            f"no class of the model ({', '.join(model.classes)}) "
            f"is in {dataset.path} ({', '.join(classes)})"
        )
    predictions = []
    for found in model.predict([example.image for example in split.examples], model.min_score):
        labels = translation[found.labels]
        predictions.append(found._replace(labels=labels, classes=classes).select(labels >= 0))
    protocol = {
        "may_have_trained_on_it": model.record is None
        and len(model.classes) == 80
        and any("val2017" in str(example.image.path) for example in split.examples),
        "step": model.step,
        "canvas": str(model.framing),
        "resize": model.resize,
        "precision": np.dtype(model.detector.dtype).name,
        "min_score": model.min_score,
        "nms_iou": model.nms_iou,
        "max_detections": model.max_detections,
        "caps": {key: getattr(model.detector, key) for key in model.detector.CAPS},
        "classes_only_in_model": [model.classes[i] for i in np.flatnonzero(translation < 0)],
        "classes_only_in_data": [name for i, name in enumerate(classes) if i not in translation],
    }
    return _scored(dataset, split, predictions, voc_iou, protocol)


def evaluate_imported(
    imported: Imported, source: Path, dataset: Dataset, split: Split, voc_iou: float
) -> Evaluation:
    protocol = {"detections": str(source), "classes_only_in_model": imported.unknown_classes}
    return _scored(dataset, split, imported.predictions, voc_iou, protocol)


def truths_of(examples: Sequence[Example]) -> list[metrics.Truth]:
    return [metrics.Truth(e.boxes, e.labels, e.difficult) for e in examples]


def spread_rows(count: int, most: int = _PICTURES) -> list[int]:
    return np.linspace(0, count - 1, min(count, most), dtype=int).tolist()


def thumbnail(
    example: Example, found: Prediction, truth: np.ndarray | None = None, **style: Any
) -> Image.Image:
    image = example.image
    placement = Framing(_PICTURE_SIZE).place(image.width, image.height)
    pixels = placement.visible_part(image.read(placement.size[0] / image.width))
    shown = found._replace(boxes=placement.to_canvas(found.boxes))
    truth = None if truth is None else placement.to_canvas(truth)
    return drawing.draw(placement.on_canvas(pixels), shown, truth, **style)


def _scored(
    dataset: Dataset,
    split: Split,
    predictions: Sequence[Prediction],
    voc_iou: float,
    protocol: dict[str, Any],
) -> Evaluation:
    examples = split.examples
    figures: dict[str, Any] = {"protocol": {"images": len(examples)}}
    if is_labelled(examples):
        # COCO's own scorer breaks ties between equal scores by image id.
        ids = [e.image_id if isinstance(e.image_id, int) else 0 for e in examples]
        order = sorted(range(len(examples)), key=ids.__getitem__)
        truths, found = truths_of([examples[i] for i in order]), [predictions[i] for i in order]
        figures = metrics.score(truths, found, dataset.classes, voc_iou, DISPLAY_SCORE)
    data = {"data": str(dataset.path), "split": split.name, "smoke_test": dataset.smoke_test}
    figures["protocol"] = data | protocol | figures["protocol"]
    return Evaluation(figures, dataset.ids_in(split.name), examples, predictions)
