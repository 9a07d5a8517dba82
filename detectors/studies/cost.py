"""A rough forecast of how long training takes on these devices."""

import math
import time
from collections.abc import Callable
from functools import cache
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp

from detectors.models.detector import Detector
from detectors.nets.layers import Weighted

_TRAINING_PASSES = 3  # forward, and the gradients of inputs and of weights
_SHARE_OF_PEAK = {"cpu": 0.7}
_USUAL_SHARE = 0.15


def training_seconds(detector: Detector, images: int) -> float:
    share = _SHARE_OF_PEAK.get(jax.default_backend(), _USUAL_SHARE)
    rate = share * _matmul_rate(jnp.dtype(detector.dtype).name) * jax.device_count()
    if "test_proposals" in detector.CAPS:  # training sees only a sample of them
        detector = detector.clone(test_proposals=getattr(detector, "roi_samples", 1))
    return images * _TRAINING_PASSES * forward_flops(detector) / rate


@cache
def forward_flops(detector: Detector) -> int:
    """Twice the multiply-adds of convolutions and dense layers, for one image."""
    counts = []

    def count(call: Callable[..., Any], inputs: Any, options: Any, context: Any) -> Any:
        layer, y = context.module, call(*inputs, **options)
        if isinstance(layer, Weighted) and context.method_name == "__call__":
            counts.append(2 * y.size * math.prod(layer.get_variable("params", "kernel").shape[:-1]))
        return y

    with nn.intercept_methods(count):
        detector.variable_shapes()
    return sum(counts)


@cache
def _matmul_rate(dtype: str) -> float:
    side = 1024 if jax.default_backend() == "cpu" else 8192
    x, timings = jnp.ones((side, side), dtype), []
    for _ in range(4):
        start = time.perf_counter()
        (x @ x).block_until_ready()
        timings.append(time.perf_counter() - start)
    return 2 * side**3 / min(timings)
