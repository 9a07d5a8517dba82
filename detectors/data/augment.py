"""Random placement on the canvas, in the manner of Darknet's `load_data_detection`."""

from dataclasses import dataclass

import numpy as np

from detectors.data.images import Pixels
from detectors.data.photometric import Photometric
from detectors.data.placement import Boxes, Placement, fit_scales
from detectors.data.records import Example
from detectors.structures import Canvas


@dataclass(frozen=True)
class Augmentation(Photometric):
    """The config's `data.augment` section."""

    scale: tuple[float, float] = (1.0, 1.0)
    aspect: float = 0.0
    shift: float = 0.0
    flip: float = 0.0
    min_visible: float = 0.0

    def apply(
        self,
        example: Example,
        pixels: Pixels,
        canvas: Canvas,
        resize: str,
        rng: np.random.Generator,
    ) -> tuple[Pixels, Boxes, np.ndarray]:
        """The canvas's pixels, and the boxes and labels that are left to train on."""
        placement = self._place(example.image.width, example.image.height, canvas, resize, rng)
        pixels = placement.on_canvas(self.distort(placement.visible_part(pixels), rng))
        boxes = placement.to_canvas(example.boxes)
        clipped = boxes.clip(0, (*canvas, *canvas))
        kept = (_areas(clipped) > self.min_visible * _areas(boxes)) & ~example.difficult
        # In random order, so that no object always loses a predictor that it shares.
        kept = rng.permutation(np.flatnonzero(kept))
        return pixels, clipped[kept], example.labels[kept]

    def _place(
        self, width: int, height: int, canvas: Canvas, resize: str, rng: np.random.Generator
    ) -> Placement:
        distortion = rng.uniform(1 - self.aspect, 1 + self.aspect, 2)
        distorted = distortion * (width, height)
        # Fitting a distorted image to a stretched canvas would undo the distortion.
        fitted = (width, height) if resize == "stretch" else distorted
        size = (
            distorted * fit_scales(fitted[0], fitted[1], canvas, resize) * rng.uniform(*self.scale)
        )
        size = np.maximum(size.round(), 1)
        slack = canvas - size
        corner = slack / 2 + rng.uniform(-1, 1, 2) * (
            np.abs(slack) / 2 + self.shift * np.array(canvas)
        )
        return Placement(
            canvas,
            (width, height),
            (int(size[0]), int(size[1])),
            (round(corner[0]), round(corner[1])),
            flipped=rng.random() < self.flip,
        )


def _areas(boxes: Boxes) -> np.ndarray:
    return (boxes[:, 2] - boxes[:, 0]) * (boxes[:, 3] - boxes[:, 1])
