"""Anchor boxes. Axis a counts the anchors of one cell."""

from collections.abc import Sequence

import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from detectors.ops.boxes import from_centres


def anchor_sizes(scales: Sequence[float], ratios: Sequence[float]) -> Float[Array, "a 2"]:
    """Width and height of area scale^2 for each height / width ratio. Scales vary fastest."""
    stretch = jnp.sqrt(jnp.asarray(ratios, jnp.float32))[:, None]
    sides = jnp.asarray(scales, jnp.float32)
    return jnp.stack([sides / stretch, sides * stretch], axis=-1).reshape(-1, 2)


def anchor_grid(
    sizes: Float[ArrayLike, "a 2"], rows: int, columns: int, stride: ArrayLike, offset: float = 0.5
) -> Float[Array, "rows columns a 4"]:
    """Every size, centred `offset` cells from the top left corner of every cell.

    `stride` is one number, or one across and one down.
    """
    cells = jnp.stack(jnp.meshgrid(jnp.arange(columns), jnp.arange(rows)), axis=-1)
    return from_centres((cells[:, :, None] + offset) * stride, jnp.asarray(sizes, jnp.float32))
