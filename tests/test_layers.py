import jax
import jax.numpy as jnp
import numpy as np
import pytest

from detectors import ops
from detectors.models.darknet import DarknetModel
from detectors.nets import cfg_text
from detectors.nets.darknet import Conv, ConvStack, Pool
from detectors.nets.layers import ConvBlock
from detectors.ops.winograd import transformed_kernel, winograd_conv
from tests.helpers import assert_trees_close


def pooling_cfg():
    def conv(activation):
        options = {"batch_normalize": 1, "filters": 8, "size": 3, "pad": 1}
        return "convolutional", options | {"activation": activation}

    layers = [("net", {"width": 32, "height": 32})]
    layers += [conv("leaky"), ("maxpool", {"size": 2, "stride": 2})]
    layers += [conv("mish"), ("maxpool", {"size": 2, "stride": 2})]
    layers += [conv("logistic"), ("maxpool", {"size": 5, "stride": 1})]
    layers += [("route", {"layers": [-1, -2]}), ("convolutional", {"filters": 6, "size": 1})]
    return cfg_text.write([*layers, ("yolo", {"anchors": [9, 9], "num": 1, "classes": 1})])


@pytest.mark.parametrize(
    "network",
    [
        ConvStack((Conv(8), Pool(), Pool(), Conv(8), Conv(4, 1), Pool(stride=1))),
        DarknetModel(1, cfg=pooling_cfg()),
    ],
    ids=["stack", "cfg"],
)
def test_pooling_before_batch_norm_changes_no_value_or_gradient(network, monkeypatch):
    rng = np.random.default_rng(0)
    images = rng.uniform(0, 255, (2, 32, 32, 3)).astype(np.float32)
    shapes = jax.eval_shape(network.init, jax.random.key(0), images)
    # Half of the norms' scales are negative.
    variables = jax.tree.map(lambda x: rng.standard_normal(x.shape, np.float32), shapes)

    def outcome():
        def loss(params):
            result = network.apply(variables | {"params": params}, images, mutable="batch_stats")
            return sum(jnp.sin(x).mean() for x in result[0]), result

        return jax.jit(jax.grad(loss, has_aux=True))(variables["params"])

    with_max_pool, early = ConvBlock.with_max_pool, []
    monkeypatch.setattr(ConvBlock, "with_max_pool", lambda *x: early.append(1) or with_max_pool(*x))
    actual = outcome()
    monkeypatch.setattr(ConvBlock, "pools_early", lambda *_: False)
    assert_trees_close(actual, outcome(), 1e-4)
    assert len(early) == 2 * (jax.default_backend() == "cpu")


@pytest.mark.parametrize("seed", range(3))
def test_a_widening_layer_equals_batch_norm_of_its_product(seed):
    rng = np.random.default_rng(seed)
    channels = int(rng.integers(2, 33))
    block = ConvBlock(4 * channels, activation="swish")
    x = rng.normal(rng.normal(size=channels), 1, (3, 9, 7, channels)).astype(np.float32)
    shapes = jax.eval_shape(block.init, jax.random.key(0), x)
    variables = jax.tree.map(lambda x: rng.standard_normal(x.shape, np.float32), shapes)

    def ours(params, x):
        y, updated = block.apply(variables | {"params": params}, x, mutable="batch_stats")
        return jnp.sin(y).mean(), (y, updated["batch_stats"]["norm"])

    def reference(params, x):
        y = x @ params["kernel"][0, 0]
        found = {"mean": y.mean((0, 1, 2)), "variance": y.var((0, 1, 2))}
        y = (y - found["mean"]) / jnp.sqrt(found["variance"] + 1e-5)
        y = jax.nn.swish(y * params["norm"]["scale"] + params["norm"]["bias"])
        before = variables["batch_stats"]["norm"]
        return jnp.sin(y).mean(), (y, jax.tree.map(lambda a, b: 0.9 * a + 0.1 * b, before, found))

    outcomes = (
        jax.jit(jax.grad(f, (0, 1), has_aux=True))(variables["params"], x)
        for f in (ours, reference)
    )
    assert_trees_close(*outcomes, 1e-4)


@pytest.mark.parametrize(("side", "features"), [(4, 64), (7, 100), (13, 20)])
def test_a_kernel_transformed_in_parts_gives_the_same_map(side, features):
    rng = np.random.default_rng(0)
    x, kernel = (
        rng.standard_normal(s, np.float32) for s in ((1, 13, side, 256), (3, 3, 256, features))
    )
    parts = transformed_kernel(kernel, tile=4, parts=max(features // 32, 1))
    expected = ops.conv(x, kernel, algorithm="xla")
    assert_trees_close(winograd_conv(x, parts, ((1, 1), (1, 1))), expected, 2e-5)
