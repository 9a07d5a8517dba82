"""SSD300 and SSD512 (Liu et al., 2016).

Default boxes are numbered source by source, then by row, column and shape. Class 0 of the outputs
is the background. Axes: n images, a default boxes, c classes with the background.
"""

import math
from collections.abc import Mapping
from functools import partial
from itertools import pairwise
from typing import Any, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from ml_collections import ConfigDict
from optax import softmax_cross_entropy_with_integer_labels as cross_entropy

from detectors import ops
from detectors.config import base_config
from detectors.errors import UserError, suggest
from detectors.models.detector import Detector, Images, Losses, Mean, Objects, whole
from detectors.nets.layers import ConvBlock
from detectors.nets.ssd_layers import XAVIER, layer_names, source_maps
from detectors.nets.vgg import Vgg16
from detectors.structures import Batch, Canvas, Detections

PAPER_LOSS = {"box": 1.0, "classes": 1.0, "match_iou": 0.5, "negatives": 3.0}

TORCHVISION_SSD300 = {
    "name": f"{__name__}:Ssd",
    "style": "torchvision",
    "sizes": (0.07, 0.15, 0.33, 0.51, 0.69, 0.87, 1.05),
}

_BOX_WEIGHTS = (10, 10, 5, 5)
_TORCHVISION_INPUT: dict[str, Any] = {"mean": (0.48235, 0.45882, 0.40784), "std": (1 / 255,) * 3}


def ssd_config() -> ConfigDict:
    config = base_config(Ssd.config_section(), PAPER_LOSS)
    config.data.update(image_size=300, resize="stretch")
    config.detect.update(min_score=0.01, nms_iou=0.45)
    return config


class Outputs(NamedTuple):
    logits: Float[Array, "n a c"]
    deltas: Float[Array, "n a 4"]
    default_boxes: Float[Array, "a 4"]


