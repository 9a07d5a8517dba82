"""Where an image lies on the network's square canvas, for its pixels and its boxes alike."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from detectors.data.images import Pixels

Boxes = Float[np.ndarray, "m 4"]

GREY = 128


def fit_scales(width: float, height: float, side: int, resize: str) -> tuple[float, float]:
    """The horizontal and vertical scale at which an image just fits the canvas."""
    if resize == "stretch":
        return side / width, side / height
    return (side / max(width, height),) * 2


@dataclass(frozen=True)
class Placement:
    """A rectangle of whole canvas pixels that the image fills. It may reach past the canvas."""

    side: int
    original: tuple[int, int]  # width, height
    size: tuple[int, int]
    corner: tuple[int, int]  # x, y
    flipped: bool = False

    @classmethod
    def centred(cls, width: int, height: int, side: int, resize: str) -> "Placement":
        scale_x, scale_y = fit_scales(width, height, side, resize)
        size = (max(round(width * scale_x), 1), max(round(height * scale_y), 1))
        return cls(side, (width, height), size, ((side - size[0]) // 2, (side - size[1]) // 2))

    def visible_part(self, pixels: Pixels) -> Pixels:
        """What the canvas shows of `pixels`, which hold the whole image at any resolution."""
        resized = cv2.resize(pixels, self.size, interpolation=cv2.INTER_LINEAR)
        resized = cv2.flip(resized, 1) if self.flipped else resized
        x, y = self.corner
        return resized[max(-y, 0) : max(self.side - y, 0), max(-x, 0) : max(self.side - x, 0)]

    def on_canvas(self, visible: Pixels) -> Pixels:
        canvas = np.full((self.side, self.side, 3), GREY, np.uint8)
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
