"""Where an image lies on the network's canvas, for its pixels and its boxes alike."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import cv2
import numpy as np
from jaxtyping import Float

from detectors.data.images import Pixels
from detectors.structures import Canvas

Boxes = Float[np.ndarray, "m 4"]
Recolour = Callable[[Pixels], Pixels]

GREY = 128
# Below this visible share, warping that part beats resizing the whole. Intel's warp is the faster.
_WARPED_SHARE = 1.0 if cv2.ipp.useIPP() else 0.4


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
        return np.array(self._corners, np.float32)

    @property
    def scale(self) -> float:
        """Along the axis where it is the larger."""
        return max(self._scales)

    def visible_part(self, pixels: Pixels, recolour: Recolour = np.asarray) -> Pixels:
        """What the canvas shows of `pixels`, which hold the whole image at any resolution."""
        x1, y1, x2, y2 = self._corners
        if 0 < (x2 - x1) * (y2 - y1) < _WARPED_SHARE * self.size[0] * self.size[1]:
            return self._warped(pixels, recolour, x1, y1, x2 - x1, y2 - y1)
        resized = cv2.resize(pixels, self.size, interpolation=cv2.INTER_LINEAR)
        resized = cv2.flip(resized, 1) if self.flipped else resized
        (x, y), (width, height) = self.corner, self.canvas
        return recolour(resized[max(-y, 0) : max(height - y, 0), max(-x, 0) : max(width - x, 0)])

    def on_canvas(self, visible: Pixels, onto: Pixels | None = None) -> Pixels:
        canvas = np.empty((*self.canvas[::-1], 3), np.uint8) if onto is None else onto
        x1, y1, x2, y2 = self._corners
        canvas[y1:y2, x1:x2] = visible
        canvas[:y1] = canvas[y2:] = canvas[y1:y2, :x1] = canvas[y1:y2, x2:] = GREY
        return canvas

    def to_canvas(self, boxes: Boxes) -> Boxes:
        gain, shift = self._gain_and_shift
        return (self._reordered(boxes) * gain + shift).astype(np.float32)

    def to_original(self, boxes: Boxes) -> Boxes:
        """The inverse of `to_canvas`, clipped to the image."""
        gain, shift = self._gain_and_shift
        boxes = self._reordered((boxes - shift) / gain)
        return np.clip(boxes, 0, self.original * 2).astype(np.float32)

    def _warped(
        self, pixels: Pixels, recolour: Recolour, x: int, y: int, width: int, height: int
    ) -> Pixels:
        """Only this part of the canvas. It is recoloured where it has the fewer pixels."""
        across, down = pixels.shape[1] / self.size[0], len(pixels) / self.size[1]
        left = (x - self.corner[0] + 0.5) * across - 0.5
        top = (y - self.corner[1] + 0.5) * down - 0.5
        if self.flipped:
            across, left = -across, pixels.shape[1] - 1 - left
        # A warp waits for each pixel that is not in the CPU's cache; a copy fetches them ahead.
        ends = (sorted((left, left + across * width)), (top, top + down * height))
        columns, rows = (slice(max(int(first), 0), int(last) + 2) for first, last in ends)
        enlarges = abs(across * down) < 1
        part = (recolour if enlarges else np.copy)(pixels[rows, columns])
        matrix = np.array([[across, 0, left - columns.start], [0, down, top - rows.start]])
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        part = cv2.warpAffine(part, matrix, (width, height), None, flags, cv2.BORDER_REPLICATE)
        return part if enlarges else recolour(part)

    @cached_property
    def _corners(self) -> list[int]:
        (x, y), (width, height) = self.corner, self.size
        corners = zip((x, y, x + width, y + height), self.canvas * 2, strict=True)
        return [min(max(value, 0), most) for value, most in corners]

    @property
    def _scales(self) -> tuple[float, float]:
        return self.size[0] / self.original[0], self.size[1] / self.original[1]

    @property
    def _gain_and_shift(self) -> np.ndarray:
        (across, down), (x, y) = self._scales, self.corner
        if self.flipped:
            across, x = -across, x + self.size[0]
        return np.array([(across, down) * 2, (x, y) * 2])

    def _reordered(self, boxes: Boxes) -> Boxes:
        """A flip makes the left side the right."""
        return boxes.take((2, 1, 0, 3), axis=1) if self.flipped else boxes
