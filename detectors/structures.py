"""What passes between data, detectors and scorers.

Boxes are float32 x1, y1, x2, y2 in continuous pixels. Padding is marked by `valid`, and padded
rows may hold anything. Axes: n images, m object rows, k detection slots.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int, UInt8

MAX_SIDE = 8192  # of a canvas


class Canvas(NamedTuple):
    """The size of a network's input."""

    width: int
    height: int

    def __str__(self) -> str:
        return f"{self.width}x{self.height}"


class Batch(NamedTuple):
    """Training images on one canvas, with their objects in canvas pixels."""

    images: UInt8[Array, "n h w 3"]
    boxes: Float[Array, "n m 4"]
    labels: Int[Array, "n m"]
    valid: Bool[Array, "n m"]

    @classmethod
    def blank(cls, size: int, canvas: Canvas, rows: int) -> Batch:
        """Black images without objects, as NumPy arrays to fill in."""
        zeros: Any = np.zeros
        return cls(
            zeros((size, canvas.height, canvas.width, 3), np.uint8),
            zeros((size, rows, 4), np.float32),
            zeros((size, rows), np.int32),
            zeros((size, rows), bool),
        )


class Detections(NamedTuple):
    """A detector's fixed-size output in canvas pixels, best first."""

    boxes: Float[Array, "n k 4"]
    scores: Float[Array, "n k"]
    labels: Int[Array, "n k"]
    valid: Bool[Array, "n k"]


class Prediction(NamedTuple):
    """What was found in one image, in that image's own pixels, best first."""

    boxes: Float[np.ndarray, "k 4"]
    scores: Float[np.ndarray, " k"]
    labels: Int[np.ndarray, " k"]
    classes: tuple[str, ...]

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    def select(self, mask: np.ndarray) -> Prediction:
        return Prediction(self.boxes[mask], self.scores[mask], self.labels[mask], self.classes)
