"""Where an image lies on the network's canvas, for its pixels and its boxes alike."""

from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from detectors.data.images import Pixels
from detectors.data.records import Example
from detectors.structures import Canvas

Boxes = Float[np.ndarray, "m 4"]

GREY = 128


def fit_scales(width: float, height: float, canvas: Canvas, resize: str) -> tuple[float, float]:
    """The horizontal and vertical scale at which an image just fits the canvas."""
    scales = canvas.width / width, canvas.height / height
    return scales if resize == "stretch" else (min(scales),) * 2


def box_sizes(examples: Sequence[Example], canvas: Canvas, resize: str) -> Float[np.ndarray, "m 2"]:
    """Widths and heights of the boxes that are trained on, in canvas pixels."""
    scales = [fit_scales(e.image.width, e.image.height, canvas, resize) for e in examples]
    boxes = [example.boxes[~example.difficult] for example in examples]
    corners = np.concatenate(boxes)
    return (corners[:, 2:] - corners[:, :2]) * np.repeat(scales, list(map(len, boxes)), axis=0)


@dataclass(frozen=True)
class Placement:
    """A rectangle of whole canvas pixels that the image fills. It may reach past the canvas."""

    canvas: Canvas
    original: tuple[int, int]  # width, height
    size: tuple[int, int]
    corner: tuple[int, int]  # x, y
    flipped: bool = False

    @classmethod
    def centred(cls, width: int, height: int, canvas: Canvas, resize: str) -> "Placement":
        scale_x, scale_y = fit_scales(width, height, canvas, resize)
        size = (max(round(width * scale_x), 1), max(round(height * scale_y), 1))
        corner = (canvas.width - size[0]) // 2, (canvas.height - size[1]) // 2
        return cls(canvas, (width, height), size, corner)

    def visible_part(self, pixels: Pixels) -> Pixels:
        """What the canvas shows of `pixels`, which hold the whole image at any resolution."""
        resized = cv2.resize(pixels, self.size, interpolation=cv2.INTER_LINEAR)
        resized = cv2.flip(resized, 1) if self.flipped else resized
        (x, y), (width, height) = self.corner, self.canvas
        return resized[max(-y, 0) : max(height - y, 0), max(-x, 0) : max(width - x, 0)]

    def on_canvas(self, visible: Pixels) -> Pixels:
        canvas = np.full((self.canvas.height, self.canvas.width, 3), GREY, np.uint8)
        x, y = np.maximum(self.corner, 0)
        canvas[y : y + visible.shape[0], x : x + visible.shape[1]] = visible
        return canvas

    def to_canvas(self, boxes: Boxes) -> Boxes:
        return (self._mirror(boxes) * self._scales + self.corner * 2).astype(np.float32)

    def to_original(self, boxes: Boxes) -> Boxes:
        """The inverse of `to_canvas`, clipped to the image."""
        boxes = self._mirror((boxes - self.corner * 2) / self._scales)
        return np.clip(boxes, 0, self.original * 2).astype(np.float32)

    @property
    def _scales(self) -> np.ndarray:
        return np.divide(self.size * 2, self.original * 2)

    def _mirror(self, boxes: Boxes) -> Boxes:
        if not self.flipped:
            return boxes
        x1, y1, x2, y2 = boxes.T
        return np.stack([self.original[0] - x2, y1, self.original[0] - x1, y2], axis=-1)
