"""Where an image lies on the network's canvas, for its pixels and its boxes alike."""

from dataclasses import dataclass

import cv2
import numpy as np
from jaxtyping import Float

from detectors.data.images import Pixels
from detectors.structures import Canvas

Boxes = Float[np.ndarray, "m 4"]

GREY = 128
_MOSTLY_HIDDEN = 0.4


@dataclass(frozen=True)
class Placement:
    """A rectangle of whole canvas pixels that the image fills. It may reach past the canvas."""

    canvas: Canvas
    original: tuple[int, int]  # width, height
    size: tuple[int, int]
    corner: tuple[int, int]  # x, y
    flipped: bool = False

    @property
    def window(self) -> np.ndarray:
        """The part of the canvas that the image fills."""
        corners = np.array([*self.corner, *np.add(self.corner, self.size)], np.float32)
        return corners.clip(0, self.canvas * 2).astype(np.float32)

    def visible_part(self, pixels: Pixels) -> Pixels:
        """What the canvas shows of `pixels`, which hold the whole image at any resolution."""
        x1, y1, x2, y2 = self.window.astype(int).tolist()
        if 0 < (x2 - x1) * (y2 - y1) < _MOSTLY_HIDDEN * self.size[0] * self.size[1]:
            return self._warped(pixels, x1, y1, x2 - x1, y2 - y1)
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

    def _warped(self, pixels: Pixels, x: int, y: int, width: int, height: int) -> Pixels:
        """Only this part of the canvas. Pixel for pixel, a warp is slower than a resize."""
        steps = np.divide(pixels.shape[1::-1], self.size)
        firsts = (np.subtract((x, y), self.corner) + 0.5) * steps - 0.5
        if self.flipped:
            steps[0], firsts[0] = -steps[0], pixels.shape[1] - 1 - firsts[0]
        matrix, flags = np.c_[np.diag(steps), firsts], cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        return cv2.warpAffine(pixels, matrix, (width, height), None, flags, cv2.BORDER_REPLICATE)

    @property
    def _scales(self) -> np.ndarray:
        return np.divide(self.size * 2, self.original * 2)

    def _mirror(self, boxes: Boxes) -> Boxes:
        if not self.flipped:
            return boxes
        x1, y1, x2, y2 = boxes.T
        return np.stack([self.original[0] - x2, y1, self.original[0] - x1, y2], axis=-1)
