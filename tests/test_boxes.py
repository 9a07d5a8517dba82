import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from detectors import ops
from tests.helpers import naive_iou, random_boxes


def naive_hull(a, b):
    return max(a[2], b[2]) - min(a[0], b[0]), max(a[3], b[3]) - min(a[1], b[1])


def naive_giou(a, b):
    areas = (a[2] - a[0]) * (a[3] - a[1]) + (b[2] - b[0]) * (b[3] - b[1])
    union, hull = areas / (1 + naive_iou(a, b)), math.prod(naive_hull(a, b))
    return naive_iou(a, b) - (hull - union) / hull


def naive_ciou(a, b):
    distance = math.dist((a[:2] + a[2:]) / 2, (b[:2] + b[2:]) / 2) / math.hypot(*naive_hull(a, b))
    slants = [math.atan((box[2] - box[0]) / (box[3] - box[1])) for box in (a, b)]
    v = 4 / math.pi**2 * (slants[0] - slants[1]) ** 2
    return naive_iou(a, b) - distance**2 - v * v / (1 - naive_iou(a, b) + v)


@pytest.mark.parametrize(
    ("overlap", "naive"), [(ops.iou, naive_iou), (ops.giou, naive_giou), (ops.ciou, naive_ciou)]
)
def test_overlaps_equal_a_loop_under_jit_and_vmap(overlap, naive):
    a, b = np.split(random_boxes(np.random.default_rng(0), 40).reshape(2, 20, 4), [8], axis=1)
    actual = jax.jit(jax.vmap(lambda a, b: ops.pairwise(overlap, a, b)))(a, b)
    expected = [[[naive(x, y) for y in b[i]] for x in a[i]] for i in range(2)]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


@pytest.mark.parametrize("overlap", [ops.iou, ops.giou, ops.ciou])
def test_degenerate_boxes_have_finite_values_and_gradients(overlap):
    boxes = jnp.float32([[0, 0, 0, 0], [5, 5, 5, 9], [1, 1, 2, 50], [9, 9, 3, 3]])
    total = jax.jit(jax.value_and_grad(lambda a: ops.pairwise(overlap, a, a).sum()))
    assert all(np.isfinite(x).all() for x in total(boxes))


def test_coder_gives_known_deltas_and_inverts():
    deltas = ops.encode_boxes(
        np.float32([10, 0, 30, 5]), np.float32([0, 0, 10, 10]), (10, 10, 5, 5)
    )
    np.testing.assert_allclose(deltas, [15, -2.5, 5 * math.log(2), -5 * math.log(2)], rtol=1e-6)

    boxes, references = random_boxes(np.random.default_rng(1), 100).reshape(2, 50, 4) + np.float32(
        [0, 0, 2, 2]
    )
    round_trip = jax.jit(jax.vmap(lambda a, b: ops.decode_boxes(ops.encode_boxes(a, b), b)))
    np.testing.assert_allclose(round_trip(boxes, references), boxes, atol=1e-3)


def test_coder_stays_finite():
    assert np.isfinite(ops.encode_boxes(jnp.zeros(4), jnp.zeros(4))).all()
    assert np.isfinite(ops.decode_boxes(jnp.full(4, 100.0), jnp.float32([0, 0, 9, 9]))).all()


def test_anchor_sizes_and_grid():
    sizes = ops.anchor_sizes([8, 16], [0.25, 1])
    np.testing.assert_allclose(sizes, [[16, 4], [32, 8], [8, 8], [16, 16]])
    grid = jax.jit(lambda sizes: ops.anchor_grid(sizes, 2, 3, stride=10))(sizes)
    assert grid.shape == (2, 3, 4, 4)
    np.testing.assert_allclose(grid[1, 2, 0], [17, 13, 33, 17])


@pytest.mark.parametrize("keep_best", [False, True])
def test_matching_equals_a_loop(keep_best):
    rng = np.random.default_rng(2)
    overlaps = np.float32(rng.integers(0, 9, (20, 5, 12)) * (rng.random((20, 5, 12)) < 0.3) / 8)
    valid = rng.random((20, 5)) < 0.5
    valid[0] = False
    overlaps[~valid] = np.nan
    match = jax.jit(jax.vmap(lambda o, v: ops.match_by_overlap(o, v, 0.75, 0.25, keep_best)))
    for image, (row, positive, negative) in enumerate(
        zip(*jax.device_get(match(overlaps, valid)), strict=True)
    ):
        real = overlaps[image][valid[image]]
        for anchor in range(12):
            highest = real[:, anchor].max(initial=0)
            is_best = keep_best and any(0 < scores[anchor] == scores.max() for scores in real)
            assert positive[anchor] == (highest >= 0.75 or is_best)
            assert negative[anchor] == (highest < 0.25 and not is_best)
            if len(real):
                assert row[anchor] == np.flatnonzero(valid[image])[real[:, anchor].argmax()]


def test_matching_without_rows():
    assert ops.match_by_overlap(
        jnp.zeros((0, 3)), jnp.zeros(0, bool), 0.7, 0.3, True
    ).negative.all()


def test_last_claims_and_shapes():
    claims = ops.last_claims(jnp.array([2, 0, 2, 2]), jnp.array([True, True, True, False]), 4)
    assert claims.tolist() == [1, -1, 2, -1]
    anchors = jnp.float32([[10, 40], [40, 10], [40, 10]])
    assert ops.match_by_shape(jnp.float32([[30, 12], [9, 90]]), anchors).tolist() == [1, 0]
