"""A detector with fixed weights on this host's devices."""

from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from typing import Any

import jax
import numpy as np
from flax.traverse_util import flatten_dict, unflatten_dict
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from detectors.engine.devices import batches_side_by_side, compiler_options
from detectors.models.detector import Detector, Variables
from detectors.nets.layers import WINOGRAD, kernel_named
from detectors.ops.winograd import Parts
from detectors.structures import Detections

_FEWEST_WEIGHTS = 2**20  # in 3x3 kernels, for their transforms to repay tracing the network again


class Network:
    """On a CPU, kernels are put through Winograd's transform once, and not for every image."""

    def __init__(self, detector: Detector, variables: Variables, max_detections: int) -> None:
        self._static = detector, max_detections
        self._variables = jax.device_put(variables, _sharding())
        self._kernels = flatten_dict(self._variables["params"])
        self._transformed: dict[tuple[str, ...], Parts] = {}
        self._by_shape: dict[tuple[int, ...], Variables] = {}
        self._latest: Any = None  # scores of the last batch, unless the helper took that

    def queue(self, images: Any, *rest: Any) -> Callable[[], Detections]:
        """Starts `detect`. The result, when called, waits for it and gives NumPy arrays.

        JAX runs what one thread asks for in order, so a helper may ask for every other batch.
        Compiling stays in this thread, where Ctrl-C and JAX's context managers reach it.
        """
        latest, self._latest = self._latest, None
        is_busy = latest is not None and not latest.is_ready()
        if is_busy and batches_side_by_side() > 1 and images.shape in self._by_shape:
            return _helper().submit(lambda: jax.device_get(self.detect(images, *rest))).result
        found = self.detect(images, *rest)
        self._latest = found.scores
        return partial(jax.device_get, found)

    def detect(
        self, images: Any, windows: Any, proposals: Any, min_score: float, nms_iou: float
    ) -> Detections:
        """The devices share the images evenly."""
        batch = images, windows, proposals
        if jax.local_device_count() > 1:  # with several hosts, jit refuses to split NumPy arrays
            batch = jax.device_put(batch, _sharding("image"))
        inputs = *batch, np.float32(min_score), np.float32(nms_iou)
        if images.shape not in self._by_shape:
            self._by_shape[images.shape] = self._variables | self._winograd_kernels(inputs)
        return _compiled_detect()(*self._static, self._by_shape[images.shape], *inputs)

    def _winograd_kernels(self, inputs: tuple[Any, ...]) -> Variables:
        weights = sum(x.size for x in self._kernels.values() if x.shape[:2] == (3, 3))
        if jax.default_backend() != "cpu" or weights < _FEWEST_WEIGHTS:
            return {}
        wanted = flatten_dict(_wanted_kernels.eval_shape(*self._static, self._variables, *inputs))
        for *layer, name in wanted.keys() - self._transformed.keys():
            self._transformed[*layer, name] = kernel_named(name, self._kernels[*layer, "kernel"])
        return {WINOGRAD: unflatten_dict({path: self._transformed[path] for path in wanted})}


@cache
def _helper() -> ThreadPoolExecutor:
    return ThreadPoolExecutor(1)


@cache
def _compiled_detect() -> Any:
    """Made on first use, since its options start the backend."""
    whole, shared = _sharding(), _sharding("image")
    return jax.jit(
        _detect,
        static_argnums=(0, 1),
        in_shardings=(whole, shared, shared, shared, whole, whole),
        compiler_options=compiler_options(),
    )


def _detect(detector: Detector, max_detections: int, variables: Variables, *inputs: Any) -> Any:
    return detector.apply(variables, *inputs, max_detections, method="detect_among")


@partial(jax.jit, static_argnums=(0, 1))
def _wanted_kernels(detector: Detector, most: int, variables: Variables, *inputs: Any) -> Any:
    _, notes = detector.apply(variables, *inputs, most, method="detect_among", mutable=WINOGRAD)
    return notes.get(WINOGRAD, {})


def _sharding(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.local_devices()), ("image",)), PartitionSpec(*axes))
