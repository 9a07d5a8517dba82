"""A model's scores on one split of a dataset."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from detectors import drawing, metrics
from detectors.data.class_names import match_classes
from detectors.data.framing import Framing
from detectors.data.records import Dataset, Example
from detectors.data.splits import Split
from detectors.engine.predictor import DISPLAY_SCORE, Predictor
from detectors.engine.results import detections_file
from detectors.errors import UserError
from detectors.files import write_json
from detectors.structures import Canvas, Prediction

_PICTURES, _PICTURE_SIZE = 12, Canvas(400, 400)


@dataclass(frozen=True)
class Evaluation:
    metrics: dict[str, Any]
    category_ids: Sequence[int]
    examples: Sequence[Example]
    predictions: Sequence[Prediction]  # labelled with the dataset's classes

    def write(self, folder: Path) -> None:
        with detections_file(folder / "detections.json", self.category_ids) as add:
            for example, found in zip(self.examples, self.predictions, strict=True):
                add(example.image_id, example.file_name, found)
        write_json(folder / "metrics.json", self.metrics)

    def picture(self) -> Image.Image:
        """Predictions against the truth, on images from all through the split."""
        count = min(len(self.examples), _PICTURES)
        rows = np.linspace(0, len(self.examples) - 1, count, dtype=int)
        return drawing.contact_sheet([_draw(self.examples[i], self.predictions[i]) for i in rows])


def evaluate(model: Predictor, dataset: Dataset, split: Split) -> Evaluation:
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
    truths = [metrics.Truth(e.boxes, e.labels, e.difficult) for e in split.examples]
    figures = metrics.score(truths, predictions, classes, count_from=DISPLAY_SCORE)
    figures["protocol"] = {
        "data": str(dataset.path),
        "split": split.name,
        "smoke_test": dataset.smoke_test,
        "may_have_trained_on_it": model.record is None
        and len(model.classes) == 80
        and any("val2017" in example.image.path.parts for example in split.examples),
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
    } | figures["protocol"]
    category_ids = dataset.category_ids.get(split.name, dataset.category_ids["all"])
    return Evaluation(figures, category_ids, split.examples, predictions)


def _draw(example: Example, found: Prediction) -> Image.Image:
    image = example.image
    placement = Framing(_PICTURE_SIZE).place(image.width, image.height)
    pixels = placement.on_canvas(
        placement.visible_part(image.read(placement.size[0] / image.width))
    )
    shown = found._replace(boxes=placement.to_canvas(found.boxes)).select(
        found.scores >= DISPLAY_SCORE
    )
    return drawing.draw(pixels, shown, placement.to_canvas(example.boxes))
