"""YOLOv1's output, Darknet's `[detection]`: S x S x (5B + C) numbers, and five squared errors.

The numbers come as three blocks: all class scores, all confidences, all boxes. Axes: s cells, b
boxes in a cell, c classes.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float
from optax import l2_loss as half_squared

from detectors import ops
from detectors.errors import UserError
from detectors.models.detector import Mean, Objects
from detectors.models.yolo.base import Anchors, Hyper, OutputLayer
from detectors.models.yolo.grid import MAX_LOG_SIZE, locate
from detectors.nets.cfg_text import Entry, Section
from detectors.structures import Canvas

# The paper's lambda_coord is 5, and its lambda_noobj 0.5.
PAPER_LOSS = {
    "box_centre": 5.0,
    "box_size": 5.0,
    "object": 1.0,
    "no_object": 0.5,
    "classes": 1.0,
    "rescore": 1.0,
}
_OPTIONS = {
    "coord_scale": "box_centre",
    "object_scale": "object",
    "noobject_scale": "no_object",
    "class_scale": "classes",
}


@dataclass(frozen=True)
class DetectionLayer(OutputLayer):
    num_classes: int
    side: int
    boxes_per_cell: int
    anchors: Anchors = ()  # in canvas pixels; with them, a sigmoid centre and an exponential size
    sqrt: bool = True  # whether sizes are output and compared as their roots
    softmax: bool = False
    hyper: Hyper = field(default_factory=PAPER_LOSS.copy)

    TERMS = ("box_centre", "box_size", "object", "no_object", "classes")

    def candidates(self, maps: Sequence[Array], canvas: Canvas) -> tuple[Array, Array]:
        classes, confidences, codes = self._split(maps, canvas)
        # The outputs are linear, and two negative ones must not make a positive score.
        scores = jnp.maximum(confidences, 0)[..., None] * jnp.maximum(classes, 0)[:, None]
        cells = np.indices((self.side, self.side)).reshape(2, -1, 1)[::-1].transpose(1, 2, 0)
        centres, sizes = jnp.split(self._relative(codes), 2, axis=-1)
        boxes = ops.from_centres(centres + cells / self.side, sizes) * np.tile(canvas, 2)
        return boxes.reshape(-1, 4), scores.reshape(-1, self.num_classes)

    def errors(
        self, maps: Sequence[Array], canvas: Canvas, objects: Objects, step: Array, hyper: Hyper
    ) -> tuple[dict[str, Array], Mean]:
        classes, confidences, codes = self._split(maps, canvas)
        boxes, labels, valid, _ = objects
        centres, sizes = ops.centres_and_sizes(boxes)
        cells, positions = locate(centres, canvas, jnp.full(2, self.side))
        # A cell answers for one object.
        owners = ops.last_claims(cells[:, 1] * self.side + cells[:, 0], valid, self.side**2)
        occupied = (owners >= 0)[:, None]
        sizes /= jnp.asarray(canvas)
        targets = jnp.hstack([positions, jnp.sqrt(sizes) if self.sqrt else sizes])[owners, None]

        # The responsible box overlaps the object most or, if none does, lies nearest.
        predicted, wanted = self._relative(jax.lax.stop_gradient(codes)), self._relative(targets)
        iou = ops.iou(*(ops.from_centres(x[..., :2], x[..., 2:]) for x in (predicted, wanted)))
        nearest = jnp.square(predicted - wanted).sum(axis=-1).argmin(axis=-1)
        best = jnp.where(iou.max(axis=-1) > 0, iou.argmax(axis=-1), nearest)
        responsible = occupied & (best[:, None] == jnp.arange(self.boxes_per_cell))

        in_crowd = objects.in_crowd(self.candidates(jax.lax.stop_gradient(maps), canvas)[0])
        background = ~responsible & ~in_crowd.reshape(responsible.shape)

        box = half_squared(codes - targets)
        confidence = jnp.where(hyper["rescore"], iou, 1)
        one_hot = jax.nn.one_hot(labels[owners], self.num_classes)
        return {
            "box_centre": jnp.sum(box[..., :2], where=responsible[..., None]),
            "box_size": jnp.sum(box[..., 2:], where=responsible[..., None]),
            "object": jnp.sum(half_squared(confidences, confidence), where=responsible),
            "no_object": jnp.sum(half_squared(confidences), where=background),
            "classes": jnp.sum(half_squared(classes, one_hot), where=occupied),
        }, Mean(jnp.sum(iou, where=responsible), responsible.sum())

    def _split(
        self, maps: Sequence[Array], canvas: Canvas
    ) -> tuple[Float[Array, "s c"], Float[Array, "s b"], Float[Array, "s b 4"]]:
        """Class scores, confidences, and codes: the position in the cell, and the size or root."""
        cells = self.side**2
        ends = cells * np.cumsum([self.num_classes, self.boxes_per_cell])
        classes, confidences, codes = jnp.split(maps[0].ravel(), ends)
        classes, codes = classes.reshape(cells, -1), codes.reshape(cells, -1, 4)
        if self.anchors:
            log_sizes = jnp.minimum(codes[..., 2:], MAX_LOG_SIZE) + np.log(
                np.divide(self.anchors, canvas)
            )
            sizes = jnp.exp(log_sizes / 2 if self.sqrt else log_sizes)
            codes = jnp.concatenate([jax.nn.sigmoid(codes[..., :2]), sizes], axis=-1)
        return (
            jax.nn.softmax(classes) if self.softmax else classes,
            confidences.reshape(cells, -1),
            codes,
        )

    def _relative(self, codes: Array) -> Array:
        """The offset from the cell's corner and the size, as fractions of the canvas."""
        sizes = jnp.square(codes[..., 2:]) if self.sqrt else codes[..., 2:]
        return jnp.concatenate([codes[..., :2] / self.side, sizes], axis=-1)

    def sections(self) -> list[Entry]:
        if self.anchors:
            raise UserError("Darknet's [detection] has no anchor-relative boxes")
        shape = {
            "classes": self.num_classes,
            "coords": 4,
            "side": self.side,
            "num": self.boxes_per_cell,
        }
        flags = {"sqrt": self.sqrt, "softmax": self.softmax, "rescore": self.hyper["rescore"]}
        loss = {theirs: self.hyper[ours] for theirs, ours in _OPTIONS.items()}
        return [("detection", {**shape, **flags, **loss})]

    @classmethod
    def from_sections(cls, sections: Sequence[Section], num_classes: int) -> DetectionLayer:
        [section] = sections
        loss = {ours: section.number(theirs, 1) for theirs, ours in _OPTIONS.items()}
        loss |= {"box_size": loss["box_centre"], "rescore": float(section.flag("rescore"))}
        shape = section.whole("side", 7), section.whole("num", 1)
        return cls(num_classes, *shape, (), section.flag("sqrt"), section.flag("softmax"), loss)

    def depths(self) -> list[int]:
        return [self.side**2 * (5 * self.boxes_per_cell + self.num_classes)]
