"""Darknet writes minus the gradient, its `delta`, straight into the output layer."""

import jax
import numpy as np
import pytest

from detectors.models.yolov1 import YoloV1
from detectors.models.yolov2 import YoloV2
from detectors.models.yolov3 import YoloV3
from detectors.nets import cfg_text
from detectors.structures import Batch, Canvas
from tests.parity.conftest import planar

CLASSES, OBJECTS = 4, 24
seeds = pytest.mark.parametrize("seed", range(3))


def random_objects(rng, canvas):
    """As a batch of one, and as Darknet's rows of relative x, y, w, h and class."""
    sizes = np.exp(rng.uniform(-3.5, -0.1, (OBJECTS, 1)) + rng.uniform(-0.5, 0, (OBJECTS, 2)))
    centres = rng.uniform(sizes / 2, 1 - sizes / 2)
    labels = rng.integers(CLASSES, size=OBJECTS)
    # Two objects of different classes in one slot
    centres[7], sizes[7], labels[7] = centres[3], 0.99 * sizes[3], (labels[3] + 1) % CLASSES
    batch = Batch.blank(1, canvas, OBJECTS)
    batch.boxes[0] = np.hstack([centres - sizes / 2, centres + sizes / 2]) * np.tile(canvas, 2)
    batch.labels[0], batch.valid[0] = labels, True
    return batch, np.column_stack([centres, sizes, labels])


def gradients(layer, maps, batch, seen=1):
    def loss(maps):
        terms = layer.loss([x[None] for x in maps], batch, seen - 1, {"batch_size": 1}).terms
        return sum(term.value for term in terms.values())

    return jax.jit(jax.grad(loss))(maps)


def delta(original, section, outputs, canvas, truth, seen=1):
    """The layer alone. A pool of size 1 brings a canvas down to its map, and changes no value."""
    stride = canvas.height // len(outputs)
    net = {"batch": 1, **canvas._asdict(), "channels": outputs.shape[-1]}
    network = original(
        cfg_text.write([("net", net), ("maxpool", {"size": 1, "stride": stride}), section])
    )
    return network.delta(outputs.repeat(stride, axis=0).repeat(stride, axis=1), truth, seen)


@seeds
def test_yolo_layer(original, assert_equal, seed):
    rng, canvas = np.random.default_rng(seed), Canvas(416, 320)
    layer = YoloV3(CLASSES).output_layer
    maps = [rng.standard_normal((320 // s, 416 // s, 27), np.float32) for s in (32, 16, 8)]
    batch, truth = random_objects(rng, canvas)
    for section, outputs, ours in zip(
        layer.sections(), maps, gradients(layer, maps, batch), strict=True
    ):
        assert_equal(planar(-ours), delta(original, section, outputs, canvas, truth), 1e-5)


@seeds
@pytest.mark.parametrize("seen", [12_799, 12_800])
def test_region_layer(original, assert_equal, seed, seen):
    rng, canvas = np.random.default_rng(seed), Canvas(416, 320)
    layer = YoloV2(CLASSES).output_layer
    outputs = rng.standard_normal((10, 13, 45), np.float32)
    batch, truth = random_objects(rng, canvas)
    [ours] = gradients(layer, [outputs], batch, seen)
    # Darknet applies the sigmoid's derivative to x, y and objectness in its backward pass.
    sigmoid = 1 / (1 + np.exp(-outputs))
    slopes = np.where(np.isin(np.arange(45) % 9, (0, 1, 4)), sigmoid * (1 - sigmoid), 1)
    expected = (
        delta(original, *layer.sections(), outputs, canvas, truth, seen) * planar(slopes).ravel()
    )
    assert_equal(planar(-ours), expected, 1e-5)


@seeds
def test_detection_layer(original, assert_equal, seed):
    rng = np.random.default_rng(seed)
    layer = YoloV1(CLASSES).output_layer
    outputs = np.float32(rng.normal(0.3, 0.4, (1, 1, *layer.depths())))
    batch, rows = random_objects(rng, Canvas(448, 448))
    # Darknet's loader gives this layer one row for each cell: present, classes, then the box.
    truth = np.zeros((7, 7, 5 + CLASSES))
    for x, y, width, height, label in rows:
        one_hot = np.eye(CLASSES)[int(label)]
        truth[int(7 * y), int(7 * x)] = [1, *one_hot, 7 * x % 1, 7 * y % 1, width, height]
    [ours] = gradients(layer, [outputs], batch)
    assert_equal(-ours, delta(original, *layer.sections(), outputs, Canvas(1, 1), truth), 1e-5)
