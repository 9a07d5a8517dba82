"""Fast R-CNN's classifier (Girshick, 2015): which RoIs it trains on, its loss and its detections.

Class 0 of its outputs is the background. Axes: n images, r RoIs, c classes with the background.
"""

from collections.abc import Mapping
from typing import NamedTuple

import flax.linen as nn
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int
from optax import softmax_cross_entropy_with_integer_labels as cross_entropy

from detectors import ops
from detectors.models.detector import Losses, Mean, Objects
from detectors.models.rcnn.rpn import Proposals
from detectors.nets.layers import ConvBlock, Map
from detectors.structures import Detections

BOX_WEIGHTS = (10, 10, 5, 5)
_FOREGROUND_SHARE = 0.25
_MIN_SIDE = 1e-2


class RoiOutputs(NamedTuple):
    logits: Float[Array, "n r c"]
    deltas: Float[Array, "n r c 4"]


class RoiTargets(NamedTuple):
    boxes: Float[Array, "n r 4"]
    labels: Int[Array, "n r"]
    deltas: Float[Array, "n r 4"]
    valid: Bool[Array, "n r"]
    proposed: Int[Array, " n"]  # how many of all the proposals were foreground


class RoiClassifier(nn.Module):
    num_classes: int

    @nn.compact
    def __call__(self, features: Map, images: int) -> RoiOutputs:
        """`features` has one cell for each RoI of each image."""

        def output(depth: int, spread: float, name: str) -> Array:
            size, init = depth * (self.num_classes + 1), nn.initializers.normal(spread)
            layer = ConvBlock(size, activation="linear", norm=False, kernel_init=init, name=name)
            return layer(features).reshape(images, -1, self.num_classes + 1, depth)

        return RoiOutputs(output(1, 0.01, "classes")[..., 0], output(4, 0.001, "boxes"))


def sample_rois(
    key: Array, proposals: Proposals, objects: Objects, count: int, hyper: Mapping[str, Array]
) -> RoiTargets:
    """For one image. The objects' own boxes join the proposals."""
    boxes = jnp.concatenate([proposals.boxes, objects.boxes])
    valid = jnp.concatenate([proposals.valid, objects.valid])
    # With the real rows first, the draw does not depend on where the padding is.
    [order] = jnp.nonzero(valid, size=len(valid))
    boxes, valid = boxes[order], jnp.arange(len(valid)) < valid.sum()

    overlaps = ops.pairwise(ops.iou, objects.boxes, boxes)
    threshold = hyper["foreground_iou"]
    matches = ops.match_by_overlap(overlaps, objects.valid, threshold, threshold)
    near = jnp.max(overlaps, axis=0, where=objects.valid[:, None], initial=0)
    # An image without objects has no near misses, and is all background.
    near = (near >= hyper["background_iou"]) | ~objects.valid.any()
    background = matches.negative & near & ~objects.in_crowd(boxes)
    foreground = matches.positive & valid
    sample = ops.sample_balanced(key, foreground, background & valid, count, _FOREGROUND_SHARE)
    rois, rows = boxes[sample.indices], matches.row[sample.indices]
    deltas = ops.encode_boxes(objects.boxes[rows], rois, BOX_WEIGHTS)
    return RoiTargets(
        rois,
        jnp.where(sample.positive, objects.labels[rows] + 1, 0),
        jnp.where(sample.positive[:, None], deltas, 0),
        sample.valid,
        jnp.sum(foreground & (order < len(proposals.valid))),
    )


def roi_losses(outputs: RoiOutputs, targets: RoiTargets, knee: Array) -> Losses:
    """Unweighted. Both terms are means over all sampled RoIs."""
    labels, valid, size = targets.labels, targets.valid, targets.valid.sum()
    deltas = jnp.take_along_axis(outputs.deltas, labels[..., None, None], axis=2)[:, :, 0]
    box = ops.smooth_l1(deltas - targets.deltas, knee).sum(axis=-1)
    return Losses(
        {
            "classes": Mean(jnp.sum(cross_entropy(outputs.logits, labels), where=valid), size),
            "box": Mean(jnp.sum(box, where=labels > 0), size),
        },
        {
            "accuracy": Mean(jnp.sum(valid & (outputs.logits.argmax(axis=-1) == labels)), size),
            "foreground_rois": Mean(jnp.sum(labels > 0), len(labels)),
        },
    )


def roi_detections(
    scores: Float[Array, "r c"],
    deltas: Float[Array, "r c 4"],
    proposals: Proposals,
    window: Float[Array, "4"],
    limits: tuple[ArrayLike, ArrayLike, int],
) -> Detections:
    """For one image."""
    (min_score, nms_iou, max_detections), scores = limits, scores[:, 1:]
    boxes = ops.decode_boxes(deltas[:, 1:], proposals.boxes[:, None], BOX_WEIGHTS)
    boxes = ops.clip(boxes, window)
    large = ops.centres_and_sizes(boxes)[1].min(axis=-1) >= _MIN_SIDE
    usable = proposals.valid[:, None] & large & (scores > min_score)
    rows, labels, valid = ops.multiclass_nms(boxes, scores, max_detections, nms_iou, usable)
    return Detections(boxes[rows, labels], scores[rows, labels], labels, valid, proposals.boxes)
