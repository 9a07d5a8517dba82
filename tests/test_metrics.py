import json

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from detectors.errors import UserError
from detectors.metrics import Truth, score
from detectors.structures import Prediction
from tests.helpers import naive_iou, random_boxes

A, B = [0, 0, 10, 10], [20, 20, 30, 30]


def truth(boxes, labels=0, ignored=False):
    count = len(boxes)
    return Truth(
        np.reshape(boxes, (count, 4)), np.full(count, labels, int), np.full(count, ignored, bool)
    )


def found(boxes, scores, labels=0):
    count = len(boxes)
    return Prediction(
        np.reshape(boxes, (count, 4)), np.array(scores, float), np.full(count, labels, int), ()
    )


def corners(rows, extra=0):
    rows = np.reshape(np.array(rows, float), (-1, 4))
    return np.hstack([rows[:, :2], rows[:, :2] + rows[:, 2:] + extra])


def test_published_coco_case(real_data):
    folder = real_data / "metrics" / "coco"
    expected = json.loads((folder / "instances_val2014_100.json").read_text())
    results = json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text())
    ids = [category["id"] for category in expected["categories"]]

    def columns(rows, image, last):
        rows = [row for row in rows if row["image_id"] == image]
        labels = [ids.index(row["category_id"]) for row in rows]
        return corners([row["bbox"] for row in rows]), labels, [row[last] for row in rows]

    truths, predictions = [], []
    for image in sorted(image["id"] for image in expected["images"]):
        truths.append(truth(*columns(expected["annotations"], image, "iscrowd")))
        boxes, labels, scores = columns(results, image, "score")
        predictions.append(found(boxes, scores, labels))
    figures = score(truths, predictions, list(map(str, ids)))
    actual = [figures[key] for key in ("ap", "ap50", "ap75")]
    assert actual == pytest.approx([0.5045807, 0.6969727, 0.5729817], abs=1e-6)


def test_published_voc_case(real_data):
    truths, predictions = [], []
    for path in sorted((real_data / "metrics" / "voc" / "gts").iterdir()):
        truths.append(truth(corners(np.loadtxt(path, usecols=range(1, 5)), extra=1)))
        rows = np.loadtxt(path.parents[1] / "dets" / path.name, usecols=range(1, 6), ndmin=2)
        predictions.append(found(corners(rows[:, 1:], extra=1), rows[:, 0]))
    figures = score(truths, predictions, ["object"], voc_iou=0.3)
    assert [figures["voc07_map"], figures["voc_map"]] == pytest.approx(
        [0.2683983, 0.2456867], abs=1e-6
    )


def test_two_objects_and_one_perfect_detection():
    figures = score([truth([A, B])], [found([A], [0.9])], ["a"])
    assert [figures[key] for key in ("voc_map", "voc07_map", "ap")] == pytest.approx(
        [0.5, 6 / 11, 51 / 101]
    )
    assert [figures[key] for key in ("tp", "fp", "fn", "precision", "recall")] == [1, 0, 1, 1, 0.5]


def test_a_difficult_object_is_neither_hit_nor_miss():
    figures = score([truth([A, B], ignored=[True, False])], [found([A, B], [0.9, 0.8])], ["a"])
    assert [figures[key] for key in ("voc_map", "ap", "tp", "fp", "fn")] == pytest.approx(
        [1, 1, 1, 0, 0]
    )


def test_a_low_score_counts_towards_ap_and_not_towards_the_counts():
    figures = score([truth([A])], [found([A], [0.02])], ["a"])
    assert (figures["ap"], figures["voc_map"], figures["tp"]) == pytest.approx((1, 1, 0))


def test_no_detections_and_absent_classes():
    figures = score([truth([A]), truth([])], [found([], [])] * 2, ["a", "b"])
    assert figures["ap"] == figures["voc07_map"] == figures["voc_map"] == 0
    assert figures["per_class"]["b"]["ap"] is None
    with pytest.raises(UserError, match="no labelled object"):
        score([truth([])], [found([A], [1])], ["a"])


def random_case(seed):
    rng, truths, predictions = np.random.default_rng(seed), [], []
    for count in rng.integers(0, 7, 12):
        boxes, labels = (
            random_boxes(rng, count) + np.array([0, 0, 15, 15]),
            rng.integers(2, size=count),
        )
        truths.append(truth(boxes, labels, rng.random(count) < 0.2))
        rows = rng.integers(max(count, 1), size=2 * count)
        guesses = boxes[rows] + rng.uniform(-6, 6, (len(rows), 4))
        predictions.append(
            found(
                guesses,
                rng.random(len(rows)).round(1),
                labels[rows] ^ (rng.random(len(rows)) < 0.2),
            )
        )
    return truths, predictions


def naive_voc(truths, predictions, label):
    ranked = sorted(
        (
            (value, image, box)
            for image, p in enumerate(predictions)
            for box, value, its_label in zip(*p[:3], strict=True)
            if its_label == label
        ),
        key=lambda row: -row[0],
    )
    taken, hits = set(), []
    for _, image, box in ranked:
        t = truths[image]
        overlaps = [
            naive_iou(box, other) * (t.labels[i] == label) for i, other in enumerate(t.boxes)
        ]
        best = int(np.argmax(overlaps))
        if overlaps[best] <= 0.5:
            hits.append(False)
        elif not t.ignored[best]:
            hits.append((image, best) not in taken)
            taken.add((image, best))
    objects = sum(np.sum((t.labels == label) & ~t.ignored) for t in truths)
    recall, precision = np.cumsum(hits) / objects, np.cumsum(hits) / np.arange(1, len(hits) + 1)
    eleven = np.mean([precision[recall >= step / 10].max(initial=0) for step in range(11)])
    return eleven, sum(precision[i:].max() for i in np.flatnonzero(hits)) / objects


@pytest.mark.parametrize("seed", range(5))
def test_voc_equals_a_loop(seed):
    figures = score(*random_case(seed), "ab")["per_class"]
    for label, name in enumerate("ab"):
        actual = figures[name]["voc07_map"], figures[name]["voc_map"]
        assert actual == pytest.approx(naive_voc(*random_case(seed), label))


@pytest.mark.parametrize("seed", range(5))
def test_coco_equals_pycocotools(seed):
    def rows(images, extra):
        return [
            {
                "image_id": image,
                "category_id": int(record.labels[i]),
                "bbox": [x1, y1, x2 - x1, y2 - y1],
            }
            | {"area": (x2 - x1) * (y2 - y1)}
            | extra(record, i)
            for image, record in enumerate(images)
            for i, (x1, y1, x2, y2) in enumerate(record.boxes.tolist())
        ]

    truths, predictions = random_case(seed)
    expected = COCO()
    annotations = rows(truths, lambda t, i: {"iscrowd": int(t.ignored[i])})
    expected.dataset = {
        "images": [{"id": i} for i in range(len(truths))],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [row | {"id": i + 1} for i, row in enumerate(annotations)],
    }
    expected.createIndex()
    oracle = COCOeval(
        expected, expected.loadRes(rows(predictions, lambda p, i: {"score": p.scores[i]})), "bbox"
    )
    oracle.evaluate()
    oracle.accumulate()
    oracle.summarize()
    figures = score(truths, predictions, "ab")
    assert [figures[key] for key in ("ap", "ap50", "ap75")] == pytest.approx(
        oracle.stats[:3], abs=1e-9
    )
