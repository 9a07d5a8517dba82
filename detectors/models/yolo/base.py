"""A YOLO detector is a network and an output layer.

Axes: n images, p predictors, m object rows, c classes.
"""

from collections.abc import Mapping, Sequence
from typing import Any, ClassVar, Self

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from detectors import ops
from detectors.errors import UserError
from detectors.models.detector import Detector, Images, Losses, Mean, Objects
from detectors.models.priors import cluster_sizes
from detectors.nets import cfg_text
from detectors.nets.cfg_layers import write_layers
from detectors.nets.layers import Map
from detectors.nets.tracing import trace
from detectors.structures import Batch, Canvas, Detections

Anchors = tuple[tuple[float, float], ...]  # widths and heights
Hyper = Mapping[str, Any]


class OutputLayer:
    """Gives meaning to one image's raw float32 maps."""

    TERMS: ClassVar[tuple[str, ...]]
    hyper: Hyper  # the numbers of the loss, where the config gives none

    def candidates(
        self, maps: Sequence[Array], canvas: Canvas
    ) -> tuple[Float[Array, "p 4"], Float[Array, "p c"]]:
        """Every predictor's box and class scores."""
        raise NotImplementedError

    def errors(
        self, maps: Sequence[Array], canvas: Canvas, objects: Objects, step: Array, hyper: Hyper
    ) -> tuple[dict[str, Array], Mean]:
        """The unweighted sum of each of `TERMS`, and the IoU of the responsible predictors."""
        raise NotImplementedError

    def depths(self) -> list[int]:
        """The channels of each map."""
        raise NotImplementedError

    def sections(self) -> list[cfg_text.Entry]:
        """A cfg section for each map."""
        raise NotImplementedError

    def loss(self, maps: Sequence[Map], batch: Batch, step: Array, hyper: Hyper) -> Losses:
        """As in Darknet, terms are summed within an image and averaged over images."""
        hyper, canvas = {**self.hyper, **hyper}, _canvas_of(batch.images)
        objects = Objects.of(batch)
        each = jax.vmap(lambda maps, objects: self.errors(maps, canvas, objects, step, hyper))
        sums, iou = jax.tree.map(jnp.sum, each([x.astype(jnp.float32) for x in maps], objects))
        terms = {term: Mean(hyper[term] * sums[term], len(batch.images)) for term in self.TERMS}
        return Losses(terms, {"iou": iou})


class Yolo(Detector):
    """`__call__` takes uint8 RGB and returns the raw maps that `output_layer` reads."""

    vote_iou: float = 1.0  # below 1, boxes that overlap a kept one by more than this correct it

    def __post_init__(self) -> None:
        if not (isinstance(self.vote_iou, int | float) and 0 < self.vote_iou <= 1):
            raise UserError(f"model.vote_iou must be above 0 and at most 1, not {self.vote_iou!r}")
        super().__post_init__()

    @property
    def output_layer(self) -> OutputLayer:
        raise NotImplementedError

    def loss(self, batch: Batch, step: Array, hyper: Mapping[str, Array]) -> Losses:
        return self.output_layer.loss(self(batch.images), batch, step, hyper)

    def detect(
        self, images: Images, min_score: ArrayLike, nms_iou: ArrayLike, max_detections: int
    ) -> Detections:
        layer, canvas = self.output_layer, _canvas_of(images)

        def one_image(maps: Sequence[Array]) -> Detections:
            boxes, scores = layer.candidates([x.astype(jnp.float32) for x in maps], canvas)
            rows, labels, valid = ops.multiclass_nms(
                boxes, scores, max_detections, nms_iou, scores > min_score
            )
            kept = boxes[rows]
            if self.vote_iou < 1:
                kept = ops.vote_boxes(boxes, scores, rows, labels, self.vote_iou)
            return Detections(kept, scores[rows, labels], labels, valid)

        return jax.vmap(one_image)(self(images))

    @nn.nowrap
    def pixels(self, images: Images) -> Map:
        return (images / 255).astype(self.dtype)

    @nn.nowrap
    def darknet_cfg(self, letterbox: bool = False) -> str:
        traced = trace(self, self.sample_input())
        net = {"batch": 1, "subdivisions": 1, **self.canvas._asdict()}
        net["channels"] = traced.nodes[0].input_shape[-1]
        net |= {"letter_box": 1} if letterbox else {}
        return cfg_text.write([("net", net), *write_layers(traced, self.output_layer.sections())])


class NamedYolo(Yolo):
    """One of the papers' networks, at any width."""

    width: float = 1.0  # of the backbone, where 1 is the paper's
    head_width: float = 1.0
    anchors: Any = "paper"  # canvas pixels, or "data", which `fitted_to` replaces

    @nn.nowrap
    def paper_anchors(self) -> Anchors:
        raise NotImplementedError

    def __post_init__(self) -> None:
        self.check_positive("width", "head_width")
        if isinstance(self.anchors, str) and self.anchors == "paper":
            self.anchors = self.paper_anchors()
        elif isinstance(self.anchors, str) and self.anchors == "none":
            self.anchors = ()
        elif not self.awaits_anchors:
            self.anchors = _checked_anchors(self.anchors)
        super().__post_init__()

    @property
    def awaits_anchors(self) -> bool:
        return isinstance(self.anchors, str) and self.anchors == "data"

    @nn.nowrap
    def fitted_to(self, box_sizes: np.ndarray, seed: int) -> Self:
        if not self.awaits_anchors:
            return self
        return self.clone(anchors=cluster_sizes(box_sizes, self.anchors_wanted, seed))

    @property
    def anchors_wanted(self) -> int:
        return len(self.paper_anchors())


def _canvas_of(images: Images) -> Canvas:
    return Canvas(images.shape[2], images.shape[1])


def _checked_anchors(anchors: Any) -> Anchors:
    try:
        sizes = np.asarray(anchors, float).reshape(-1, 2)
    except ValueError:
        sizes = np.zeros((1, 2))
    if not np.all(np.isfinite(sizes) & (sizes > 0)):
        raise UserError(
            f"model.anchors must be paper, data, or pairs of widths and heights, not {anchors!r}"
        )
    return tuple((width, height) for width, height in sizes.tolist())
