"""PASCAL VOC's matching and its two average precisions.

VOC adds 1 to every width and height, because its corners are whole pixels and include both ends.
Our continuous boxes hold that pixel already, so the plain IoU here is VOC's.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from detectors.boxes import overlaps
from detectors.metrics.truth import Truth
from detectors.structures import Prediction


@dataclass(frozen=True)
class Ranking:
    """One class's detections over all images, best first, without those of ignored objects."""

    scores: np.ndarray
    hits: np.ndarray
    objects: int

    def area_ap(self) -> float:
        """The area under the precision envelope (VOC 2010 and later)."""
        return float(self._envelope()[self.hits].sum() / self.objects)

    def eleven_point_ap(self) -> float:
        """The envelope's mean at recalls 0, 0.1, ..., 1 (VOC 2007), compared in whole numbers."""
        first = np.searchsorted(10 * np.cumsum(self.hits), np.arange(11) * self.objects)
        return float(np.append(self._envelope(), 0)[first].mean())

    def precisions_at(self, recalls: np.ndarray) -> np.ndarray:
        first = np.searchsorted(np.cumsum(self.hits) / self.objects, recalls)
        return np.append(self._envelope(), 0)[first]

    def _envelope(self) -> np.ndarray:
        precision = np.cumsum(self.hits) / np.arange(1, len(self.hits) + 1)
        return np.maximum.accumulate(precision[::-1])[::-1]


def rank(
    truths: Sequence[Truth], predictions: Sequence[Prediction], num_classes: int, iou: float
) -> list[Ranking]:
    """A ranking for each class. Equal scores keep the order in which they were given."""
    outcomes = [match(*image, iou) for image in zip(truths, predictions, strict=True)]
    hits, counted = (np.concatenate(part) for part in zip(*outcomes, strict=True))
    scores = np.concatenate([prediction.scores for prediction in predictions])
    labels = np.concatenate([prediction.labels for prediction in predictions])
    order = np.lexsort((-scores, labels))
    order = order[counted[order]]
    by_class = np.split(order, np.searchsorted(labels[order], np.arange(1, num_classes)))
    objects = np.concatenate([truth.labels[~truth.ignored] for truth in truths])
    counts = np.bincount(objects, minlength=num_classes).tolist()
    return [
        Ranking(scores[rows], hits[rows], count)
        for rows, count in zip(by_class, counts, strict=True)
    ]


def match(truth: Truth, found: Prediction, iou: float) -> tuple[np.ndarray, np.ndarray]:
    """Which detections are hits, and which count at all.

    A detection goes to the object of its class that it overlaps most, even if that one is taken.
    """
    hits = np.zeros(len(found.scores), bool)
    if len(truth.boxes) == 0:
        return hits, ~hits
    ious = overlaps(found.boxes, truth.boxes) * (found.labels[:, None] == truth.labels)
    nearest, close = ious.argmax(axis=1), ious.max(axis=1) > iou
    order = np.argsort(-found.scores, kind="stable")
    claims = order[close[order]]
    _, first_claims = np.unique(nearest[claims], return_index=True)
    hits[claims[first_claims]] = True
    return hits, ~(close & truth.ignored[nearest])
