"""Several images on one canvas: side by side (YOLOv4's mosaic), or blended (mixup)."""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from detectors.data.augment import Augmented
from detectors.data.images import Pixels

Draw = Callable[[Pixels], Augmented]  # one image, onto those pixels


def mosaic(draws: Sequence[Draw], onto: Pixels, rng: np.random.Generator) -> Augmented:
    """The four meet at a point in the middle half of the canvas."""
    height, width, _ = onto.shape
    x, y = (max(int(rng.uniform(0.25, 0.75) * side), 1) for side in (width, height))
    quarters = (0, 0, x, y), (x, 0, width, y), (0, y, x, height), (x, y, width, height)
    parts = []
    for draw, (x1, y1, x2, y2) in zip(
        draws, (quarters[i] for i in rng.permutation(4)), strict=True
    ):
        part, corner = draw(onto[y1:y2, x1:x2]), np.array([x1, y1, x1, y1], np.float32)
        parts.append(part._replace(boxes=part.boxes + corner, proposals=part.proposals + corner))
    return _joined(onto, parts, rng)


def mixup(first: Augmented, second: Augmented, rng: np.random.Generator) -> Augmented:
    """Nearly even shares, so that the objects of both count in full. Draws onto the first."""
    share = rng.beta(16, 16)
    first.pixels[:] = cv2.addWeighted(first.pixels, share, second.pixels, 1 - share, 0)
    return _joined(first.pixels, [first, second], rng)


def _joined(pixels: np.ndarray, parts: Sequence[Augmented], rng: np.random.Generator) -> Augmented:
    boxes, labels, crowd, proposals = (
        np.concatenate([getattr(part, key) for part in parts])
        for key in ("boxes", "labels", "crowd", "proposals")
    )
    window = np.array([0, 0, *pixels.shape[1::-1]], np.float32)
    return Augmented(pixels, boxes, labels, crowd, window, rng.permutation(proposals))
