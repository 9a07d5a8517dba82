"""R-CNN's box regression: centre offsets in reference sizes, log size ratios, and their loss."""

import math

import jax.numpy as jnp
from jaxtyping import Array, Float

from detectors.ops.boxes import Boxes, centres_and_sizes, from_centres

Weights = tuple[float, float, float, float]

# Sides are raised to this before a logarithm or a division, so padding rows stay finite.
MIN_SIDE = 1e-6


def encode_boxes(
    boxes: Boxes, references: Boxes, weights: Weights = (1, 1, 1, 1)
) -> Float[Array, "... 4"]:
    """The dx, dy, dw, dh that take each reference to its box, times `weights`."""
    centres, sizes = centres_and_sizes(boxes)
    reference_centres, reference_sizes = centres_and_sizes(references)
    reference_sizes = jnp.maximum(reference_sizes, MIN_SIDE)
    offsets = (centres - reference_centres) / reference_sizes
    log_ratios = jnp.log(jnp.maximum(sizes, MIN_SIDE) / reference_sizes)
    return jnp.concatenate([offsets, log_ratios], axis=-1) * jnp.asarray(weights, jnp.float32)


def decode_boxes(
    deltas: Float[Array, "... 4"],
    references: Boxes,
    weights: Weights = (1, 1, 1, 1),
    max_log_ratio: float = math.log(1000 / 16),
) -> Boxes:
    """The inverse of `encode_boxes`. Growth is capped, by default where Detectron caps it."""
    offsets, log_ratios = jnp.split(deltas / jnp.asarray(weights, jnp.float32), 2, axis=-1)
    centres, sizes = centres_and_sizes(references)
    growth = jnp.exp(jnp.minimum(log_ratios, max_log_ratio))
    return from_centres(centres + offsets * sizes, sizes * growth)


def smooth_l1(errors: Float[Array, "..."], knee: float | Array = 1.0) -> Float[Array, "..."]:
    """Quadratic below `knee` and linear above it. With a knee of 0 it is the plain L1."""
    size = jnp.abs(errors)
    return jnp.where(size < knee, size**2 / (2 * jnp.maximum(knee, MIN_SIDE)), size - knee / 2)
