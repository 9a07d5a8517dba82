"""Max pooling and upsampling. Axes: n images, h and w rows and columns, c channels."""

from functools import partial, reduce

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from detectors.ops.windows import wants_cpu_path, window_taps


def max_pool(
    x: Float[Array, "n h w c"], size: int, stride: int, padding: tuple[int, int] | None = None
) -> Float[Array, "n h_out w_out c"]:
    """The largest value of each square window. Of equal values, the first gets the gradient.

    `padding` is (before, after) on both axes and never wins. The default is Darknet's: `size - 1`
    in all, with the odd one after.
    """
    pad = ((size - 1) // 2, size // 2) if padding is None else padding
    if size <= 3 and wants_cpu_path(x):
        return _max_of_taps(x, size, stride, pad)
    window, strides = (1, size, size, 1), (1, stride, stride, 1)
    return jax.lax.reduce_window(
        x, -jnp.inf, jax.lax.max, window, strides, ((0, 0), pad, pad, (0, 0))
    )


@partial(jax.custom_jvp, nondiff_argnums=(1, 2, 3))
def _max_of_taps(x: Array, size: int, stride: int, pad: tuple[int, int]) -> Array:
    return reduce(jnp.maximum, window_taps(x, size, stride, (pad, pad), fill=-jnp.inf))


@_max_of_taps.defjvp
def _follow_winners(
    size: int, stride: int, pad: tuple[int, int], inputs: tuple[Array], tangents: tuple[Array]
) -> tuple[Array, Array]:
    """Keeps only each winner's index, as a byte. XLA's own gradient is a scalar loop on a CPU."""
    best, *others = window_taps(inputs[0], size, stride, (pad, pad), fill=-jnp.inf)
    winners = jnp.zeros(best.shape, jnp.int8)
    for index, tap in enumerate(others, start=1):
        winners, best = jnp.where(tap > best, index, winners), jnp.maximum(best, tap)
    taps = window_taps(tangents[0], size, stride, (pad, pad))
    return best, reduce(jnp.add, (jnp.where(winners == i, tap, 0) for i, tap in enumerate(taps)))


def upsample(x: Float[Array, "n h w c"], factor: int = 2) -> Float[Array, "n h_out w_out c"]:
    """Nearest-neighbour enlargement."""
    n, height, width, channels = x.shape
    blocks = jnp.broadcast_to(x[:, :, None, :, None], (n, height, factor, width, factor, channels))
    return blocks.reshape(n, height * factor, width * factor, channels)
