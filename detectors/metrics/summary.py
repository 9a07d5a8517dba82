"""All the scores of one set of detections, with the rules that made them."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from detectors.errors import UserError
from detectors.metrics import coco, proposals, voc
from detectors.metrics.truth import Truth
from detectors.structures import Prediction

HEADLINE = ("ap", "ap50", "ap75", "voc07_map", "voc_map")


def score(
    truths: Sequence[Truth],
    predictions: Sequence[Prediction],
    classes: Sequence[str],
    voc_iou: float = 0.5,
    count_from: float = 0.25,
) -> dict[str, Any]:
    """The content of `metrics.json`. Labels on both sides index `classes`.

    The APs use every detection. TP, FP, FN, precision and recall use those that score `count_from`
    or more.
    """
    if all(truth.ignored.all() for truth in truths):
        raise UserError("the images to score have no labelled object, so AP is undefined")
    rankings = voc.rank(truths, predictions, len(classes), voc_iou)
    coco_aps = coco.average_precisions(truths, predictions, len(classes))
    per_class = {}
    for name, ranking, aps in zip(classes, rankings, coco_aps.T, strict=True):
        figures: dict[str, Any] = dict.fromkeys(HEADLINE)
        if ranking.objects:
            values = aps.mean(), aps[0], aps[5], ranking.eleven_point_ap(), ranking.area_ap()
            figures = dict(zip(HEADLINE, map(float, values), strict=True))
        hits = ranking.hits[ranking.scores >= count_from]
        per_class[name] = figures | _counts(int(hits.sum()), len(hits), ranking.objects)

    present = [figures for figures in per_class.values() if figures["objects"]]
    tp, fp, objects = (sum(f[key] for f in per_class.values()) for key in ("tp", "fp", "objects"))
    proposed = [found.proposals for found in predictions if found.proposals is not None]
    return {
        **{key: float(np.mean([figures[key] for figures in present])) for key in HEADLINE},
        **_counts(tp, tp + fp, objects),
        **({"proposal_recall": proposals.proposal_recall(truths, proposed)} if proposed else {}),
        "per_class": per_class,
        "protocol": {
            "images": len(truths),
            "coco": f"IoU 0.5:0.05:0.95, 101 recall points, {coco.MAX_DETECTIONS} detections per "
            "image and class; difficult objects are treated as crowds",
            "voc": f"IoU above {voc_iou}; voc07_map has 11 recall points and voc_map is the area; "
            "difficult objects are neither hits nor misses",
            "counts": f"VOC matching of the detections that score {count_from} or more",
            "mean": "over the classes that have an object",
        },
    }


def _counts(hits: int, detections: int, objects: int) -> dict[str, Any]:
    return {
        "objects": objects,
        "tp": hits,
        "fp": detections - hits,
        "fn": objects - hits,
        "precision": hits / detections if detections else None,
        "recall": hits / objects if objects else None,
    }
