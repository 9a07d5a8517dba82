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
from detectors.data.detections import Imported, read_detections
from detectors.data.formats import read_dataset
from detectors.data.framing import Framing
from detectors.data.records import Dataset, Example, Id, is_labelled
from detectors.data.splits import HELD_OUT, Split, named_split
from detectors.engine.results import detections_file
from detectors.errors import UserError
from detectors.files import read_json, write_json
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
    for found in model.predict_together(
        [example.image for example in split.examples], model.min_score
    ):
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
        "proposals": str(model.proposal_source) if any(model.detector.proposal_counts) else None,
        "classes_only_in_model": [model.classes[i] for i in np.flatnonzero(translation < 0)],
        "classes_only_in_data": [name for i, name in enumerate(classes) if i not in translation],
    }
    return _scored(dataset, split, predictions, voc_iou, protocol)


def evaluate_imported(
    imported: Imported, dataset: Dataset, split: Split, voc_iou: float
) -> Evaluation:
    protocol = {
        "detections": str(imported.source.resolve()),
        "box_format": imported.box_format,
        "classes_only_in_model": imported.unknown_classes,
    }
    return _scored(dataset, split, imported.predictions, voc_iou, protocol)


def stored_evaluation(folder: Path, figures: dict[str, Any], data: Path | None) -> Evaluation:
    """What training or `eval` left in `folder`, with its dataset read again."""
    protocol, run = figures["protocol"], folder / "run.json"
    record = read_json(run, dict[str, Any], "a run's record") if run.exists() else {}
    names = protocol.get("names") and Path(protocol["names"])
    box_format = protocol.get("box_format", "xyxy")
    dataset = read_dataset(
        data or Path(protocol["data"]), "step" in protocol, names, (), box_format
    )
    dataset = dataset.with_classes(list(figures["per_class"]))
    if protocol["split"] == HELD_OUT:
        held_out = set(protocol.get("held_out") or record.get("held_out") or ())
        split = Split(HELD_OUT, [e for e in dataset.splits["all"] if e.file_name in held_out])
    else:
        split = named_split(dataset, protocol["split"])
    objects = sum(int(np.sum(~example.difficult)) for example in split.examples)
    if (len(split.examples), objects) != (protocol["images"], figures["objects"]):
        raise UserError(f"{dataset.path} has changed since it was scored")
    source = Path(protocol.get("detections", folder / "detections.json"))
    predictions = read_detections(source, dataset, split, box_format).predictions
    return Evaluation(figures, dataset.ids_in(split.name), split.examples, predictions)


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
    data |= {"names": str(dataset.names_file)} if dataset.names_file else {}
    held_out = {"held_out": [e.file_name for e in examples]} if split.name == HELD_OUT else {}
    figures["protocol"] = data | protocol | figures["protocol"] | held_out
    return Evaluation(figures, dataset.ids_in(split.name), examples, predictions)
