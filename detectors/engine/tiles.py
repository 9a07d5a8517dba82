"""Large pictures in overlapping tiles, so that small objects keep their pixels."""

import math
from collections.abc import Sequence

import numpy as np
from jaxtyping import Int

from detectors.boxes import areas, intersections, overlaps
from detectors.structures import Prediction

MIN_TILE = 32
_OVERLAP = 0.25  # at the least, of a tile's side
_EDGE = 0.02  # of a tile's side: a box this near to an edge may have been cut there
_COVERED = 0.6


def tile_windows(width: int, height: int, side: int) -> Int[np.ndarray, "tiles 4"]:
    """The whole picture comes first, for the objects that no tile holds."""

    def starts(length: int) -> list[int]:
        count = math.ceil(max(length - side, 0) / (side * (1 - _OVERLAP))) + 1
        return np.linspace(0, max(length - side, 0), count).round().astype(int).tolist()

    tiles = [(x, y, x + side, y + side) for y in starts(height) for x in starts(width)]
    return np.minimum([(0, 0, width, height), *tiles * (len(tiles) > 1)], (width, height) * 2)


def merged(parts: Sequence[Prediction], windows: np.ndarray, nms_iou: float) -> Prediction:
    """A box that a tile's edge has cut gives way to any whole box of its class that covers it."""
    own = np.repeat(windows, [len(part.scores) for part in parts], axis=0)
    boxes = np.concatenate([part.boxes for part in parts]) + np.tile(own[:, :2], 2)
    scores = np.concatenate([part.scores for part in parts])
    labels = np.concatenate([part.labels for part in parts])
    near = np.abs(boxes - own) < _EDGE * (own[:, 2:3] - own[:, :1])
    cut = np.any(near & (own != windows[0]), axis=1)

    alive = np.ones(len(scores), bool)
    by_left, widest = np.argsort(boxes[:, 0]), np.max(boxes[:, 2] - boxes[:, 0], initial=0)
    lefts, settled = boxes[by_left, 0], np.zeros(len(scores), bool)
    for row in np.lexsort((-np.where(cut, areas(boxes), scores), cut)):
        settled[row], box = True, boxes[row : row + 1]
        if alive[row]:
            first, last = np.searchsorted(lefts, (box[0, 0] - widest, box[0, 2]))
            rivals = by_left[first:last]
            rivals = rivals[~settled[rivals] & (labels[rivals] == labels[row])]
            covered = intersections(box, boxes[rivals])[0] > _COVERED * areas(boxes[rivals])
            alive[rivals] &= ~((overlaps(box, boxes[rivals])[0] > nms_iou) | covered & cut[rivals])
    whole = Prediction(boxes.astype(np.float32), scores, labels, parts[0].classes).select(alive)
    return whole.select(np.argsort(-whole.scores, kind="stable"))
