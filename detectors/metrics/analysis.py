"""Beyond a score: how sure it is, what its errors are, and which threshold to use."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from detectors.metrics import coco, voc
from detectors.metrics.truth import Truth
from detectors.structures import Prediction

IOU = 0.5
RESAMPLES = 200
RECALLS = np.linspace(0, 1, 101)
# The kinds of TIDE (Bolya et al., 2020)
ERROR_KINDS = {
    "Cls": "wrong class",
    "Loc": "loose box",
    "Both": "wrong class and loose box",
    "Dupe": "duplicate",
    "Bkg": "background",
    "Miss": "missed object",
}


class Threshold(NamedTuple):
    score: float
    f1: float
    precision: float
    recall: float


class Analysis(NamedTuple):
    threshold: Threshold  # with the best F1 over all classes together
    precisions: list[np.ndarray | None]  # for each class with an object, at `RECALLS`
    confusion: Int[np.ndarray, "truth found"]  # at the threshold, with the background last
    errors: dict[str, tuple[int, float]]  # by kind: how many, and the AP50 that they cost
    intervals: dict[str, tuple[float, float]]  # 95%, of ap and ap50
    mistakes: list[int]  # each image's false and missed objects, at the threshold


def analyse(truths: Sequence[Truth], found: Sequence[Prediction], num_classes: int) -> Analysis:
    rankings = voc.rank(truths, found, num_classes, IOU)
    threshold = best_threshold(rankings)
    matched = coco.matched(truths, found, num_classes)
    tide = matched.tide_errors(pos_thr=IOU)
    # hotcoco compares in float64, and the threshold is a score itself.
    confusion = matched.confusion_matrix(IOU, min_score=np.nextafter(threshold.score, 0))
    samples = resampled_aps(matched.eval_imgs, _draws(len(truths)))
    intervals = {"ap": samples.mean(axis=1), "ap50": samples[:, 0]}
    return Analysis(
        threshold,
        [ranking.precisions_at(RECALLS) if ranking.objects else None for ranking in rankings],
        np.asarray(confusion["matrix"], int),
        {name: (tide["counts"][key], tide["delta_ap"][key]) for key, name in ERROR_KINDS.items()},
        {key: tuple(np.nanpercentile(x, (2.5, 97.5)).tolist()) for key, x in intervals.items()},
        [_mistakes(*image, threshold.score) for image in zip(truths, found, strict=True)],
    )


def best_threshold(rankings: Sequence[voc.Ranking]) -> Threshold:
    scores = np.concatenate([ranking.scores for ranking in rankings])
    if len(scores) == 0:
        return Threshold(1, 0, 0, 0)
    order, objects = np.argsort(-scores), sum(ranking.objects for ranking in rankings)
    hits = np.cumsum(np.concatenate([ranking.hits for ranking in rankings])[order])
    # A threshold takes all of equal scores or none.
    ends = np.flatnonzero(np.diff(scores[order], append=-np.inf))
    f1 = 2 * hits[ends] / (ends + 1 + objects)
    end = ends[f1.argmax()]
    figures = scores[order[end]], f1.max(), hits[end] / (end + 1), hits[end] / objects
    return Threshold(*map(float, figures))


def resampled_aps(
    matches: Sequence[Any], draws: Int[np.ndarray, "samples images"]
) -> Float[np.ndarray, "samples 10"]:
    """COCO's AP at each IoU, with every image counted as often as it was drawn."""
    by_class: dict[int, list[Any]] = {}
    for entry in filter(None, matches):
        by_class.setdefault(entry["category_id"], []).append(entry)
    totals, classes = np.zeros((len(draws), 10)), np.zeros((len(draws), 1))
    for entries in by_class.values():
        own = draws[:, [entry["image_id"] for entry in entries]]
        objects = own @ np.array([entry["gtIgnore"].count(False) for entry in entries])
        order = np.argsort([-x for entry in entries for x in entry["dtScores"]], kind="stable")
        counts = np.repeat(own, [len(entry["dtScores"]) for entry in entries], axis=1)[:, order]
        hits, ignored = (
            np.hstack([np.array(entry[key], bool).reshape(10, -1) for entry in entries])[:, order]
            for key in ("dtMatched", "dtIgnore")
        )
        classes += objects[:, None] > 0
        ranks = counts.cumsum(axis=1)
        for level in range(10):
            # Precision peaks only at hits, so it is taken there alone.
            at, skipped = np.flatnonzero(hits[level] & ~ignored[level]), ignored[level].nonzero()[0]
            lost = np.pad(counts[:, skipped].cumsum(axis=1), ((0, 0), (1, 0)))
            found = counts[:, at].cumsum(axis=1)
            precision = found / np.maximum(ranks[:, at] - lost[:, np.searchsorted(skipped, at)], 1)
            envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
            points = np.searchsorted(RECALLS, found / np.maximum(objects, 1)[:, None], "right")
            totals[:, level] += (np.diff(points, prepend=0) * envelope).sum(axis=1) / len(RECALLS)
    return totals / np.where(classes > 0, classes, np.nan)


def _draws(images: int) -> Int[np.ndarray, "samples images"]:
    odds = np.full(images, 1 / images)
    return np.random.default_rng(0).multinomial(images, odds, RESAMPLES).astype(np.int32)


def _mistakes(truth: Truth, found: Prediction, score: float) -> int:
    hits, counted = voc.match(truth, found.select(found.scores >= score), IOU)
    return int(np.sum(counted & ~hits) + np.sum(~truth.ignored) - np.sum(counted & hits))
