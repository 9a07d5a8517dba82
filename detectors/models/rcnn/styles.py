"""The small conventions in which the codebases of Faster R-CNN differ."""

from collections.abc import Sequence
from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float

from detectors import ops


class Style(NamedTuple):
    anchor_offset: float  # of an anchor's centre from its cell's corner, in cells
    whole_strides: bool  # anchors lie canvas // cells apart, and not the map's own stride
    rounding: str  # of anchor sizes: before scaling, of halves, or none
    two_way: bool  # objectness is a softmax over two outputs
    border_anchors: bool  # anchors that cross the image's edge are trained
    min_side: float  # of a proposal, in canvas pixels
    aligned: bool  # RoIAlign's half-pixel shift

    def anchor_sizes(self, scales: Sequence[float], ratios: Sequence[float]) -> Float[Array, "a 2"]:
        if self.rounding == "before scaling":
            widths = jnp.round(ops.anchor_sizes([16], ratios)[:, 0])
            base = jnp.stack([widths, jnp.round(widths * jnp.asarray(ratios))], axis=-1)
            return (base[:, None] * jnp.asarray(scales)[:, None] / 16).reshape(-1, 2)
        sizes = ops.anchor_sizes(scales, ratios)
        return 2 * jnp.round(sizes / 2) if self.rounding == "halves" else sizes


STYLES = {
    "caffe": Style(0.5, False, "before scaling", True, False, 16, True),
    "detectron2": Style(0, False, "none", False, True, 1e-3, True),
    "torchvision": Style(0, True, "halves", False, True, 1e-3, False),
}
