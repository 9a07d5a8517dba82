"""Our side. The training step is the trainer's own, from host pixels to updated weights."""

from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cases import Case, NetworkCase, NmsCase, RoiCase, Work, serve
from detectors import ops
from detectors.config import load_config
from detectors.engine.devices import Layout, compute_dtype, describe_devices
from detectors.engine.network import Network
from detectors.engine.optimizer import Hyper, Optimizer
from detectors.engine.step import TrainState, compiled_step
from detectors.models.detector import build_detector, whole
from detectors.structures import DISPLAY_SCORE, Batch, Canvas


def prepare(case: Case) -> Work:
    work = partial(Work, describe_devices(), wait=jax.block_until_ready)
    if isinstance(case, NmsCase):
        boxes, scores = map(jnp.asarray, case.boxes_and_scores())

        def suppress() -> tuple[jax.Array, jax.Array]:
            return ops.nms(boxes, scores, case.max_outputs, case.threshold)

        indices, kept = suppress()
        return work(suppress, answer=indices[kept].tolist())
    return work(_roi(case) if isinstance(case, RoiCase) else _network(case))


def _roi(case: RoiCase) -> Callable[[], object]:
    @jax.jit
    def run(features: jax.Array, boxes: jax.Array) -> object:
        pooled, backward = jax.vjp(lambda x: getattr(ops, case.op)(x, boxes, 7, 16), features)
        return backward(pooled) if case.train else pooled

    return partial(run, *map(jnp.asarray, case.features_and_boxes()))


def _network(case: NetworkCase) -> Callable[[], object]:
    config, canvas = load_config(case.experiment), Canvas(*case.canvas)
    config.optimizer.learning_rate = 1e-6
    fields = config.model.to_dict()
    detector = build_detector(fields, case.num_classes, compute_dtype("auto"), canvas)
    detector = detector.fitted_to(np.random.default_rng(0).uniform(10, 300, (99, 2)), 0)
    variables = jax.tree.map_with_path(
        # Without real statistics, a ResNet's activations would overflow.
        lambda path, x: x * (0.2 if "conv3.norm.scale" in _dotted(path) else 1),
        detector.initial_variables(seed=0),
    )
    images, boxes = case.inputs(gpu=jax.default_backend() != "cpu")
    if not case.train:
        network = Network(detector, variables, config.detect.max_detections or 100)
        score = DISPLAY_SCORE if case.experiment.startswith("yolo") else config.detect.min_score
        windows = np.asarray(whole(images))
        return partial(network.detect, images, windows, None, score, config.detect.nms_iou)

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
        return log

    return train


def _dotted(path: jax.tree_util.KeyPath) -> str:
    return jax.tree_util.keystr(path, simple=True, separator=".")


if __name__ == "__main__":
    serve(prepare)
