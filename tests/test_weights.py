import struct

import jax
import numpy as np
import pytest
from flax.traverse_util import flatten_dict, unflatten_dict
from ml_collections import ConfigDict
from safetensors.numpy import save_file

from detectors.engine.initial_weights import initial_variables
from detectors.errors import UserError
from detectors.models.yolov1 import YoloV1
from detectors.models.yolov3 import YoloV3
from detectors.nets.darknet import REFERENCE, ConvStack
from detectors.nets.resnet import ResNet
from detectors.weights import darknet, timm
from tests.helpers import assert_trees_close, seeded_variables

TINY = YoloV3(2, backbone="tiny", width=1 / 16, head_width=1 / 16)
TINY_LAYERS = [
    *(f"backbone/conv{number}" for number in range(1, 8)),
    *("head/neck0", "head/output0/hidden", "head/output0/predict"),
    *("head/lateral1", "head/output1/hidden", "head/output1/predict"),
]
NEW_HEADER, OLD_HEADER = struct.pack("<3iq", 0, 2, 0, 64), struct.pack("<4i", 0, 1, 0, 64)


def write_darknet(path, variables, layers=TINY_LAYERS, header=NEW_HEADER):
    flat, arrays = flatten_dict(variables, sep="/"), []
    for layer in layers:
        names = ["params/{}/bias", "params/{}/norm/bias", "params/{}/norm/scale"]
        names += ["batch_stats/{}/norm/mean", "batch_stats/{}/norm/variance"]
        arrays += [flat[name.format(layer)] for name in names if name.format(layer) in flat]
        arrays.append(np.einsum("hwio->oihw", flat[f"params/{layer}/kernel"]))
    path.write_bytes(header + b"".join(array.tobytes() for array in arrays))
    return path


def start_from(detector, backbone="none", weights="none"):
    return initial_variables(
        detector, "ab", ConfigDict({"backbone": str(backbone), "weights": str(weights)}), 0
    )


@pytest.mark.parametrize("header", [NEW_HEADER, OLD_HEADER])
def test_whole_darknet_file(tmp_path, header):
    variables = seeded_variables(TINY)
    path = write_darknet(tmp_path / "a.weights", variables, header=header)
    assert_trees_close(unflatten_dict(darknet.read_whole(path, TINY)), variables, 0)


@pytest.mark.parametrize("change", [-4, 4])
def test_a_file_of_the_wrong_size_gives_both_sizes(tmp_path, change):
    path = write_darknet(tmp_path / "a.weights", seeded_variables(TINY))
    size = path.stat().st_size
    path.write_bytes((path.read_bytes() + bytes(4))[: size + change])
    with pytest.raises(UserError, match=f"{size + change:,} bytes.*{size:,}"):
        darknet.read_whole(path, TINY)


def test_backbone_only_lists_what_is_untrained(tmp_path, capsys):
    variables = seeded_variables(TINY)
    loaded = start_from(
        TINY, backbone=write_darknet(tmp_path / "a.conv.13", variables, TINY_LAYERS[:7])
    )
    assert_trees_close(loaded["params"]["backbone"], variables["params"]["backbone"], 0)
    assert capsys.readouterr().out.endswith("Untrained: head\n")


def test_darknet53_conv_74_has_the_size_of_the_backbone(tmp_path):
    path = tmp_path / "darknet53.conv.74"
    with path.open("wb") as file:
        file.write(NEW_HEADER)
        file.truncate(20 + 4 * (41_609_928 - 1_025_000 + 35_712))  # Darknet-53 less its classifier
    expected = {
        path for path in flatten_dict(YoloV3(80).variable_shapes()) if path[1] == "backbone"
    }
    assert set(darknet.read_first_layers(path, YoloV3(80))) == expected


def test_a_backbones_batch_norms_fold_into_a_network_without(tmp_path):
    plain = YoloV1(1, network="fast", width=1 / 16, head_width=1 / 64)
    variables = seeded_variables(plain.clone(batch_norm=True))
    path = write_darknet(tmp_path / "a.conv.weights", variables, TINY_LAYERS[:7])
    folded = unflatten_dict(darknet.read_first_layers(path, plain))
    x = np.random.default_rng(0).random((1, 64, 64, 3), np.float32)
    actual, expected = (
        jax.jit(ConvStack(REFERENCE, 1 / 16, norm).apply)(
            {name: tree["backbone"] for name, tree in given.items()}, x
        )
        for norm, given in ((False, folded), (True, variables))
    )
    assert_trees_close(actual, expected, 1e-4)


