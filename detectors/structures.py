"""What passes between data, detectors and scorers.

Boxes are float32 x1, y1, x2, y2 in continuous pixels. Padding is marked by `valid`, and padded
rows may hold anything. Axes: n images, m object rows, k detection slots, p proposals.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from jaxtyping import Array, Bool, Float, Int, UInt8

MAX_SIDE = 8192  # of a canvas
DISPLAY_SCORE = 0.25  # the lowest that is drawn or counted, unless another is asked for
RESIZE_MODES = ("letterbox", "stretch", "short_side")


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
    crowd: Bool[Array, "n m"]  # rows that are no objects, and whose insides are no background
    windows: Float[Array, "n 4"]  # the part of the canvas that each image fills
    proposals: Float[Array, "n p 4"] | None = None  # spare rows have no area

    @classmethod
    def blank(
        cls, size: int, canvas: Canvas, rows: int, proposals: int = 0, pixels: Any = np.zeros
    ) -> Batch:
        """Images without objects, as NumPy arrays to fill in. `pixels` makes the images'."""
        zeros: Any = np.zeros
        return cls(
            pixels((size, canvas.height, canvas.width, 3), np.uint8),
            zeros((size, rows, 4), np.float32),
            zeros((size, rows), np.int32),
            zeros((size, rows), bool),
            zeros((size, rows), bool),
            zeros((size, 4), np.float32) + np.array([0, 0, *canvas], np.float32),
            zeros((size, proposals, 4), np.float32) if proposals else None,
        )


class Detections(NamedTuple):
    """A detector's fixed-size output in canvas pixels, best first."""

    boxes: Float[Array, "n k 4"]
    scores: Float[Array, "n k"]
    labels: Int[Array, "n k"]
    valid: Bool[Array, "n k"]
    proposals: Float[Array, "n p 4"] | None = None  # of a first stage; spare rows have no area


class Prediction(NamedTuple):
    """What was found in one image, in that image's own pixels, best first."""

    boxes: Float[np.ndarray, "k 4"]
    scores: Float[np.ndarray, " k"]
    labels: Int[np.ndarray, " k"]
    classes: tuple[str, ...]
    proposals: Float[np.ndarray, "p 4"] | None = None

    @property
    def names(self) -> list[str]:
        return [self.classes[label] for label in self.labels]

    def __repr__(self) -> str:
        width = max(map(len, self.names), default=0)
        lines = [
            f"  {name:<{width}}  {score:.3f}  ({', '.join(f'{x:.1f}' for x in box)})"
            for name, score, box in zip(self.names, self.scores, self.boxes, strict=True)
        ]
        title = f"{len(lines)} object{'s' * (len(lines) != 1)}"
        return "\n".join([f"{title}: class, score, (x1, y1, x2, y2)", *lines]) if lines else title

    def select(self, mask: np.ndarray) -> Prediction:
        return self._replace(
            boxes=self.boxes[mask], scores=self.scores[mask], labels=self.labels[mask]
        )
