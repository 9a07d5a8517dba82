"""Random placement on the canvas, in the manner of Darknet's `load_data_detection` and of SSD."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from detectors.boxes import areas, overlaps
from detectors.data.framing import Framing
from detectors.data.images import Pixels
from detectors.data.photometric import Photometric
from detectors.data.placement import Boxes, Placement
from detectors.data.records import Example
from detectors.structures import Canvas

Read = Callable[[float], Pixels]  # the whole image, with enough pixels to draw it at this scale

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
        read: Read,
        framing: Framing,
        rng: np.random.Generator,
        onto: Pixels | None = None,
    ) -> Augmented:
        """The image has its scale from `framing`, even when it is drawn `onto` another canvas."""
        view, size = self._view(example, rng), (example.image.width, example.image.height)
        canvas = framing.canvas_for(*size) if onto is None else Canvas(*onto.shape[1::-1])
        placement = self._place(size, view, framing, canvas, rng)
        visible = placement.visible_part(read(placement.scale), partial(self.recolour, rng=rng))
        pixels = placement.on_canvas(self.distort(visible, rng), onto)
        boxes = placement.to_canvas(example.boxes)
        clipped = np.minimum(np.maximum(boxes, 0), np.array(canvas * 2, np.float32))
        kept = areas(clipped) > self.min_visible * areas(boxes)
        if self.iou_crop:
            centres = (boxes[:, :2] + boxes[:, 2:]) / 2
            kept &= np.all((centres >= 0) & (centres <= placement.canvas), axis=1) | example.crowd
        # In random order, so that no object always loses a predictor that it shares.
        [rows] = (kept & (example.crowd | ~example.difficult)).nonzero()
        rng.shuffle(rows)
        objects, proposals = (clipped[rows], example.labels[rows], example.crowd[rows]), boxes[:0]
        if example.proposals is not None:
            proposals = placement.to_canvas(example.proposals).clip(0, placement.canvas * 2)
            proposals = proposals[areas(proposals) > 0]
        return Augmented(pixels, *objects, placement.window, proposals)

    def _view(self, example: Example, rng: np.random.Generator) -> np.ndarray:
        """The box, in the image's pixels, that takes the place of the whole image."""
        size = np.array([example.image.width, example.image.height], float)
        view = np.array([0, 0, *size])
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
        x1, y1, x2, y2 = view.tolist()
        extent = x2 - x1, y2 - y1
        distorted = [rng.uniform(1 - self.aspect, 1 + self.aspect) * side for side in extent]
        # Fitting a distorted image to a stretched canvas would undo the distortion.
        fits = framing.scales(*(extent if framing.resize == "stretch" else distorted))
        zoom, shifts = rng.uniform(*self.scale), (rng.uniform(-1, 1), rng.uniform(-1, 1))
        flipped = rng.random() < self.flip
        starts = original[0] - x2 if flipped else x1, y1

        def along(axis: int) -> tuple[int, int]:
            """The whole image's length and start."""
            length = max(round(distorted[axis] * fits[axis] * zoom), 1)
            slack = min(canvas[axis] - length, 0 if framing.resize == "short_side" else math.inf)
            start = slack / 2 + shifts[axis] * (abs(slack) / 2 + self.shift * canvas[axis])
            scale = length / extent[axis]
            return max(round(scale * original[axis]), 1), round(start - scale * starts[axis])

        (width, x), (height, y) = along(0), along(1)
        return Placement(canvas, original, (width, height), (x, y), flipped)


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
