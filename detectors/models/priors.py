"""Dimension clusters: anchor sizes by k-means under the distance 1 - IoU (YOLOv2, section 2).

Axes: m boxes, k clusters. A size is a width and a height.
"""

import numpy as np
from jaxtyping import Float

Sizes = Float[np.ndarray, "_ 2"]

_MAX_SAMPLE = 20_000  # more boxes no longer move the centres
_MAX_ROUNDS = 100


def cluster_sizes(sizes: Sizes, k: int, seed: int, restarts: int = 5) -> Sizes:
    """The k sizes with the best mean IoU to their nearest boxes, smallest area first."""
    rng = np.random.default_rng(seed)
    if len(sizes) > _MAX_SAMPLE:
        sizes = rng.choice(sizes, _MAX_SAMPLE, replace=False)
    trials = [_refine(sizes, _spread_out(sizes, k, rng)) for _ in range(restarts)]
    best = max(trials, key=lambda centres: _overlaps(sizes, centres).max(axis=0).mean())
    return best[np.argsort(best.prod(axis=1), kind="stable")]


def _overlaps(sizes: Sizes, centres: Sizes) -> Float[np.ndarray, "k m"]:
    (width, height), (centre_width, centre_height) = sizes.T, centres.T[:, :, None]
    shared = np.minimum(width, centre_width) * np.minimum(height, centre_height)
    return shared / (width * height + centre_width * centre_height - shared)


def _spread_out(sizes: Sizes, k: int, rng: np.random.Generator) -> Sizes:
    """k-means++ starts. Sizes repeat once every distinct one is taken."""
    centres = rng.choice(sizes, 1)
    while len(centres) < k:
        odds = np.square(1 - _overlaps(sizes, centres).max(axis=0), dtype=float) + 1e-12
        centres = np.concatenate([centres, rng.choice(sizes, 1, p=odds / odds.sum())])
    return centres


def _refine(sizes: Sizes, centres: Sizes) -> Sizes:
    for _ in range(_MAX_ROUNDS):
        nearest = _overlaps(sizes, centres).argmax(axis=0)
        moved = centres.copy()
        for cluster in np.unique(nearest):
            moved[cluster] = np.median(sizes[nearest == cluster], axis=0)
        if np.array_equal(moved, centres):
            break
        centres = moved
    return centres
