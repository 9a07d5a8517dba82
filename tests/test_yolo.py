import math

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from detectors.errors import UserError
from detectors.models.detector import Objects
from detectors.models.official import OFFICIAL
from detectors.models.yolo.grid import Grid, Level
from detectors.models.yolov1 import YoloV1
from detectors.models.yolov2 import YoloV2
from detectors.models.yolov3 import YoloV3
from detectors.nets.wiring import Reorg
from detectors.structures import Batch, Canvas
from tests.helpers import naive_iou, random_boxes


@pytest.mark.parametrize(
    ("detector", "parameters"),
    [
        (YoloV1(20), 271_703_550),
        (YoloV1(20, network="fast"), 45_089_374),
        (OFFICIAL["yolov1"], 197_301_875),
        (OFFICIAL["yolov1-tiny"], 27_095_374),
        (YoloV2(20), 67_137_565),
        (OFFICIAL["yolov2-voc"], 50_655_389),
        (OFFICIAL["yolov2"], 50_962_889),
        (YoloV3(80), 61_949_149),
        (YoloV3(20), 61_626_049),
        (YoloV3(80, spp=True), 62_998_749),
        (YoloV3(80, backbone="tiny"), 8_852_366),
    ],
)
def test_parameter_counts(detector, parameters):
    assert sum(x.size for x in jax.tree.leaves(detector.variable_shapes()["params"])) == parameters


def naive_gradients(maps, anchors, side, boxes, labels, ignore_iou):
    """The recipe as loops over cells and objects, giving each output's error."""
    sigmoids = [1 / (1 + np.exp(-x)) for x in maps]
    errors = [np.zeros_like(x) for x in maps]
    for level, outputs in enumerate(maps):
        stride = side / len(outputs)
        for row, column, slot in np.ndindex(outputs.shape[:3]):
            at = row, column, slot
            centre = (np.array([column, row]) + sigmoids[level][at][:2]) * stride
            size = np.exp(outputs[at][2:4]) * anchors[3 * (2 - level) + slot]
            predicted = [*(centre - size / 2), *(centre + size / 2)]
            if all(naive_iou(predicted, box) <= ignore_iou for box in boxes):
                errors[level][at][4] = sigmoids[level][at][4]
    seen = {}
    for box, label in zip(boxes, labels, strict=True):
        centre, size = (box[:2] + box[2:]) / 2, box[2:] - box[:2]
        best = int(np.argmax([naive_iou([0, 0, *size], [0, 0, *anchor]) for anchor in anchors]))
        level = 2 - best // 3
        cell, position = np.divmod(centre * len(maps[level]) / side, 1)
        at = int(cell[1]), int(cell[0]), best % 3
        weight = 2 - math.prod(size) / side**2
        errors[level][at][:2] = weight * (sigmoids[level][at][:2] - position)
        errors[level][at][2:4] = weight * (maps[level][at][2:4] - np.log(size / anchors[best]))
        errors[level][at][4:] = sigmoids[level][at][4:]
        seen.setdefault((level, at), {4}).add(5 + label)
        errors[level][at][list(seen[level, at])] -= 1
    return errors


