"""How many objects a two-stage detector's first stage finds."""

from collections.abc import Sequence

import numpy as np

from detectors.boxes import overlaps
from detectors.metrics.truth import Truth

IOU = 0.5
_COUNTS = (1, 10, 30, 100, 300, 1000, 2000)


def proposal_recall(truths: Sequence[Truth], proposals: Sequence[np.ndarray]) -> dict[str, float]:
    """By the number of proposals per image, the share of objects that one of them overlaps."""
    first_hits = []
    for truth, boxes in zip(truths, proposals, strict=True):
        hits = overlaps(truth.boxes[~truth.ignored], boxes) >= IOU
        first_hits.append(np.where(hits, np.arange(len(boxes)), np.inf).min(axis=1, initial=np.inf))
    ranks, most = np.concatenate(first_hits), max(map(len, proposals))
    counts = [*(count for count in _COUNTS if count < most), most]
    return {str(count): float(np.mean(ranks < count)) for count in counts}
