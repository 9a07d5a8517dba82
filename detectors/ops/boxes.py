"""Box geometry. A box is x1, y1, x2, y2 in continuous pixels, with the origin at 0.

Overlaps are elementwise and broadcast like any NumPy function; `pairwise` gives the whole matrix.
All arithmetic is float32, and values and gradients stay finite on boxes without area.
"""

from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

Boxes = Float[Array, "... 4"]
Pairs = Float[Array, "... 2"]
Values = Float[Array, "..."]


def centres_and_sizes(boxes: Boxes) -> tuple[Pairs, Pairs]:
    """(x, y) centres and (width, height) sizes."""
    low, high = jnp.split(jnp.asarray(boxes, jnp.float32), 2, axis=-1)
    return (low + high) / 2, high - low


def from_centres(centres: Pairs, sizes: Pairs) -> Boxes:
    return jnp.concatenate([centres - sizes / 2, centres + sizes / 2], axis=-1)


def area(boxes: Boxes) -> Values:
    """Zero where corners are swapped."""
    return _area(*_corners(boxes))


def clip(boxes: Boxes, window: Boxes) -> Boxes:
    """The part of each box that lies in `window`."""
    return jnp.clip(boxes, jnp.tile(window[..., :2], 2), jnp.tile(window[..., 2:], 2))


def coverage(a: Boxes, b: Boxes) -> Values:
    """The share of `a` that lies in `b`: COCO's overlap with a crowd."""
    return _ratio(_intersection_and_union(a, b)[0], area(a))


def iou(a: Boxes, b: Boxes) -> Values:
    """Intersection over union; zero where the union is empty."""
    return _ratio(*_intersection_and_union(a, b))


def giou(a: Boxes, b: Boxes) -> Values:
    """Generalised IoU (Rezatofighi et al., 2019), in [-1, 1]."""
    intersection, union = _intersection_and_union(a, b)
    hull = area(_hull(a, b))
    return _ratio(intersection, union) - _ratio(hull - union, hull)


def ciou(a: Boxes, b: Boxes) -> Values:
    """Complete IoU (Zheng et al., 2020). As there, the aspect term's weight has no gradient."""
    (centre_a, size_a), (centre_b, size_b) = centres_and_sizes(a), centres_and_sizes(b)
    _, hull_size = centres_and_sizes(_hull(a, b))
    distance = _ratio(jnp.sum((centre_a - centre_b) ** 2, -1), jnp.sum(hull_size**2, -1))
    aspect = (2 / jnp.pi * (_slant(size_a) - _slant(size_b))) ** 2
    overlap = iou(a, b)
    weight = jax.lax.stop_gradient(_ratio(aspect, 1 - overlap + aspect))
    return overlap - distance - weight * aspect


def pairwise(
    overlap: Callable[[Boxes, Boxes], Values],
    a: Float[Array, "... a 4"],
    b: Float[Array, "... b 4"],
) -> Float[Array, "... a b"]:
    """`overlap` of every box in `a` with every box in `b`, as in `pairwise(iou, a, b)`."""
    return overlap(a[..., :, None, :], b[..., None, :, :])


def _corners(boxes: Boxes) -> tuple[Array, ...]:
    return jnp.unstack(jnp.asarray(boxes, jnp.float32), axis=-1)


def _area(x1: Array, y1: Array, x2: Array, y2: Array) -> Array:
    return jnp.maximum(x2 - x1, 0) * jnp.maximum(y2 - y1, 0)


def _intersection_and_union(a: Boxes, b: Boxes) -> tuple[Array, Array]:
    first, second = _corners(a), _corners(b)
    low = map(jnp.maximum, first[:2], second[:2], strict=True)
    high = map(jnp.minimum, first[2:], second[2:], strict=True)
    intersection = _area(*low, *high)
    return intersection, _area(*first) + _area(*second) - intersection


def _hull(a: Boxes, b: Boxes) -> Boxes:
    low, high = jnp.minimum(a[..., :2], b[..., :2]), jnp.maximum(a[..., 2:], b[..., 2:])
    return jnp.concatenate([low, high], axis=-1)


def _slant(sizes: Pairs) -> Values:
    width, height = jnp.unstack(sizes, axis=-1)
    return jnp.arctan2(width, jnp.where((width == 0) & (height == 0), 1, height))


def _ratio(numerator: Array, denominator: Array) -> Array:
    """For numerators that vanish with their denominators."""
    return numerator / jnp.where(denominator > 0, denominator, 1)
