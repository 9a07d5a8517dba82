import jax
import jax.numpy as jnp
import numpy as np
import pytest

from detectors import ops
from detectors.ops import suppression
from tests.helpers import naive_iou, random_boxes


def naive_nms(boxes, scores, limit, threshold, classes, valid):
    kept = []
    for i in sorted(np.flatnonzero(valid), key=lambda i: -scores[i]):
        rivals = (k for k in kept if classes[k] == classes[i])
        if len(kept) < limit and all(naive_iou(boxes[i], boxes[k]) <= threshold for k in rivals):
            kept.append(i)
    return kept


def survivors(*arguments, **options):
    indices, kept = map(np.asarray, ops.nms(*arguments, **options))
    return indices[kept].tolist()


def clustered(rng, count, objects):
    centres = random_boxes(rng, objects, 300)[rng.integers(objects, size=count)]
    boxes = np.float32(centres + rng.uniform(0, 12, (count, 4)) + (0, 0, 12, 12))
    scores = np.float32(rng.integers(0, 200, count) / 200)  # with many ties
    return boxes, scores, rng.integers(3, size=count), rng.random(count) < 0.9


@pytest.mark.parametrize(("count", "limit"), [(1, 5), (128, 200), (700, 40), (900, 150)])
def test_equals_a_loop_under_vmap(count, limit):
    rng = np.random.default_rng(count)
    images = [clustered(rng, count, objects) for objects in (1, 4, 12, 60)]
    thresholds = np.float32([0.8, 0.45, 0.3, 0.6])
    batched = jax.vmap(lambda t, b, s, c, v: ops.nms(b, s, limit, t, c, v))
    indices, kept = map(np.asarray, batched(thresholds, *map(np.stack, zip(*images, strict=True))))
    for i, (boxes, scores, classes, valid) in enumerate(images):
        expected = naive_nms(boxes, scores, limit, thresholds[i], classes, valid)
        assert indices[i][kept[i]].tolist() == expected


def test_lists_too_long_to_sweep_are_exact_too(monkeypatch):
    monkeypatch.setattr(suppression, "_SWEEP_PAIRS", 0)
    boxes, scores, classes, valid = clustered(np.random.default_rng(0), 777, 5)
    expected = naive_nms(boxes, scores, 50, 0.45, classes, valid)
    assert survivors(boxes, scores, 50, 0.45, classes, valid) == expected


@pytest.mark.parametrize("objects", [2, 40])
def test_lists_ranked_by_blocks_are_exact_with_ties(objects):
    boxes, scores, classes, valid = clustered(np.random.default_rng(0), 33_001, objects)
    scores, valid = scores.round(2), valid & (np.arange(len(valid)) % 11 == 0)
    expected = naive_nms(boxes, scores, 20, 0.2, classes, valid)
    assert survivors(boxes, scores, 20, 0.2, classes, valid) == expected


def test_multiclass_is_nms_over_all_pairs():
    rng = np.random.default_rng(0)
    boxes, scores = clustered(rng, 200, 8)[0], np.float32(rng.random((200, 3)))
    rows, labels, kept = map(np.asarray, ops.multiclass_nms(boxes, scores, 60, 0.5, scores > 0.3))
    classes, valid = np.tile(np.arange(3), 200), scores.ravel() > 0.3
    expected = naive_nms(boxes.repeat(3, axis=0), scores.ravel(), 60, 0.5, classes, valid)
    assert (rows * 3 + labels)[kept].tolist() == expected


def chain(count):
    return np.float32([[35 * i, 0, 35 * i + 100, 100] for i in range(count)])


@pytest.mark.parametrize("count", [3, 300])
def test_a_suppressed_box_suppresses_nothing(count):
    scores = np.float32(np.linspace(1, 0.1, count))
    assert survivors(chain(count), scores, max_outputs=count) == list(range(0, count, 2))


def test_a_weak_distant_object_survives_a_thousand_copies():
    copies = np.random.default_rng(0).uniform(0, 2, (1000, 4)) + np.array([0, 0, 100, 100])
    boxes = np.float32([*copies, [500, 500, 600, 600]])
    assert survivors(boxes, np.float32([0.9] * 1000 + [0.1]), max_outputs=10) == [0, 1000]


def test_odd_scores():
    scores = np.float32([-np.inf, np.nan, -0.0, 0.0, np.inf])
    assert survivors(chain(5) * (9, 1, 9, 0) + (0, 0, -890, 5), scores) == [4, 2, 3, 0]


def test_classes_are_compared_and_not_shifted_apart():
    boxes = jnp.asarray([[600, 0, 604, 4], [600, 0, 604, 4], [604, 0, 608, 4], [600, 0, 604, 4]])
    scores, classes = jnp.asarray([0.9, 0.8, 0.7, 0.6], jnp.bfloat16), jnp.asarray([79, 79, 79, 78])
    assert survivors(boxes.astype(jnp.bfloat16), scores, classes=classes) == [0, 2, 3]


def test_nothing_to_keep():
    assert survivors(np.zeros((0, 4)), np.zeros(0)) == []
    assert survivors(chain(5), np.ones(5), valid=np.zeros(5, bool)) == []


@pytest.mark.parametrize(("count", "limit"), [(1, 1), (60, 20), (400, 150)])
def test_votes_equal_a_loop(count, limit):
    rng = np.random.default_rng(count)
    boxes, scores = clustered(rng, count, 9)[0], rng.random((count, 3), np.float32)
    rows, labels = rng.integers(count, size=limit), rng.integers(3, size=limit)
    voted = np.asarray(ops.vote_boxes(boxes, scores, rows, labels, 0.6))
    for box, row, label in zip(voted, rows, labels, strict=True):
        voters = [i for i in range(count) if naive_iou(boxes[i], boxes[row]) > 0.6]
        np.testing.assert_allclose(box, np.average(boxes[voters], 0, scores[voters, label]), 1e-5)


def test_boxes_that_are_not_finite_do_not_vote():
    boxes = np.float32([[0, 0, 9, 9], [np.nan] * 4, [0, 0, np.inf, 9]])
    voted = ops.vote_boxes(boxes, np.full((3, 1), 0.5), np.zeros(1, int), np.zeros(1, int))
    np.testing.assert_array_equal(voted, boxes[:1])


def test_a_box_without_votes_stays():
    boxes = np.float32([[5, 5, 5, 9], [0, 0, 9, 9], [0, 0, 9, 8]])  # the first has no area
    scores, rows = np.float32([[0.9], [0], [0]]), np.arange(3)
    np.testing.assert_array_equal(ops.vote_boxes(boxes, scores, rows, 0 * rows), boxes)
