"""YOLOv2's output, Darknet's `[region]`: one map, squared errors, and softmax classes."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array
from optax import l2_loss as half_squared

from detectors.errors import UserError
from detectors.models.detector import Mean, Objects
from detectors.models.yolo.base import Anchors, Hyper, OutputLayer
from detectors.models.yolo.grid import Grid, Level, by_predictor
from detectors.models.yolo.yolo_layer import read_anchors
from detectors.nets.cfg_text import Entry, Section
from detectors.structures import Canvas

PAPER_LOSS = {
    **{"box": 1.0, "object": 5.0, "no_object": 1.0, "classes": 1.0, "prior": 0.01},
    **{"ignore_iou": 0.6, "rescore": 1.0, "small_boxes": 1.0, "prior_images": 12_800.0},
}
# Our name and Darknet's default for each of its options
_OPTIONS = {
    "coord_scale": ("box", 1),
    "object_scale": ("object", 1),
    "noobject_scale": ("no_object", 1),
    "class_scale": ("classes", 1),
    "thresh": ("ignore_iou", 0.5),
    "rescore": ("rescore", 0),
}


@dataclass(frozen=True)
class RegionLayer(OutputLayer):
    num_classes: int
    anchors: Anchors  # in cells
    softmax: bool = True
    hyper: Hyper = field(default_factory=PAPER_LOSS.copy)
    direct: bool = True

    TERMS = ("box", "object", "no_object", "classes", "prior")

    def candidates(self, maps: Sequence[Array], canvas: Canvas) -> tuple[Array, Array]:
        outputs = by_predictor(maps, self.num_classes)
        classes = (jax.nn.softmax if self.softmax else jax.nn.sigmoid)(outputs[:, 5:])
        return self._grid(maps, canvas).decode(outputs), jax.nn.sigmoid(outputs[:, 4:5]) * classes

    def errors(
        self, maps: Sequence[Array], canvas: Canvas, objects: Objects, step: Array, hyper: Hyper
    ) -> tuple[dict[str, Array], Mean]:
        outputs = by_predictor(maps, self.num_classes)
        grid = self._grid(maps, canvas)
        targets = grid.targets(outputs, objects)
        positions, log_sizes = grid.positions(outputs), outputs[:, 2:4]
        objectness, rows = jax.nn.sigmoid(outputs[:, 4]), targets.predictors

        box = half_squared(positions[rows], targets.positions)
        box += half_squared(log_sizes[rows], targets.log_sizes)
        box *= jnp.where(hyper["small_boxes"], targets.box_weights[:, None], 1)
        confidence = jnp.where(hyper["rescore"], targets.iou, 1)
        background = targets.background(hyper["ignore_iou"])
        if self.softmax:
            one_hot = jax.nn.one_hot(objects.labels, self.num_classes)
            classes = optax.softmax_cross_entropy(outputs[rows, 5:], one_hot)
        else:
            classes = optax.sigmoid_binary_cross_entropy(outputs[rows, 5:], targets.all_classes)
        # Early on, idle predictors are pulled to their anchor in the middle of their cell.
        early = (step + 1) * hyper["batch_size"] < hyper["prior_images"]
        drift = (half_squared(positions - 0.5) + half_squared(log_sizes)).sum(axis=-1)
        return {
            "box": targets.total(box),
            "object": targets.total(half_squared(objectness[rows], confidence)),
            "no_object": jnp.sum(half_squared(objectness), where=background),
            "classes": targets.total(classes),
            "prior": jnp.sum(drift, where=early & ~targets.positive),
        }, targets.mean_iou

    def _grid(self, maps: Sequence[Array], canvas: Canvas) -> Grid:
        rows, columns, _ = maps[0].shape
        cell = np.divide(canvas, (columns, rows))
        return Grid([Level(rows, columns, cell * self.anchors, direct=self.direct)], canvas)

    def sections(self) -> list[Entry]:
        if not self.direct:
            raise UserError("Darknet's [region] has only direct locations")
        shape = {"anchors": self.anchors, "classes": self.num_classes, "num": len(self.anchors)}
        loss = {theirs: self.hyper[ours] for theirs, (ours, _) in _OPTIONS.items()}
        return [
            ("region", {**shape, "coords": 4, "softmax": self.softmax, "bias_match": 1, **loss})
        ]

    @classmethod
    def from_sections(cls, sections: Sequence[Section], num_classes: int) -> RegionLayer:
        [section] = sections
        loss = {ours: section.number(theirs, usual) for theirs, (ours, usual) in _OPTIONS.items()}
        return cls(num_classes, read_anchors(section), section.flag("softmax"), PAPER_LOSS | loss)

    def depths(self) -> list[int]:
        return [len(self.anchors) * (5 + self.num_classes)]
