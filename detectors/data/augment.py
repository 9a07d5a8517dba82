"""Random placement on the canvas, in the manner of Darknet's `load_data_detection` and of SSD."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from detectors.boxes import areas, overlaps
from detectors.data.framing import Framing
from detectors.data.images import Pixels
from detectors.data.photometric import Photometric
from detectors.data.placement import Boxes, Placement
from detectors.data.records import Example
from detectors.structures import Canvas

_CROP_IOUS = (0.1, 0.3, 0.5, 0.7, 0.9, 0.0)
_CROP_TRIES, _SMALLEST_CROP = 50, 0.3


class Augmented(NamedTuple):
    pixels: Pixels
    boxes: Boxes
    labels: np.ndarray
    crowd: np.ndarray
    window: np.ndarray  # the part of the canvas that the image fills
    proposals: Boxes


@dataclass(frozen=True)
class Augmentation(Photometric):
    """The config's `data.augment` section."""

    scale: tuple[float, float] = (1.0, 1.0)
    aspect: float = 0.0
    shift: float = 0.0
    flip: float = 0.0
    zoom_out: float = 1.0
    iou_crop: bool = False
    min_visible: float = 0.0
    mosaic: float = 0.0  # the pipeline reads these three
    mixup: float = 0.0
    unmixed_end: float = 0.0

    @property
    def largest_scale(self) -> float:
        return self.scale[1] / (_SMALLEST_CROP if self.iou_crop else 1)

    def apply(
        self,
        example: Example,
        pixels: Pixels,
        framing: Framing,
        rng: np.random.Generator,
        canvas: Canvas | None = None,
    ) -> Augmented:
        """The image has its scale from `framing`, even on another `canvas`."""
        view, size = self._view(example, rng), (example.image.width, example.image.height)
        placement = self._place(size, view, framing, canvas or framing.canvas_for(*size), rng)
        pixels = placement.on_canvas(self.distort(placement.visible_part(pixels), rng))
        boxes = placement.to_canvas(example.boxes)
        clipped = boxes.clip(0, placement.canvas * 2)
        kept = areas(clipped) > self.min_visible * areas(boxes)
        if self.iou_crop:
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            kept &= np.all((centres >= 0) & (centres <= placement.canvas), axis=1) | example.crowd
        # In random order, so that no object always loses a predictor that it shares.
        rows = rng.permutation(np.flatnonzero(kept & (example.crowd | ~example.difficult)))
        objects, proposals = (clipped[rows], example.labels[rows], example.crowd[rows]), boxes[:0]
        if example.proposals is not None:
            proposals = placement.to_canvas(example.proposals).clip(0, placement.canvas * 2)
        return Augmented(pixels, *objects, placement.window, proposals[areas(proposals) > 0])

    def _view(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        """The box, in the image's pixels, that takes the place of the whole image."""
        size = np.array([example.image.width, example.image.height], float)
        view = np.concatenate([[0, 0], size])
        if self.zoom_out > 1 and rng.random() < 0.5:
            wider = size * rng.uniform(1, self.zoom_out)
            corner = rng.uniform(size - wider, 0)
            view = np.concatenate([corner, corner + wider])
        return _crop(view, example.boxes[~example.difficult], rng) if self.iou_crop else view

    def _place(
        self,
        original: tuple[int, int],
        view: np.ndarray,
        framing: Framing,
        canvas: Canvas,
        rng: np.random.Generator,
    ) -> Placement:
        extent = view[2:] - view[:2]
        distorted = rng.uniform(1 - self.aspect, 1 + self.aspect, 2) * extent
        # Fitting a distorted image to a stretched canvas would undo the distortion.
        fitted = extent if framing.resize == "stretch" else distorted
        size = distorted * framing.scales(*fitted) * rng.uniform(*self.scale)
        size = np.maximum(size.round(), 1)
        slack = np.minimum(canvas - size, 0 if framing.resize == "short_side" else np.inf)
        reach = np.abs(slack) / 2 + self.shift * np.array(canvas)
        corner = slack / 2 + rng.uniform(-1, 1, 2) * reach
        flipped, scales = rng.random() < self.flip, size / extent
        corner -= scales * (original[0] - view[2] if flipped else view[0], view[1])
        width, height = (max(round(side), 1) for side in scales * original)
        return Placement(
            canvas, original, (width, height), (round(corner[0]), round(corner[1])), flipped
        )


def _crop(view: np.ndarray, objects: Boxes, rng: np.random.Generator) -> np.ndarray:
    """SSD's samplers: each offers a crop that overlaps some object enough. One offer is taken."""
    shape = (len(_CROP_IOUS), _CROP_TRIES, 1)
    scales = rng.uniform(_SMALLEST_CROP, 1, shape)
    stretch = np.sqrt(rng.uniform(0.5, 2, shape).clip(scales**2, scales**-2))
    sizes = scales * stretch ** (1, -1)
    corners = rng.random(sizes.shape) * (1 - sizes)
    crops = np.concatenate([corners, corners + sizes], axis=-1) * np.tile(view[2:] - view[:2], 2)
    crops += np.tile(view[:2], 2)
    best = overlaps(crops.reshape(-1, 4), objects).max(axis=1, initial=0).reshape(shape[:2])
    good = best >= np.array(_CROP_IOUS)[:, None]
    offers = [view, *(own[fits][0] for own, fits in zip(crops, good, strict=True) if fits.any())]
    return offers[rng.integers(len(offers))]
