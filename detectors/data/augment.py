"""Random placement and colour, in the manner of Darknet's `load_data_detection`."""

from dataclasses import dataclass

import cv2
import numpy as np

from detectors.data.images import Pixels
from detectors.data.placement import Boxes, Placement, fit_scales
from detectors.data.records import Example


@dataclass(frozen=True)
class Augmentation:
    """The config's `data.augment` section."""

    scale: tuple[float, float]
    aspect: float
    shift: float
    flip: float
    hue: float
    saturation: float
    value: float
    min_visible: float

    def apply(
        self, example: Example, pixels: Pixels, side: int, resize: str, rng: np.random.Generator
    ) -> tuple[Pixels, Boxes, np.ndarray]:
        """The canvas, and the boxes and labels of the objects that are left to train on."""
        placement = self._place(example.image.width, example.image.height, side, resize, rng)
        canvas = placement.on_canvas(self._recolour(placement.visible_part(pixels), rng))
        boxes = placement.to_canvas(example.boxes)
        clipped = boxes.clip(0, side)
        kept = (_areas(clipped) > self.min_visible * _areas(boxes)) & ~example.difficult
        # In random order, so that no object always loses a predictor that it shares.
        kept = rng.permutation(np.flatnonzero(kept))
        return canvas, clipped[kept], example.labels[kept]

    def _place(
        self, width: int, height: int, side: int, resize: str, rng: np.random.Generator
    ) -> Placement:
        distortion = rng.uniform(1 - self.aspect, 1 + self.aspect, 2)
        distorted = distortion * (width, height)
        # Fitting a distorted image to a stretched canvas would undo the distortion.
        fitted = (width, height) if resize == "stretch" else distorted
        size = distorted * fit_scales(fitted[0], fitted[1], side, resize) * rng.uniform(*self.scale)
        size = np.maximum(size.round(), 1)
        slack = side - size
        corner = slack / 2 + rng.uniform(-1, 1, 2) * (np.abs(slack) / 2 + self.shift * side)
        return Placement(
            side,
            (width, height),
            (int(size[0]), int(size[1])),
            (round(corner[0]), round(corner[1])),
            flipped=rng.random() < self.flip,
        )

    def _recolour(self, pixels: Pixels, rng: np.random.Generator) -> Pixels:
        if (self.hue, self.saturation, self.value) == (0, 1, 1) or pixels.size == 0:
            return pixels
        levels = np.arange(256)
        # OpenCV's 8-bit hue goes round in 180 steps.
        hues = (levels + round(180 * rng.uniform(-self.hue, self.hue))) % 180
        gains = rng.uniform(1, (self.saturation, self.value)) ** rng.choice((-1, 1), 2)
        table = np.column_stack([hues, np.minimum(levels[:, None] * gains, 255).round()])
        hsv = cv2.LUT(cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV), table.astype(np.uint8)[None])
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB)


def _areas(boxes: Boxes) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
