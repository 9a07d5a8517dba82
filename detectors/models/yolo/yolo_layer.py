"""YOLOv3's output, Darknet's `[yolo]`: logistic objectness and classes on several maps."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from optax import l2_loss as half_squared
from optax import sigmoid_binary_cross_entropy as cross_entropy

from detectors import ops
from detectors.models.detector import Mean, Objects
from detectors.models.yolo.base import Anchors, Hyper, OutputLayer
from detectors.models.yolo.grid import Grid, Level, by_predictor
from detectors.nets.cfg_text import Entry, Section
from detectors.structures import Canvas

PAPER_LOSS = {"box": 1.0, "objectness": 1.0, "classes": 1.0, "ignore_iou": 0.5}
# These leave the paper's loss as it is.
PAPER_LOSS |= {"iou_objectness": 0.0, "label_smoothing": 0.0, "anchor_ratio": 4.0}

BOX_OVERLAPS = {"giou": ops.giou, "ciou": ops.ciou}


@dataclass(frozen=True)
class YoloLayer(OutputLayer):
    num_classes: int
    anchors: Sequence[Anchors]  # for each map, in canvas pixels
    xy_scales: Sequence[float]
    hyper: Hyper = field(default_factory=PAPER_LOSS.copy)
    box_loss: str = "darknet"
    several_anchors: bool = False

    TERMS = ("box", "objectness", "classes")

    def candidates(self, maps: Sequence[Array], canvas: Canvas) -> tuple[Array, Array]:
        outputs = by_predictor(maps, self.num_classes)
        scores = jax.nn.sigmoid(outputs[:, 4:5]) * jax.nn.sigmoid(outputs[:, 5:])
        return self._grid(maps, canvas).decode(outputs), scores

    def errors(
        self, maps: Sequence[Array], canvas: Canvas, objects: Objects, step: Array, hyper: Hyper
    ) -> tuple[dict[str, Array], Mean]:
        outputs = by_predictor(maps, self.num_classes)
        grid = self._grid(maps, canvas)
        ratio = hyper["anchor_ratio"] if self.several_anchors else None
        targets = grid.targets(outputs, objects, ratio)
        chosen = outputs[targets.predictors]
        if self.box_loss in BOX_OVERLAPS:
            predicted = grid.decode(outputs, targets.predictors)
            box = 1 - BOX_OVERLAPS[self.box_loss](predicted, targets.boxes)
        else:
            # The paper says squared error for x and y; Darknet's gradient is this one's.
            box = cross_entropy(chosen[:, :2], targets.positions)
            box += half_squared(chosen[:, 2:4], targets.log_sizes)
            box *= targets.box_weights[:, None]
        sureness = targets.assigned * (1 - hyper["iou_objectness"] * (1 - targets.iou))
        objectness = jnp.zeros(len(outputs)).at[targets.predictors].max(sureness)
        counted = targets.positive | targets.background(hyper["ignore_iou"])
        classes = targets.all_classes + hyper["label_smoothing"] * (0.5 - targets.all_classes)
        return {
            "box": targets.total(box),
            "objectness": jnp.sum(cross_entropy(outputs[:, 4], objectness), where=counted),
            "classes": targets.total(cross_entropy(chosen[:, 5:], classes)),
        }, targets.mean_iou

    def _grid(self, maps: Sequence[Array], canvas: Canvas) -> Grid:
        levels = zip(maps, self.anchors, self.xy_scales, strict=True)
        return Grid(
            [Level(len(x), x.shape[1], np.array(a), scale) for x, a, scale in levels], canvas
        )

    def sections(self) -> list[Entry]:
        everything = [size for anchors in reversed(self.anchors) for size in anchors]
        shared = {"anchors": everything, "classes": self.num_classes, "num": len(everything)}
        shared["ignore_thresh"] = self.hyper["ignore_iou"]
        entries: list[Entry] = []
        end = len(everything)
        for anchors, scale in zip(self.anchors, self.xy_scales, strict=True):
            scaling = {} if scale == 1 else {"scale_x_y": scale}
            entries.append(
                ("yolo", {"mask": [*range(end - len(anchors), end)], **shared, **scaling})
            )
            end -= len(anchors)
        return entries

    @classmethod
    def from_sections(cls, sections: Sequence[Section], num_classes: int) -> YoloLayer:
        anchors = []
        for section in sections:
            everything = read_anchors(section)
            mask = section.numbers("mask", ",".join(map(str, range(len(everything)))))
            if not all(0 <= index < len(everything) for index in mask):
                raise section.error(f"mask must pick from the {len(everything)} anchors", "mask")
            anchors.append(tuple(everything[int(index)] for index in mask))
        scales = [section.number("scale_x_y", 1, low=0.1) for section in sections]
        ignore_iou = sections[0].number("ignore_thresh", 0.5)
        return cls(num_classes, anchors, scales, PAPER_LOSS | {"ignore_iou": ignore_iou})

    def depths(self) -> list[int]:
        return [len(anchors) * (5 + self.num_classes) for anchors in self.anchors]


def read_anchors(section: Section) -> Anchors:
    count, sides = section.whole("num", 1), section.numbers("anchors")
    if len(sides) != 2 * count or min(sides) <= 0:
        raise section.error(f"num={count} needs {2 * count} anchor sides above 0", "anchors")
    return tuple(zip(sides[::2], sides[1::2], strict=True))
