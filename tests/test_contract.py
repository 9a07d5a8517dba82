"""What every detector must do. A new one adds a small form of itself to `SMALL_FORMS`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from detectors import metrics
from detectors.config import load_config
from detectors.data.formats import read_dataset
from detectors.data.framing import Framing
from detectors.engine import network
from detectors.engine.devices import Layout
from detectors.engine.optimizer import Hyper, Optimizer
from detectors.engine.step import TrainState, compiled_step
from detectors.models.detector import build_detector
from detectors.structures import Batch, Canvas, Prediction
from tests.helpers import ROOT, assert_trees_close, random_boxes

SMALL_RCNN = {
    **{"width": 1 / 16, "head_width": 1 / 16, "anchor_scales": (32, 64), "roi_samples": 32},
    **{
        "train_candidates": 200,
        "train_proposals": 50,
        "test_candidates": 100,
        "test_proposals": 20,
    },
}
SMALL_GIVEN = {"width": 1 / 16, "roi_samples": 16, "train_proposals": 24, "test_proposals": 24}
SMALL_FORMS = {
    "yolov1": (
        "fast_yolo_voc",
        {"batch_norm": True, "width": 1 / 16, "head_width": 1 / 16, "dropout": 0.05},
    ),
    "yolov1-anchors": ("fast_yolo_kangaroo", {"width": 1 / 32, "head_width": 1 / 32}),
    "yolov2": ("yolov2_coco", {"width": 1 / 16, "head_width": 1 / 32, "anchors": "data"}),
    "darknet-cfg": ("darknet_finetune", {"cfg": str(ROOT / "tests" / "small.cfg")}),
    "yolov3-tiny": ("quickstart", {"width": 1 / 8, "head_width": 1 / 8}),
    "yolov3-spp-resnet": ("finetune", {"spp": True, "width": 1 / 8, "head_width": 1 / 32}),
    "faster-rcnn-vgg": (
        "faster_rcnn_vgg16_voc",
        SMALL_RCNN | {"head_width": 1 / 32, "dropout": 0.05},
    ),
    "faster-rcnn-fpn": (
        "faster_rcnn_finetune",
        SMALL_RCNN | {"anchor_scales": (16, 32, 48, 64, 96)},
    ),
    "fast-rcnn": ("fast_rcnn_finetune", SMALL_GIVEN | {"stage4_side": 4}),
    "sppnet": ("sppnet_finetune", SMALL_GIVEN | {"head_width": 1 / 32}),
    "rcnn": ("rcnn_finetune", SMALL_GIVEN | {"crop_side": 32}),
    "ssd": ("ssd300_voc", {"width": 1 / 16, "candidates": 20}),
}
SIDE, IMAGES, ROWS, STEPS = 128, 4, 8, 250
CANVAS = Canvas(SIDE, SIDE)


class Subject:
    def __init__(self, experiment, fields, dataset):
        self.classes, self.batch = dataset.classes, fixed_batch(dataset)
        config = load_config(experiment)
        config.model.update(fields)
        config.optimizer.update(
            name="adamw", schedule="cosine", learning_rate=3e-3, warmup_steps=10
        )
        sizes = (self.batch.boxes[..., 2:] - self.batch.boxes[..., :2])[self.batch.valid]
        self.detector = build_detector(config.model.to_dict(), 3, np.float32, CANVAS).fitted_to(
            sizes, 0
        )
        self.optimizer, self.layout = Optimizer("adamw", "cosine"), Layout.plan(IMAGES, None, 1)
        self.hyper = Hyper.of(config, STEPS)
        self.variables = jax.device_get(self.detector.initial_variables(seed=0))
        self.step = compiled_step(self.detector, self.optimizer, self.layout)
        if count := self.detector.proposal_counts[0]:
            self.batch = self.batch._replace(proposals=proposals_for(self.batch, count))

    def train(self, batch, steps=1, variables=None, **hyper):
        state = TrainState.create(variables or self.variables, (), self.optimizer, ema=False)
        state, batch = jax.device_put(state, self.layout.replicated), self.layout.shard(batch)
        for _ in range(steps):
            state, log = self.step(state, batch, self.hyper._replace(**hyper))
        return jax.device_get((state, log))


def fixed_batch(dataset):
    batch = Batch.blank(IMAGES, CANVAS, ROWS)
    # YOLOv1 has four cells here, and a cell holds one object.
    roomy = [
        e
        for e in dataset.splits["all"]
        if len(np.unique((e.boxes[:, :2] + e.boxes[:, 2:]) // (192, 144), axis=0)) == len(e.boxes)
    ]
    for row, example in enumerate(roomy[:IMAGES]):
        placement = Framing(CANVAS, "stretch").place(example.image.width, example.image.height)
        batch.images[row] = placement.visible_part(example.image.read())
        filled = row, slice(len(example.boxes))
        batch.boxes[filled] = placement.to_canvas(example.boxes)
        batch.labels[filled], batch.valid[filled] = example.labels, True
    return batch


def proposals_for(batch, count):
    """A box near each object, and random ones."""
    rng = np.random.default_rng(0)
    boxes = random_boxes(rng, IMAGES * count, SIDE).reshape(IMAGES, count, 4)
    boxes[:, :ROWS] = (batch.boxes + rng.uniform(-3, 3, batch.boxes.shape)) * batch.valid[..., None]
    return boxes


@pytest.fixture(scope="module", params=SMALL_FORMS)
def subject(request, shapes):
    return Subject(*SMALL_FORMS[request.param], read_dataset(shapes))


def all_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


def test_a_batch_without_objects(subject):
    state, log = subject.train(subject.batch._replace(valid=np.zeros((IMAGES, ROWS), bool)))
    assert all_finite((state, log))
    assert log.gradient_norm > 0
    assert all(value == 0 for name, value in log.terms.items() if "box" in name)


def test_garbage_in_padding_changes_nothing(subject):
    batch = subject.batch
    garbage = np.resize(np.float32([np.nan, 0, 1e30, 64, -5, np.inf, 7]), batch.boxes.shape)
    dirty = batch._replace(
        boxes=np.where(batch.valid[..., None], batch.boxes, garbage),
        labels=np.where(
            batch.valid, batch.labels, np.resize(np.int32([1, -7, 99]), (IMAGES, ROWS))
        ),
    )
    (state, log), (clean_state, clean_log) = subject.train(dirty), subject.train(batch)
    assert_trees_close((state.optimizer, log), (clean_state.optimizer, clean_log), 1e-5)


def test_more_padding_changes_nothing(subject):
    def loss(batch):
        return subject.detector.apply(
            subject.variables, batch, 0, subject.hyper.loss, method="loss", rngs=rngs
        )

    rngs = {"dropout": jax.random.key(0)}
    images, *objects, windows, proposals = subject.batch
    padded = Batch(images, *(np.hstack([np.zeros_like(x), x]) for x in objects), windows, proposals)
    assert_trees_close(*jax.jit(lambda a, b: (loss(a), loss(b)))(padded, subject.batch), 1e-5)


def test_extreme_boxes_and_outputs_keep_gradients_finite(subject):
    boxes = subject.batch.boxes.copy()
    boxes[:, 0] = [
        [5, 5, 6, 60],
        [0, 0, SIDE, SIDE],
        [SIDE - 0.01] * 2 + [SIDE] * 2,
        [9, 9, 9.001, 9.001],
    ]
    for logit in (0, 100, -100):
        variables = jax.tree.map_with_path(
            lambda path, x, logit=logit: (
                x + logit * (path[-1].key == "bias" and path[-2].key != "norm")
            ),
            subject.variables,
        )
        assert all_finite(subject.train(subject.batch._replace(boxes=boxes), variables=variables))


def test_learns_a_few_images(subject, monkeypatch):
    state, _ = subject.train(subject.batch, STEPS)
    monkeypatch.setattr(network, "_FEWEST_WEIGHTS", 0)  # predict as a full-size network does
    detect = network.Network(subject.detector, state.weights(), 20).detect
    fixed = subject.batch.windows, subject.batch.proposals, 0.01, 0.45
    found = jax.device_get(detect(subject.batch.images, *fixed))
    predictions = [
        Prediction(*row[:3], subject.classes).select(row[3]) for row in zip(*found[:4], strict=True)
    ]
    truths = [
        metrics.Truth(boxes[valid], labels[valid], np.zeros(valid.sum(), bool))
        for boxes, labels, valid in zip(*subject.batch[1:4], strict=True)
    ]
    assert metrics.score(truths, predictions, subject.classes)["ap50"] > 0.9

    # And an image's result does not depend on its batch-mates.
    images = subject.batch.images.copy()
    images[1:] = 255
    again = detect(images, *fixed)
    assert_trees_close([x[0] for x in again[:4]], [x[0] for x in found[:4]], 1e-5)


def test_one_compilation_per_shape(subject):
    subject.train(subject.batch, steps=2)
    loss = jax.tree.map(lambda weight: weight / 2, subject.hyper.loss)
    subject.train(
        subject.batch, learning_rate=np.float32(0.5), weight_decay=np.float32(0.1), loss=loss
    )
    assert subject.step._cache_size() == 1


def test_the_step_lowers_for_accelerators(subject):
    detector = subject.detector.clone(dtype=jnp.bfloat16)
    step = compiled_step(detector, subject.optimizer, subject.layout)
    state = TrainState.create(subject.variables, (), subject.optimizer, ema=False)
    inputs = state, subject.layout.shard(subject.batch), subject.hyper
    text = jax.export.export(step, platforms=("cuda", "tpu"))(*inputs).mlir_module()
    convolutions = [line for line in text.splitlines() if "stablehlo.convolution" in line]
    assert {line.rpartition("x")[2] for line in map(_result_type, convolutions)} == {"bf16"}
    assert "callback" not in text
    donated = text.count("tf.aliasing_output") + text.count("jax.buffer_donor")
    assert donated >= 3 * len(jax.tree.leaves(state.trained["params"]))


def _result_type(line):
    return line.rpartition("-> tensor<")[2].partition(">")[0]
