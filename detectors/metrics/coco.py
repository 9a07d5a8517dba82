"""COCO's average precision over objects of all sizes, computed by hotcoco."""

from collections.abc import Sequence

import hotcoco
import numpy as np
from jaxtyping import Float

from detectors.metrics.truth import Truth
from detectors.structures import Prediction

MAX_DETECTIONS = 100  # per image and class


def corner_and_size(boxes: np.ndarray) -> np.ndarray:
    """COCO's x, y, width, height."""
    boxes = boxes.astype(float)
    return np.hstack([boxes[:, :2], boxes[:, 2:] - boxes[:, :2]])


def average_precisions(
    truths: Sequence[Truth], predictions: Sequence[Prediction], num_classes: int
) -> Float[np.ndarray, "10 classes"]:
    """AP at IoU 0.5, 0.55, ..., 0.95, with -1 for a class without objects."""
    evaluation = matched(truths, predictions, num_classes)
    evaluation.accumulate()
    assert evaluation.eval is not None
    # Axes: IoU, recall, class, size range, cap on detections.
    return np.asarray(evaluation.eval["precision"])[:, :, :, 0, 0].mean(axis=1)


def matched(
    truths: Sequence[Truth], predictions: Sequence[Prediction], num_classes: int
) -> hotcoco.COCOeval:
    """An image's id is its place, and a category's its label."""
    annotations: list[dict[str, object]] = []
    for image, truth in enumerate(truths):
        # Rounding undoes float32's error, which would decide overlaps that lie on a threshold.
        boxes = corner_and_size(truth.boxes).round(3).tolist()
        for box, label, ignored in zip(boxes, truth.labels.tolist(), truth.ignored, strict=True):
            annotations.append(
                {"id": len(annotations) + 1, "image_id": image, "category_id": label}
                | {"bbox": box, "area": box[2] * box[3], "iscrowd": int(ignored)}
            )
    expected = hotcoco.COCO(
        {
            "images": [{"id": image, "width": 0, "height": 0} for image in range(len(truths))],
            "categories": [{"id": label, "name": str(label)} for label in range(num_classes)],
            "annotations": annotations,
        }
    )
    rows = [
        np.column_stack(
            [
                np.full(len(found.scores), image),
                corner_and_size(found.boxes),
                found.scores,
                found.labels,
            ]
        )
        for image, found in enumerate(predictions)
    ]
    evaluation = hotcoco.COCOeval(expected, expected.load_res(np.concatenate(rows)), "bbox")
    evaluation.params.area_rng, evaluation.params.area_rng_lbl = [[0, 1e10]], ["all"]
    evaluation.params.max_dets = [MAX_DETECTIONS]
    evaluation.evaluate()
    return evaluation