def test_other_classes_restart_only_the_output_layers(tmp_path, capsys):
    variables = seeded_variables(TINY.clone(num_classes=7))
    loaded = start_from(TINY, weights=write_darknet(tmp_path / "a.weights", variables))
    assert_trees_close(loaded["batch_stats"], variables["batch_stats"], 0)
    assert "Untrained: head/output0/predict, head/output1/predict" in capsys.readouterr().out


def reference_resnet(depth, x, tensors, rng):
    """ResNet in torchvision's layout and names, drawing each weight as it is needed."""

    def layer(x, conv, norm, features, size, stride=1):
        shape = (features, x.shape[1], size, size)
        kernel = tensors[f"{conv}.weight"] = np.float32(
            rng.normal(0, np.prod(shape[1:]) ** -0.5, shape)
        )
        values = np.float32(rng.uniform(0.5, 1.5, (4, features)) - np.array([[0], [1], [1], [0]]))
        names = ("weight", "bias", "running_mean", "running_var")
        tensors.update({f"{norm}.{name}": row for name, row in zip(names, values, strict=True)})
        tensors[f"{norm}.num_batches_tracked"] = np.array(1)
        scale, bias, mean, variance = values[..., None, None]
        x = jax.lax.conv_general_dilated(x, kernel, (stride, stride), [(size // 2,) * 2] * 2)
        return (x - mean) / np.sqrt(variance + 1e-5) * scale + bias

    x = ((x - np.float32([0.485, 0.456, 0.406])) / np.float32([0.229, 0.224, 0.225])).transpose(
        0, 3, 1, 2
    )
    x = jax.nn.relu(layer(x, "conv1", "bn1", 4, 7, 2))
    x = jax.lax.reduce_window(
        x, -np.inf, jax.lax.max, (1, 1, 3, 3), (1, 1, 2, 2), [(0, 0)] * 2 + [(1, 1)] * 2
    )
    for stage, blocks in enumerate({18: (2, 2, 2, 2), 50: (3, 4, 6, 3)}[depth]):
        for block in range(blocks):
            name, width = f"layer{stage + 1}.{block}", 4 << stage
            stride = 2 if stage and not block else 1
            convs = {
                18: [(width, 3, stride), (width, 3)],
                50: [(width, 1), (width, 3, stride), (4 * width, 1)],
            }[depth]
            y = x
            for i, conv in enumerate(convs, 1):
                y = layer(jax.nn.relu(y), f"{name}.conv{i}", f"{name}.bn{i}", *conv)
            if x.shape != y.shape:
                x = layer(x, f"{name}.downsample.0", f"{name}.downsample.1", y.shape[1], 1, stride)
            x = jax.nn.relu(x + y)
    return x.transpose(0, 2, 3, 1)


@pytest.mark.parametrize("depth", [18, 50])
def test_timm_weights_give_the_reference_output(tmp_path, depth):
    rng, tensors = np.random.default_rng(0), {"fc.weight": np.zeros((2, 2))}
    x = rng.random((1, 64, 64, 3), np.float32)
    expected = jax.jit(lambda x: reference_resnet(depth, x, tensors, rng))(x)
    save_file(tensors, tmp_path / "model.safetensors")
    detector = YoloV3(2, backbone=f"resnet{depth}", width=1 / 16)
    loaded = unflatten_dict(timm.read_backbone(tmp_path / "model.safetensors", detector))
    variables = {collection: modules["backbone"] for collection, modules in loaded.items()}
    assert_trees_close(jax.jit(ResNet(depth, width=1 / 16).apply)(variables, x)[-1], expected, 1e-4)


@pytest.mark.parametrize(
    ("name", "cause"), [("missing/darknet53.conv.74", "there is no file"), ("resnet.pth", "pickle")]
)
def test_unusable_backbones(name, cause):
    with pytest.raises(UserError, match=cause):
        start_from(TINY, backbone=name)


def test_weights_of_another_network_are_refused(tmp_path):
    save_file({"conv1.weight": np.zeros((64, 3, 7, 7), np.float32)}, tmp_path / "a.safetensors")
    with pytest.raises(UserError, match="does not fit this model"):
        start_from(TINY, backbone=tmp_path / "a.safetensors")
