"""One convolution op that picks its algorithm by platform and shape.

Accelerators get XLA's own convolution. On a CPU, XLA's kernel gradient runs at a fraction of the
speed of a matrix product, so float32 convolutions are rewritten as matrix products there.

Axes: n images, h and w rows and columns, s the kernel's side, c and k input and output channels.
"""

from functools import partial
from typing import Literal

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from detectors.ops.windows import Padding, wants_cpu_path, window_taps
from detectors.ops.winograd import winograd_conv

Algorithm = Literal["xla", "matmul", "winograd2", "winograd4"]


def conv(
    x: Float[Array, "n h w c"],
    kernel: Float[Array, "s s c k"],
    stride: int = 1,
    padding: int | None = None,
    algorithm: Algorithm | None = None,
) -> Float[Array, "n h_out w_out k"]:
    """Cross-correlates `x` with a square kernel, in the dtype of `x`.

    `padding` zeros go on every side, by default half the kernel's side, rounded down. That is the
    rule of Darknet and PyTorch; XLA's "SAME" differs from it at stride 2.
    """
    size = kernel.shape[0]
    if kernel.shape[:3] != (size, size, x.shape[-1]):
        raise ValueError(f"a kernel of shape {kernel.shape} does not fit inputs of shape {x.shape}")
    algorithm = algorithm or _choose_algorithm(x, size, stride)
    if algorithm.startswith("winograd") and (size, stride) != (3, 1):
        raise ValueError(f"{algorithm} needs a 3x3 kernel at stride 1")
    pad = size // 2 if padding is None else padding
    return _conv(x, kernel.astype(x.dtype), stride, ((pad, pad), (pad, pad)), algorithm)


def _choose_algorithm(x: Array, size: int, stride: int) -> Algorithm:
    if not wants_cpu_path(x):
        return "xla"
    n, height, width, channels = x.shape
    pixels = n * height * width
    # Winograd's transforms cost memory traffic: few channels or few pixels do not repay it.
    if (size, stride) != (3, 1) or channels < 16 or pixels < 128:
        return "matmul"
    # Large tiles quadruple the kernel, which pays only while the activations outweigh it.
    return "winograd4" if pixels >= 2 * channels else "winograd2"


# Under jit, a network's many layers of one shape are traced and differentiated once.
@partial(jax.jit, static_argnums=(2, 3, 4))
def _conv(x: Array, kernel: Array, stride: int, padding: Padding, algorithm: Algorithm) -> Array:
    match algorithm:
        case "xla":
            layout = ("NHWC", "HWIO", "NHWC")
            return jax.lax.conv_general_dilated(
                x, kernel, (stride, stride), padding, dimension_numbers=layout
            )
        case "matmul":
            patches = jnp.concatenate(window_taps(x, len(kernel), stride, padding), axis=-1)
            depth = patches.shape[-1]
            y = patches.reshape(-1, depth) @ kernel.reshape(depth, -1)
            return y.reshape(*patches.shape[:3], -1)
        case "winograd2":
            return winograd_conv(x, kernel, padding, tile=2)
        case "winograd4":
            return winograd_conv(x, kernel, padding, tile=4)
    raise ValueError(f"unknown algorithm {algorithm!r}")
