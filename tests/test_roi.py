"""RoI ops, sampling and SSD's matching, against loops."""

import itertools
import math
from functools import partial

import jax
import numpy as np
import pytest

from detectors import ops
from tests.helpers import awkward_boxes


def naive_pool(features, box, size):
    x1, y1, x2, y2 = (int(math.copysign(math.floor(abs(x) + 0.5), x)) for x in box / 16)
    pooled = np.zeros((size, size, features.shape[-1]), np.float32)

    def cells(first, last, i):
        step = np.float32(max(last - first + 1, 1)) / np.float32(size)
        start, end = math.floor(np.float32(i) * step), math.ceil(np.float32(i + 1) * step)
        return slice(max(first + start, 0), max(first + end, 0))

    for i, j in np.ndindex(size, size):
        if (window := features[cells(y1, y2, i), cells(x1, x2, j)]).size:
            pooled[i, j] = window.max(axis=(0, 1))
    return pooled


def naive_align(features, box, size):
    x1, y1, x2, y2 = box.astype(float) / 16 - 0.5
    pooled = np.zeros((size, size, features.shape[-1]))

    def weights(point, length):
        inside = -1 <= point <= length
        return inside * np.maximum(1 - np.abs(np.arange(length) - np.clip(point, 0, length - 1)), 0)

    for i, j in itertools.product(np.arange(0.25, size, 0.5), repeat=2):
        rows = weights(y1 + (y2 - y1) * i / size, features.shape[0])
        columns = weights(x1 + (x2 - x1) * j / size, features.shape[1])
        pooled[int(i), int(j)] += np.einsum("h,w,hwc->c", rows, columns, features) / 4
    return pooled


@pytest.mark.parametrize(
    ("op", "naive"), [(ops.roi_pool, naive_pool), (ops.roi_align, naive_align)]
)
@pytest.mark.parametrize(("shape", "size"), [((19, 25, 2), 7), ((1, 30, 1), 2)])
def test_values_and_gradients(op, naive, shape, size):
    rng = np.random.default_rng(0)
    features, boxes = rng.standard_normal(shape, np.float32), awkward_boxes(rng, 60, 400)
    pooled, backward = jax.vjp(partial(op, boxes=boxes, size=size, stride=16), features)
    np.testing.assert_allclose(pooled, [naive(features, box, size) for box in boxes], atol=1e-4)
    # Both are linear near any input, so the gradient must give the output back.
    cotangent = rng.standard_normal(pooled.shape, np.float32)
    total = np.sum(backward(cotangent)[0] * features)
    assert total == pytest.approx(float(np.sum(cotangent * pooled)), abs=2e-3)


@pytest.mark.parametrize("op", [ops.roi_pool, ops.roi_align])
def test_memory_follows_the_output(op):
    features, boxes = np.zeros((38, 63, 64), np.float32), np.zeros((2000, 4), np.float32)
    gradient = jax.jit(jax.grad(lambda x, boxes: (op(x, boxes) ** 2).sum()))
    scratch = gradient.lower(features, boxes).compile().memory_analysis().temp_size_in_bytes
    assert scratch < len(boxes) * features.nbytes / 4


@pytest.mark.parametrize(("positives", "negatives"), [(0, 0), (2, 3), (2, 40), (30, 40), (30, 1)])
def test_sampling_keeps_its_share_and_is_fair(positives, negatives):
    kinds = np.random.default_rng(0).permutation(np.repeat([1, 0, -1], [positives, negatives, 9]))
    keys = jax.random.split(jax.random.key(0), 400)
    samples = jax.vmap(lambda key: ops.sample_balanced(key, kinds == 1, kinds == 0, 16, 0.25))(keys)
    wanted = min(positives, 4), min(negatives, 16 - min(positives, 4))
    counts = np.zeros(len(kinds))
    for indices, positive, valid in zip(*jax.device_get(samples), strict=True):
        assert kinds[indices[valid]].tolist() == [1] * wanted[0] + [0] * wanted[1]
        assert (positive.sum(), len(set(indices[valid]))) == (wanted[0], sum(wanted))
        counts[indices[valid]] += 1
    chances = np.select(
        [kinds == 1, kinds == 0], np.divide(wanted, np.maximum([positives, negatives], 1))
    )
    np.testing.assert_allclose(counts / len(keys), chances, atol=0.1)


def test_greedy_matching_equals_caffes_loop():
    rng, match = np.random.default_rng(0), jax.jit(ops.match_greedily)
    for _ in range(50):
        overlaps = np.float32(rng.random((6, 8)) ** 3 * (rng.random((6, 8)) < 0.6))
        valid = rng.random(6) < 0.8
        left = overlaps * valid[:, None]
        expected = np.where(left.max(axis=0) >= 0.5, left.argmax(axis=0), -1)
        while left.max() > 0:
            row, anchor = np.unravel_index(left.argmax(), left.shape)
            expected[anchor], left[row], left[:, anchor] = row, 0, 0
        found = match(overlaps, valid, 0.5)
        assert np.where(found.positive, found.row, -1).tolist() == expected.tolist()
        assert (found.negative != found.positive).all()
