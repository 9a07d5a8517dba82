"""Dimension clusters: anchor sizes by k-means (YOLOv2, section 2).

Axes: m boxes, k clusters. A size is a width and a height.
"""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float, Int

Sizes = Float[np.ndarray, "_ 2"]

_MAX_SAMPLE = 20_000  # more boxes no longer move the centres
_MAX_ROUNDS = 100
_UPDATES: dict[str, Callable[..., np.ndarray]] = {"median": np.median, "mean": np.mean}


def cluster_sizes(
    sizes: Sizes,
    k: int,
    seed: int,
    distance: str = "iou",
    update: str = "median",
    restarts: int = 5,
) -> Sizes:
    """The k sizes of the restart with the best mean IoU, to a tenth, smallest area first.

    `distance` is `iou` (1 - IoU) or `euclidean`. Sizes repeat if fewer than k are distinct.
    """
    rng = np.random.default_rng(seed)
    if len(sizes) > _MAX_SAMPLE:
        sizes = rng.choice(sizes, _MAX_SAMPLE, replace=False)
    trials = [
        _refine(sizes, _spread_out(sizes, k, distance, rng), distance, update)
        for _ in range(restarts)
    ]
    best = max(trials, key=lambda centres: mean_iou(sizes, centres))
    return np.maximum(
        best[np.argsort(best.prod(axis=1), kind="stable")].astype(float).round(1), 0.1
    )


def mean_iou(sizes: Sizes, centres: Sizes) -> float:
    """Of each box with the centre that it overlaps most."""
    best = np.zeros(len(sizes))
    for centre in centres:
        best = np.maximum(best, 1 - _distances(sizes, centre[None], "iou")[0])
    return float(best.mean())


def nearest(sizes: Sizes, centres: Sizes, distance: str) -> Int[np.ndarray, " m"]:
    return _distances(sizes, centres, distance).argmin(axis=0)


def _distances(sizes: Sizes, centres: Sizes, distance: str) -> Float[np.ndarray, "k m"]:
    (width, height), (centre_width, centre_height) = sizes.T, centres.T[:, :, None]
    if distance == "euclidean":
        return np.sqrt((width - centre_width) ** 2 + (height - centre_height) ** 2)
    shared = np.minimum(width, centre_width) * np.minimum(height, centre_height)
    return 1 - shared / (width * height + centre_width * centre_height - shared)


def _spread_out(sizes: Sizes, k: int, distance: str, rng: np.random.Generator) -> Sizes:
    """k-means++ starts."""
    centres, gaps = rng.choice(sizes, 1), np.full(len(sizes), np.inf)
    while len(centres) < k:
        gaps = np.minimum(gaps, _distances(sizes, centres[-1:], distance)[0])
        odds = gaps**2 + 1e-12
        centres = np.concatenate([centres, rng.choice(sizes, 1, p=odds / odds.sum())])
    return centres


def _refine(sizes: Sizes, centres: Sizes, distance: str, update: str) -> Sizes:
    """An empty cluster stays where it is."""
    for _ in range(_MAX_ROUNDS):
        members, moved = nearest(sizes, centres, distance), centres.copy()
        for cluster in np.unique(members):
            moved[cluster] = _UPDATES[update](sizes[members == cluster], axis=0)
        if np.array_equal(moved, centres):
            break
        centres = moved
    return centres