class Ssd(Detector):
    """The defaults are SSD300's on VOC. docs/detectors.md explains each field."""

    canvas: Canvas = Canvas(300, 300)
    variant: int = 300
    width: float = 1.0
    style: str = "caffe"
    dilation: int = 6
    sources: Any = ("conv4_3", "fc7", "conv8", "conv9", "conv10", "conv11")
    sizes: tuple[float, ...] = (0.1, 0.2, 0.37, 0.54, 0.71, 0.88, 1.05)
    ratios: Any = (2, 3)
    candidates: int = 400

    CONVENTIONS = ("style",)
    CAPS = ("candidates",)

    def __post_init__(self) -> None:
        if isinstance(self.sources, str):
            self.sources = tuple(
                name.strip(" '\"") for name in self.sources.strip("()[]").split(",")
            )
        self.ratios = () if self.ratios == "none" else self.ratios
        self.check_choice("variant", (300, 512))
        self.check_choice("style", ("caffe", "torchvision"))
        self.check_positive("width", "dilation", "sizes", "ratios", "candidates")
        known = layer_names(self.variant)
        for name in self.sources:
            if name not in known:
                raise UserError(f"model.sources: there is no {name!r}. {suggest(str(name), known)}")
        if not self.sources or len(self.sizes) != len(self.sources) + 1:
            raise UserError("model.sizes needs a size for each of model.sources, and one more")
        super().__post_init__()

    @property
    def canvas_multiple(self) -> int:
        return 1

    @nn.compact
    def __call__(self, images: Images) -> Outputs:
        colours = _TORCHVISION_INPUT if self.style == "torchvision" else {}
        backbone = Vgg16(self.width, name="backbone", **colours)
        pixels = (images / 255).astype(self.dtype)
        layers = source_maps(backbone, pixels, self.sources, self.variant, self.dilation)
        depth, outputs, boxes = 5 + self.num_classes, [], []
        canvas = np.array(images.shape[2:0:-1])
        for rung, (name, shapes) in enumerate(zip(self.sources, self.shapes(), strict=True)):
            x, stride = layers[name]
            head = ConvBlock(
                len(shapes) * depth,
                3,
                activation="linear",
                norm=False,
                kernel_init=XAVIER,
                name=f"head{rung}",
            )
            outputs.append(head(x).reshape(len(x), -1, depth))
            grid = ops.anchor_grid(shapes * canvas, x.shape[1], x.shape[2], jnp.asarray(stride))
            boxes.append(grid.reshape(-1, 4))
        deltas, logits = jnp.split(jnp.concatenate(outputs, axis=1), [4], axis=-1)
        return Outputs(logits, deltas, jnp.concatenate(boxes))

    @nn.nowrap
    def shapes(self) -> list[np.ndarray]:
        """For each source, the widths and heights of one cell's boxes, as shares of the canvas."""
        rungs = []
        for rung, (size, larger) in enumerate(pairwise(self.sizes)):
            # The first source and the last two have the first ratio only.
            ratios = self.ratios if 0 < rung < len(self.sources) - 2 else self.ratios[:1]
            sides = [(size, size), (math.sqrt(size * larger),) * 2]
            for root in map(math.sqrt, ratios):
                sides += [(size * root, size / root), (size / root, size * root)]
            rungs.append(np.minimum(sides, 1 if self.style == "torchvision" else np.inf))
        return rungs

    def loss(self, batch: Batch, step: Array, hyper: Mapping[str, Array]) -> Losses:
        logits, deltas, default_boxes = self(batch.images)
        each = jax.vmap(partial(_errors, default_boxes, hyper))(logits, deltas, Objects.of(batch))
        box, classes, matched = map(jnp.sum, each)
        terms = {"box": box, "classes": classes}
        return Losses(
            {name: Mean(hyper[name] * total, matched) for name, total in terms.items()},
            {"matched_boxes": Mean(matched, len(logits))},
        )

    def detect(
        self, images: Images, min_score: ArrayLike, nms_iou: ArrayLike, max_detections: int
    ) -> Detections:
        logits, deltas, default_boxes = self(images)

        def one_image(logits: Array, deltas: Array, window: Array) -> Detections:
            boxes = ops.clip(ops.decode_boxes(deltas, default_boxes, _BOX_WEIGHTS), window)
            by_class = jax.nn.softmax(logits)[:, 1:].T
            scores, rows = jax.lax.top_k(by_class, min(self.candidates, len(boxes)))
            boxes, scores = boxes[rows.T], scores.T
            rows, labels, valid = ops.multiclass_nms(
                boxes, scores, max_detections, nms_iou, scores > min_score
            )
            return Detections(boxes[rows, labels], scores[rows, labels], labels, valid)

        return jax.vmap(one_image)(logits, deltas, whole(images))


def _errors(
    default_boxes: Array, hyper: Mapping[str, Array], logits: Array, deltas: Array, objects: Objects
) -> tuple[Array, Array, Array]:
    """One image's summed box and class errors, and its number of matched boxes."""
    overlaps = ops.pairwise(ops.iou, objects.boxes, default_boxes)
    matches = ops.match_greedily(overlaps, objects.valid, hyper["match_iou"])
    positive, matched = matches.positive, matches.positive.sum()
    wanted = ops.encode_boxes(objects.boxes[matches.row], default_boxes, _BOX_WEIGHTS)
    box = ops.smooth_l1(jnp.where(positive[:, None], deltas - wanted, 0)).sum()

    errors = cross_entropy(logits, jnp.where(positive, objects.labels[matches.row] + 1, 0))
    negative = matches.negative & ~objects.in_crowd(default_boxes)
    hardest = jnp.sort(jnp.where(negative, errors, 0), descending=True)
    # Caffe learns nothing from an image without objects; here it counts as having one.
    mined = jnp.arange(len(hardest)) < hyper["negatives"] * jnp.maximum(matched, 1)
    return box, jnp.sum(errors, where=positive) + jnp.sum(hardest, where=mined), matched
