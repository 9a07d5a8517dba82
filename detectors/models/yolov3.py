"""YOLOv3 (Redmon and Farhadi, 2018), with its tiny and SPP forms.

The loss is the one whose gradient Darknet writes. docs/yolov3.md lists the departures.
Axes: n images, p predictors, m object rows. A predictor outputs x, y, w, h, objectness, classes.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int
from ml_collections import ConfigDict
from optax import sigmoid_binary_cross_entropy as cross_entropy

from detectors import ops
from detectors.config import base_config
from detectors.errors import UserError, suggest
from detectors.models.detector import Detector, Images, Losses, Mean
from detectors.models.priors import cluster_sizes
from detectors.models.yolo_grid import Level, YoloGrid
from detectors.nets.backbones import BACKBONES
from detectors.nets.layers import Map
from detectors.nets.yolov3_heads import Head, TinyHead
from detectors.structures import Batch, Detections

Anchors = tuple[tuple[float, float], ...]  # width and height in canvas pixels, finest level first

COCO_ANCHORS = (
    *((10, 13), (16, 30), (33, 23)),
    *((30, 61), (62, 45), (59, 119)),
    *((116, 90), (156, 198), (373, 326)),
)
TINY_ANCHORS = ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319))


def yolov3_config() -> ConfigDict:
    """The config that YOLOv3's experiments start from."""
    network = {"backbone": "darknet53", "spp": False, "width": 1.0, "head_width": 1.0}
    return base_config(
        model={"name": f"{__name__}:YoloV3", "anchors": "paper", **network},
        loss={"box": 1.0, "objectness": 1.0, "classes": 1.0, "ignore_iou": 0.5},
    )