def test_gradients_equal_a_loop():
    rng, side = np.random.default_rng(0), 64
    anchors = np.sort(rng.uniform(4, 50, (9, 2)), axis=0)
    detector = YoloV3(3, anchors=anchors.tolist())
    maps = [np.float32(rng.normal(0, 0.7, (2, side // s, side // s, 3, 8))) for s in (32, 16, 8)]
    boxes, labels = random_boxes(rng, 24, side).reshape(2, 12, 4), rng.integers(3, size=(2, 12))
    boxes[0, 5], labels[0, [2, 5]] = boxes[0, 2] + 0.01, (0, 1)  # two objects in one slot
    valid = np.arange(12) < np.array([[12], [3]])
    batch = Batch(np.zeros((2, side, side, 3)), boxes, labels, valid, np.zeros_like(valid), None)
    hyper = {"box": 1.0, "objectness": 1.0, "classes": 1.0, "ignore_iou": 0.2}

    def loss(maps):
        losses = detector.output_layer.loss(
            [x.reshape(*x.shape[:3], -1) for x in maps], batch, 0, hyper
        )
        return sum(term.value for term in losses.terms.values())

    gradients = jax.jit(jax.grad(loss))(maps)
    for i in range(2):
        objects = boxes[i][valid[i]], labels[i][valid[i]]
        expected = naive_gradients([x[i] for x in maps], anchors, side, *objects, 0.2)
        assert any((errors[..., 4] == 0).any() for errors in expected), "nothing was ignored"
        for actual, errors in zip(gradients, expected, strict=True):
            np.testing.assert_allclose(2 * actual[i], errors, atol=1e-5)


def test_reorg_equals_darknets_index_formula():
    channels, height, width = 8, 4, 6
    source, expected = np.arange(channels * height * width), np.zeros(channels * height * width)
    for k, j, i in np.ndindex(channels, height, width):
        offset, c2 = divmod(k, channels // 4)
        w2, h2 = 2 * i + offset % 2, 2 * j + offset // 2
        expected[i + width * (j + height * k)] = source[w2 + 2 * width * (h2 + 2 * height * c2)]
    actual = Reorg()(source.reshape(1, channels, height, width).transpose(0, 2, 3, 1))
    np.testing.assert_array_equal(actual.transpose(0, 3, 1, 2).ravel(), expected)


def test_anchor_relative_yolov1_starts_from_its_anchors_at_the_cell_centres():
    layer = YoloV1(1, canvas=Canvas(128, 128), anchors=(10, 20, 60, 30)).output_layer
    boxes, _ = layer.candidates([jnp.zeros(layer.depths())], Canvas(128, 128))
    np.testing.assert_allclose(boxes[2:4], [[91, 22, 101, 42], [66, 17, 126, 47]], atol=1e-4)


def test_boxes_stay_float32_under_a_bfloat16_network():
    detector = YoloV3(80, jnp.bfloat16, backbone="tiny", width=1 / 64, head_width=1 / 64)
    variables = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), detector.variable_shapes())
    bias = np.full((3, 85), -20.0)
    bias[0, [0, 1, 2, 3, 4, 84]] = 1.0, 0, math.log(3 / 10), math.log(3 / 14), 9, 9
    variables["params"]["head"]["output1"]["predict"]["bias"][:] = bias.ravel()
    images = np.zeros((1, 32, 608, 3), np.uint8)
    found = jax.jit(lambda v: detector.apply(v, images, 0.5, 0.45, 100, method="detect"))(variables)
    x = 16 * (37 + 1 / (1 + math.exp(-1)))
    assert found.valid.sum() == 2 * 38
    assert found.labels[0, 37] == 79
    np.testing.assert_allclose(found.boxes[0, 37], [x - 1.5, 6.5, x + 1.5, 9.5], atol=1e-3)


@pytest.mark.parametrize(
    ("key", "value"), [("vote_iou", 0), ("vote_iou", 60), ("neck_blocks", -1), ("neck_blocks", 1.0)]
)
def test_bad_fields_are_refused(key, value):
    with pytest.raises(UserError, match=key):
        YoloV3(1, **{key: value})


@pytest.mark.parametrize("anchors", ["kmeans", (1, 2, 3, 4), (0, 1) * 3, ()])
def test_bad_anchors_are_refused(anchors):
    with pytest.raises(UserError, match=r"model\.anchors"):
        YoloV3(1, anchors=anchors)


@pytest.mark.parametrize("seed", range(3))
def test_several_anchors_claim_what_a_loop_claims(seed):
    rng, side = np.random.default_rng(seed), 64
    levels = [
        Level(2, 2, np.array([[40.0, 30], [20, 60]]), 2),
        Level(8, 8, np.array([[4.0, 6]]), 2),
    ]
    boxes, valid = random_boxes(rng, 6, side), np.arange(6) < 5
    objects = Objects(boxes, np.arange(6), valid, np.zeros((6, 4)))
    grid = Grid(levels, Canvas(side, side))
    targets = grid.targets(np.zeros((72, 11), np.float32), objects, 3.0)
    best = grid.targets(np.zeros((72, 11), np.float32), objects)

    anchors = [(0, 2, 2, 0, (40, 30)), (0, 2, 2, 1, (20, 60)), (8, 8, 1, 0, (4, 6))]
    expected = set()
    for x1, y1, x2, y2 in boxes[valid]:
        size = np.array([x2 - x1, y2 - y1])
        shapes = [naive_iou([0, 0, *size], [0, 0, *anchor[-1]]) for anchor in anchors]
        for (first, cells, per_cell, slot, anchor), iou in zip(anchors, shapes, strict=True):
            if max(*(size / anchor), *(anchor / size)) < 3 or iou == max(shapes):
                x, y = (x1 + x2) / 2 * cells / side, (y1 + y2) / 2 * cells / side
                near = (int(x) + (1 if x % 1 >= 0.5 else -1), int(y) + (1 if y % 1 >= 0.5 else -1))
                for column, row in ((int(x), int(y)), (near[0], int(y)), (int(x), near[1])):
                    if 0 <= column < cells and 0 <= row < cells:
                        expected.add(first + (row * cells + column) * per_cell + slot)
    assert set(np.flatnonzero(targets.positive)) == expected >= set(np.flatnonzero(best.positive))

    # Outputs that equal the targets decode to the object's box, from any of its cells.
    outputs, rows = np.zeros((72, 11), np.float32), np.asarray(targets.predictors[targets.assigned])
    positions = targets.positions[targets.assigned]
    outputs[rows, :4] = np.hstack(
        [np.log(positions / (1 - positions)), targets.log_sizes[targets.assigned]]
    )
    np.testing.assert_allclose(
        grid.decode(outputs)[rows], targets.boxes[targets.assigned], atol=1e-3
    )


def test_voting_moves_a_box_between_its_anchors():
    anchors = (20, 20, 24, 24, 90, 90) * 2
    detector = YoloV3(1, backbone="tiny", width=1 / 64, head_width=1 / 64, anchors=anchors)
    variables = jax.tree.map(lambda x: np.zeros(x.shape, x.dtype), detector.variable_shapes())
    head, bias = variables["params"]["head"], np.zeros((3, 6))
    bias[:, 4], bias[:, 5] = (math.log(3), -math.log(3), 0), 30  # scores of 3/4, 1/4 and 1/2
    head["output0"]["predict"]["bias"][:], head["output1"]["predict"]["bias"][:] = bias.ravel(), -30
    inputs = np.zeros((1, 32, 32, 3), np.uint8), 0.6, 0.45, 1
    for vote_iou, side in ((1, 20), (0.5, 21)):
        found = detector.clone(vote_iou=vote_iou).apply(variables, *inputs, method="detect")
        np.testing.assert_allclose(
            found.boxes[0, 0], 16 + side / 2 * np.array([-1, -1, 1, 1]), 1e-5
        )
        assert found.scores[0, 0] == pytest.approx(0.75)
