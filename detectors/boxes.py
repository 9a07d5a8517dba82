"""Box geometry on the host, where a new shape costs no compilation. `ops` has the device's."""

import numpy as np
from jaxtyping import Float


def areas(boxes: Float[np.ndarray, "... 4"]) -> Float[np.ndarray, "..."]:
    return (boxes[..., 2] - boxes[..., 0]) * (boxes[..., 3] - boxes[..., 1])


def intersections(
    first: Float[np.ndarray, "a 4"], second: Float[np.ndarray, "b 4"]
) -> Float[np.ndarray, "a b"]:
    a, b = first[:, None], second[None]
    sides = (np.minimum(a[..., 2:], b[..., 2:]) - np.maximum(a[..., :2], b[..., :2])).clip(0)
    return sides[..., 0] * sides[..., 1]


def overlaps(
    first: Float[np.ndarray, "a 4"], second: Float[np.ndarray, "b 4"]
) -> Float[np.ndarray, "a b"]:
    """Intersection over union, in float64 like the official scorers."""
    first, second = first.astype(float), second.astype(float)
    shared = intersections(first, second)
    union = areas(first)[:, None] + areas(second) - shared
    return shared / np.where(union > 0, union, 1)