class YoloV3(Detector):
    """The `tiny` backbone comes with its own two-level head; the others have three levels."""

    backbone: str = "darknet53"
    spp: bool = False
    width: float = 1.0
    head_width: float = 1.0
    anchors: Anchors | str = "paper"  # or "data", for `fitted_to`

    def __post_init__(self) -> None:
        if self.backbone not in BACKBONES:
            advice = suggest(self.backbone, BACKBONES)
            raise UserError(f"model.backbone: there is no {self.backbone!r}. {advice}")
        if self.spp and self.backbone == "tiny":
            raise UserError("model.spp: the tiny head has no SPP form")
        if min(self.width, self.head_width) <= 0:
            raise UserError("model.width and model.head_width must be above 0")
        if self.anchors == "paper":
            self.anchors = TINY_ANCHORS if self.backbone == "tiny" else COCO_ANCHORS
        if self.anchors != "data":
            self.anchors = _checked_anchors(self.anchors, self.num_levels)
        super().__post_init__()

    @property
    def num_levels(self) -> int:
        return 2 if self.backbone == "tiny" else 3

    @nn.nowrap
    def fitted_to(self, box_sizes: np.ndarray, seed: int) -> Self:
        if self.anchors != "data":
            return self
        centres = cluster_sizes(box_sizes, 3 * self.num_levels, seed)
        return self.clone(anchors=np.maximum(centres.astype(float).round(1), 0.1).tolist())

    @nn.compact
    def __call__(self, images: Images) -> list[Map]:
        """Raw outputs, coarsest level first, with channels grouped by anchor as in Darknet."""
        pixels = (images / 255).astype(self.dtype)
        maps = BACKBONES[self.backbone](width=self.width, name="backbone")(pixels)
        shape = (len(self.anchors) // self.num_levels, 5 + self.num_classes)
        if self.backbone == "tiny":
            return TinyHead(shape, self.head_width, name="head")(maps)
        return Head(shape, self.head_width, self.spp, name="head")(maps)

    def loss(self, batch: Batch, step: Array, hyper: Mapping[str, Array]) -> Losses:
        outputs, grid = self.by_predictor(self(batch.images), batch.images.shape[1])
        return yolov3_loss(outputs, grid, batch, hyper)

    def detect(
        self, images: Images, min_score: ArrayLike, nms_iou: ArrayLike, max_detections: int
    ) -> Detections:
        outputs, grid = self.by_predictor(self(images), images.shape[1])

        def one_image(outputs: Float[Array, "p _"]) -> Detections:
            boxes = grid.decode(outputs[:, :4])
            scores = jax.nn.sigmoid(outputs[:, 4:5]) * jax.nn.sigmoid(outputs[:, 5:])
            rows, labels, valid = ops.multiclass_nms(
                boxes, scores, max_detections, nms_iou, scores > min_score
            )
            return Detections(boxes[rows], scores[rows, labels], labels, valid)

        return jax.vmap(one_image)(outputs)

    @nn.nowrap
    def by_predictor(
        self, maps: Sequence[Map], height: int
    ) -> tuple[Float[Array, "n p _"], YoloGrid]:
        """The raw outputs with one row per predictor, and the grid that places those rows."""
        assert not isinstance(self.anchors, str), "anchors come from the data: call fitted_to"
        masks = np.arange(len(self.anchors)).reshape(len(maps), -1)[::-1].tolist()
        levels = [
            Level(x.shape[1], x.shape[2], height // x.shape[1], tuple(mask))
            for x, mask in zip(maps, masks, strict=True)
        ]
        rows = [x.reshape(len(x), -1, 5 + self.num_classes) for x in maps]
        return jnp.concatenate(rows, axis=1), YoloGrid(levels, self.anchors)


def yolov3_loss(
    outputs: Float[Array, "n p _"], grid: YoloGrid, batch: Batch, hyper: Mapping[str, Array]
) -> Losses:
    """Each term is summed within an image and averaged over images."""
    n, height, width, _ = batch.images.shape
    one_image = partial(_image_loss, grid, height * width, hyper["ignore_iou"])
    sums = jax.vmap(one_image)(outputs, batch.boxes, batch.labels, batch.valid)
    total = jax.tree.map(jnp.sum, sums)
    return Losses(
        {term: Mean(hyper[term] * total[term], n) for term in ("box", "objectness", "classes")},
        {"iou": Mean(total["iou"], total["assigned"])},
    )


def _image_loss(
    grid: YoloGrid,
    canvas_area: int,
    ignore_iou: Array,
    outputs: Float[Array, "p _"],
    boxes: Float[Array, "m 4"],
    labels: Int[Array, " m"],
    valid: Bool[Array, " m"],
) -> dict[str, Array]:
    boxes = jnp.where(valid[:, None], boxes, 0)
    predictors = grid.assign(boxes)
    # Of objects that share a predictor, the last gives the box and all give their class.
    owners = ops.last_claims(predictors, valid, grid.size)
    assigned = owners[predictors] == jnp.arange(len(boxes))
    chosen = outputs[predictors]
    class_targets = jnp.zeros_like(chosen[:, 5:])
    class_targets = class_targets.at[owners[predictors], labels].max(valid * 1.0, mode="drop")

    positions, log_sizes = grid.encode(boxes, predictors)
    box_error = cross_entropy(chosen[:, :2], positions) + 0.5 * (chosen[:, 2:4] - log_sizes) ** 2
    small_box_weight = 2 - ops.area(boxes) / canvas_area

    predicted = grid.decode(jax.lax.stop_gradient(outputs[:, :4]))
    best_iou = ops.pairwise(ops.iou, boxes, predicted).max(axis=0, initial=0)
    positive = owners >= 0
    counted = positive | (best_iou <= ignore_iou)
    return {
        "box": jnp.sum(small_box_weight * box_error.sum(-1), where=assigned),
        "objectness": jnp.sum(cross_entropy(outputs[:, 4], positive), where=counted),
        "classes": jnp.sum(cross_entropy(chosen[:, 5:], class_targets).sum(-1), where=assigned),
        "iou": jnp.sum(ops.iou(predicted[predictors], boxes), where=assigned),
        "assigned": assigned.sum(),
    }


def _checked_anchors(anchors: Anchors | str, levels: int) -> Anchors:
    try:
        sizes = np.asarray(anchors, float).reshape(levels, -1, 2)
    except ValueError:
        sizes = np.zeros((0, 0, 2))
    if sizes.size == 0 or not np.all(np.isfinite(sizes) & (sizes > 0)):
        raise UserError(
            "model.anchors must be 'paper', 'data', or positive widths and heights with as many "
            f"pairs for each of the {levels} levels, not {anchors!r}"
        )
    return tuple((width, height) for width, height in sizes.reshape(-1, 2).tolist())
