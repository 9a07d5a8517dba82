import jax
import jax.numpy as jnp
import numpy as np
import pytest

from detectors.engine import network as engine
from detectors.models.darknet import DarknetModel
from detectors.nets import cfg_text
from detectors.nets.darknet import Conv, ConvStack, Pool
from detectors.nets.layers import ConvBlock
from detectors.structures import Canvas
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
def test_a_widening_layer_equals_batch_norm_of_its_product(seed, monkeypatch):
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

    if jax.default_backend() == "cpu":
        monkeypatch.delattr(ConvBlock, "_convolved")  # the usual way
    outcomes = (
        jax.jit(jax.grad(f, (0, 1), has_aux=True))(variables["params"], x)
        for f in (ours, reference)
    )
    assert_trees_close(*outcomes, 1e-4)


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only a CPU transforms kernels")
@pytest.mark.parametrize(("features", "parts"), [(64, 2), (100, 3), (20, 1)])
def test_kernels_transformed_in_parts_give_the_same_detections(features, parts, monkeypatch):
    layers = [("net", {"width": 104, "height": 56})]
    layers += [("convolutional", {"filters": 256, "size": 4, "stride": 4})]
    layers += [("convolutional", {"filters": features, "size": 3, "pad": 1})]
    layers += [("convolutional", {"filters": 6, "size": 1, "activation": "linear"})]
    cfg = cfg_text.write([*layers, ("yolo", {"anchors": [9, 9], "num": 1, "classes": 1})])
    detector = DarknetModel(1, cfg=cfg, canvas=Canvas(104, 56))
    variables = detector.initial_variables(0)
    images = np.random.default_rng(0).integers(0, 256, (1, 56, 104, 3), np.uint8)
    inputs = images, np.float32([[0, 0, 104, 56]]), None, 0, 0.5
    plain = engine.Network(detector, variables, 5).detect(*inputs)
    monkeypatch.setattr(engine, "_FEWEST_WEIGHTS", 0)
    network = engine.Network(detector, variables, 5)
    assert_trees_close(network.detect(*inputs)[:2], plain[:2], 2e-5)
    assert [len(kernels) for kernels in network._transformed.values()] == [parts]
