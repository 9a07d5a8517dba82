"""Our side. The training step is the trainer's own, from host pixels to updated weights."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.cases import NUM_CLASSES, NetworkCase, NmsCase, Work, serve
from detectors import ops
from detectors.config import load_config
from detectors.engine.devices import Layout, compute_dtype, describe_devices
from detectors.engine.optimizer import Hyper, Optimizer
from detectors.engine.step import TrainState, compiled_step
from detectors.models.yolov3 import YoloV3
from detectors.structures import Batch, Canvas

_OBJECTS_PER_IMAGE = 16


def prepare(case: NetworkCase | NmsCase) -> Work:
    if isinstance(case, NmsCase):
        boxes, scores = map(jnp.asarray, case.boxes_and_scores())

        def suppress() -> tuple[jax.Array, jax.Array]:
            return ops.nms(boxes, scores, case.max_outputs, case.threshold)

        indices, kept = suppress()
        return Work(describe_devices(), suppress, jax.block_until_ready, indices[kept].tolist())

    detector = YoloV3(NUM_CLASSES, compute_dtype("auto"))
    variables = detector.initial_variables(seed=0)
    images = case.images(gpu=jax.default_backend() != "cpu")
    if not case.train:
        forward, variables = jax.jit(detector.apply), jax.device_put(variables)
        return Work(describe_devices(), lambda: forward(variables, images), jax.block_until_ready)

    batch = Batch.blank(len(images), Canvas(case.side, case.side), _OBJECTS_PER_IMAGE)
    corners = np.random.default_rng(0).uniform(0, case.side, (*batch.valid.shape, 2, 2))
    batch.images[:], batch.valid[:] = images, True
    batch.boxes[:] = np.sort(corners, axis=2).reshape(batch.boxes.shape)
    config = load_config("yolov3_voc")
    optimizer = Optimizer(config.optimizer.name, config.optimizer.schedule)
    layout = Layout.plan(len(images), None, len(images))
    step = compiled_step(detector, optimizer, layout)
    state = TrainState.create(variables, (), optimizer, ema=False)
    state, hyper = jax.device_put((state, Hyper.of(config, config.train.steps)), layout.replicated)

    def train() -> object:
        nonlocal state
        state, log = step(state, layout.shard(batch), hyper)
        return log

    return Work(describe_devices(), train, jax.block_until_ready)


if __name__ == "__main__":
    serve(prepare)
