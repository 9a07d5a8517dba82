from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

from detectors import ops
from tests.helpers import assert_trees_close


def value_and_gradients(function, *inputs):
    y, backward = jax.vjp(function, *inputs)
    return y, backward(jnp.sin(jnp.arange(y.size, dtype=y.dtype)).reshape(y.shape))


def assert_same_with_gradients(ours, reference, *inputs):
    actual, expected = (
        jax.jit(partial(value_and_gradients, f))(*inputs) for f in (ours, reference)
    )
    assert_trees_close(actual, expected, 2e-5)


@pytest.mark.parametrize(
    ("algorithm", "shape", "size", "stride", "padding"),
    [
        ("matmul", (2, 7, 5, 3), 1, 1, 0),
        ("matmul", (1, 8, 7, 3), 1, 2, 0),
        ("matmul", (2, 8, 9, 4), 3, 2, 1),
        ("direct", (1, 12, 10, 3), 7, 2, 3),
        ("matmul", (1, 9, 11, 2), 2, 3, 0),
        ("direct", (2, 7, 10, 3), 3, 1, 1),
        ("direct", (1, 5, 4, 1), 3, 1, 0),
        ("direct", (2, 6, 8, 3), 3, 1, 1),
        ("direct", (2, 9, 7, 8), 3, 2, 1),
        ("direct", (1, 12, 6, 8), 5, 1, 2),
        ("direct", (1, 2, 3, 8), 3, 2, 1),
        (None, (1, 6, 9, 3), 3, 1, 1),
        ("winograd3", (2, 13, 7, 8), 3, 1, 1),
        ("winograd2", (2, 13, 6, 8), 3, 1, 1),
        ("winograd4", (3, 13, 10, 8), 3, 1, 1),
        ("winograd4", (1, 1, 1, 8), 3, 1, 1),
        ("winograd4", (1, 10, 7, 256), 3, 1, 0),
        (None, (5, 7, 7, 4), 7, 1, 0),
        (None, (2, 12, 12, 32), 3, 1, 1),
    ],
)
def test_values_and_gradients_equal_xla(algorithm, shape, size, stride, padding):
    rng = np.random.default_rng(0)
    x, kernel = (rng.standard_normal(s, np.float32) for s in (shape, (size, size, shape[-1], 6)))

    def reference(x, kernel):
        layout = ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(
            x, kernel, (stride, stride), [(padding, padding)] * 2, dimension_numbers=layout
        )

    ours = partial(ops.conv, stride=stride, padding=padding, algorithm=algorithm)
    assert_same_with_gradients(ours, reference, x, kernel)


@pytest.mark.parametrize(
    ("size", "stride", "groups", "dilation"),
    [(3, 1, 4, 1), (3, 2, 4, 1), (5, 2, 4, 1), (3, 1, 2, 2), (3, 1, 1, 3)],
)
def test_groups_and_dilation_equal_a_dense_kernel_with_gaps(size, stride, groups, dilation):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.standard_normal(s, np.float32) for s in ((2, 9, 8, 4), (size, size, 4 // groups, 4))
    )

    def dense(x, kernel):
        same_group = np.kron(np.eye(groups), np.ones((4 // groups,) * 2))
        gaps = [(0, 0, dilation - 1)] * 2 + [(0, 0, 0)] * 2
        return ops.conv(
            x,
            jax.lax.pad(jnp.tile(kernel, (groups, 1)) * same_group, 0.0, gaps),
            stride,
            algorithm="xla",
        )

    assert_same_with_gradients(
        partial(ops.conv, stride=stride, dilation=dilation), dense, x, kernel
    )


@pytest.mark.parametrize(("size", "padding"), [(3, 0), (3, 2), (3, 4), (2, 1), (4, 1)])
def test_depthwise_with_any_padding_equals_xla(size, padding):
    rng = np.random.default_rng(0)
    x, kernel = (rng.standard_normal(s, np.float32) for s in ((2, 9, 8, 4), (size, size, 1, 4)))
    ours, reference = (
        partial(ops.conv, padding=padding, algorithm=name) for name in ("depthwise", "xla")
    )
    assert_same_with_gradients(ours, reference, x, kernel)


@pytest.mark.parametrize(
    ("algorithm", "channels"), [("winograd4", 4), ("direct", 4), ("direct", 3)]
)
def test_works_under_vmap(algorithm, channels):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.standard_normal(s, np.float32) for s in ((3, 1, 6, 6, channels), (3, 3, channels, 2))
    )
    ours, reference = (
        jax.vmap(partial(ops.conv, algorithm=name), (0, None)) for name in (algorithm, "xla")
    )
    assert_same_with_gradients(ours, reference, x, kernel)


def test_stride_two_pads_both_sides_as_darknet_does():
    x = jnp.arange(1.0, 17.0).reshape(1, 4, 4, 1)
    assert ops.conv(x, jnp.ones((3, 3, 1, 1)), stride=2)[0, 0, 0, 0] == 1 + 2 + 5 + 6


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_only_float32_on_a_cpu_leaves_xla(dtype):
    program = str(jax.make_jaxpr(ops.conv)(jnp.ones((1, 8, 8, 32), dtype), jnp.ones((3, 3, 32, 8))))
    tuned = dtype == "float32" and jax.default_backend() == "cpu"
    assert ("conv_general_dilated" in program) != tuned


@pytest.mark.parametrize(
    ("size", "stride", "pad"), [(2, 2, (0, 1)), (2, 1, (0, 1)), (3, 2, (1, 1)), (5, 1, (2, 2))]
)
def test_max_pool_equals_xla(size, stride, pad):
    x = np.float32(np.random.default_rng(0).permutation(2 * 7 * 8 * 3).reshape(2, 7, 8, 3)) - 999
    reference = partial(
        nn.max_pool, window_shape=(size, size), strides=(stride, stride), padding=(pad, pad)
    )
    assert_same_with_gradients(partial(ops.max_pool, size=size, stride=stride), reference, x)


def test_of_equal_values_the_first_gets_the_pools_gradient():
    gradient = jax.grad(lambda x: ops.max_pool(x, 2, 2).sum())(jnp.ones((1, 2, 2, 1)))
    assert gradient.ravel().tolist() == [1, 0, 0, 0]


def test_a_pool_does_not_hide_nan():
    x = jnp.arange(4.0).at[1].set(jnp.nan).reshape(1, 2, 2, 1)
    assert jnp.isnan(ops.max_pool(x, 2, 2)).all()
    assert jnp.isnan(jax.vjp(lambda x: ops.max_pool(x, 2, 2), x)[0]).all()


def test_upsample_repeats_pixels():
    x = np.arange(12.0).reshape(1, 2, 3, 2)
    np.testing.assert_array_equal(ops.upsample(x), x.repeat(2, axis=1).repeat(2, axis=2))
