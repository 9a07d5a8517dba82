"""Our side. The training step is the trainer's own, from host pixels to updated weights."""

import subprocess
import sys
from collections.abc import Callable, Iterator
from functools import partial
from unittest import mock

import cv2
import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cases import (
    FOLDER,
    Case,
    LoaderCase,
    NetworkCase,
    NmsCase,
    PredictCase,
    RoiCase,
    ScoringCase,
    Work,
    serve,
)
from detectors import metrics, ops
from detectors.config import load_config
from detectors.data import pipeline
from detectors.data.augment import Augmentation
from detectors.data.formats import read_dataset
from detectors.data.framing import Framing
from detectors.engine.devices import Layout, compute_dtype, describe_devices, steps_ahead
from detectors.engine.network import Network
from detectors.engine.optimizer import Hyper, Optimizer
from detectors.engine.step import TrainState, compiled_step
from detectors.models.detector import build_detector
from detectors.structures import Batch, Canvas, Prediction


def prepare(case: Case) -> Work:
    work = partial(Work, describe_devices(), wait=jax.block_until_ready)
    if isinstance(case, NmsCase):
        boxes, scores = map(jnp.asarray, case.boxes_and_scores())

        @jax.jit
        def every_class(boxes: jax.Array, scores: jax.Array) -> tuple[jax.Array, jax.Array]:
            rows, labels, kept = ops.multiclass_nms(boxes, scores, case.max_outputs, case.threshold)
            return rows * case.classes + labels, kept

        def suppress() -> tuple[jax.Array, jax.Array]:
            if case.classes > 1:
                return every_class(boxes, scores)
            return ops.nms(boxes, scores, case.max_outputs, case.threshold)

        indices, kept = suppress()
        return work(suppress, answer=indices[kept].tolist())
    if isinstance(case, ScoringCase):
        score = _scorer(case)
        return work(score, answer=round(score(), 4))
    if isinstance(case, PredictCase):
        command = [sys.executable, "launch.py", "predict", "--model", FOLDER / "model.weights"]
        command += [FOLDER / "images", "--out", FOLDER / "ours", "--score", "0.9"]
        return work(
            lambda: (
                subprocess.run(list(map(str, command)), check=True, stdout=sys.stderr).returncode
            )
        )
    if isinstance(case, LoaderCase):
        return work(_loader(case))
    return work(_roi(case) if isinstance(case, RoiCase) else _network(case))


def _scorer(case: ScoringCase) -> Callable[[], float]:
    def by_image(table: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        for rows in table.reshape(case.images, -1, 7):
            boxes = np.hstack([rows[:, 1:3], rows[:, 1:3] + rows[:, 3:5]])
            yield boxes, rows[:, 5], rows[:, 6].astype(int)

    (objects, detections), classes = case.tables(), tuple(map(str, range(80)))
    truths = [metrics.Truth(boxes, labels, labels < 0) for boxes, _, labels in by_image(objects)]
    found = [Prediction(*columns, classes) for columns in by_image(detections)]
    return lambda: metrics.score(truths, found, classes)["ap"]


def _loader(case: LoaderCase) -> Callable[[], object]:
    """With Ultralytics' usual amounts, and as for a dataset too large to keep decoded."""
    cv2.setNumThreads(0)
    examples = read_dataset(FOLDER).splits["all"]
    augmentation = Augmentation(
        hue=0.015,
        saturation=1.7,
        value=1.4,
        scale=(0.5, 1.5),
        shift=0.1,
        flip=0.5,
        mosaic=case.mosaic,
    )
    with mock.patch.object(pipeline, "_CACHE_BYTES", 0):
        framing = Framing(Canvas(case.side, case.side))
        batches = pipeline.TrainingBatches(examples, 16, [framing], augmentation, 0)
    return lambda: [len(batches.batch(step)) for step in range(case.images // 16)]


def _roi(case: RoiCase) -> Callable[[], object]:
    @jax.jit
    def run(features: jax.Array, boxes: jax.Array) -> object:
        pooled, backward = jax.vjp(lambda x: getattr(ops, case.op)(x, boxes, 7, 16), features)
        return backward(pooled) if case.train else pooled

    return partial(run, *map(jnp.asarray, case.features_and_boxes()))


def _network(case: NetworkCase) -> Callable[[], object]:
    config = load_config("darknet_finetune" if case.is_darknet else case.model)
    if case.is_darknet:
        config.model.cfg, config.optimizer.name = str(FOLDER / "model.cfg"), "sgd"
        config.detect.min_score = 0.9  # seeded weights give no background, as trained ones would
    config.optimizer.learning_rate, canvas = 1e-6, Canvas(*case.canvas)
    detector = build_detector(
        config.model.to_dict(), case.num_classes, compute_dtype("auto"), canvas
    )
    variables = jax.tree.map_with_path(
        # Without real statistics, a ResNet's activations would overflow.
        lambda path, x: 0.2 * x if "conv3.norm.scale" in _dotted(path) else x,
        detector.initial_variables(seed=0),
    )
    gpu = jax.default_backend() != "cpu"
    images, boxes = case.inputs(gpu)
    if not case.train:
        network = Network(detector, variables, config.detect.max_detections or 100)
        windows = Batch.blank(len(images), canvas, 0).windows
        settings = None, config.detect.min_score, config.detect.nms_iou
        if gpu:  # like the peer's, each batch is queued while the one before runs
            return partial(network.detect, images, windows, *settings)
        # As `predict` does, a CPU takes the images one by one.
        batches = list(zip(images[:, None], np.asarray(windows)[:, None], strict=True))

        def detect() -> object:
            queued = [network.queue(*batch, *settings) for batch in batches]
            return [wait() for wait in queued]

        return detect

    batch = Batch.blank(len(images), canvas, boxes.shape[1])
    batch.images[:], batch.boxes[:], batch.valid[:] = images, boxes, True
    optimizer = Optimizer(config.optimizer.name, config.optimizer.schedule)
    layout = Layout.plan(len(images), None, len(images))
    step = compiled_step(detector, optimizer, layout)
    state = TrainState.create(variables, config.init.frozen, optimizer, ema=False)
    state, hyper = jax.device_put((state, Hyper.of(config, 1000)), layout.replicated)

    def train() -> object:
        nonlocal state
        state, log = step(state, layout.shard(batch), hyper)
        return log if steps_ahead() else jax.device_get(log)

    return train


def _dotted(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


if __name__ == "__main__":
    serve(prepare, tended=True)
