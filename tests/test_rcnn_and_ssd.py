"""The papers' numbers for Faster R-CNN and SSD, and what the contract suite does not reach."""

import jax
import numpy as np
import pytest
from safetensors.numpy import save_file

from detectors import load_config
from detectors.engine import network
from detectors.engine.predictor import Predictor
from detectors.errors import UserError
from detectors.models.detector import build_detector
from detectors.models.faster_rcnn import FasterRcnn
from detectors.models.rcnn.styles import STYLES
from detectors.models.ssd import Ssd
from detectors.structures import Canvas
from detectors.weights import timm
from tests.helpers import assert_trees_close, seeded_variables


def built(experiment, classes):
    config = load_config(experiment)
    canvas = Canvas(config.data.image_size, config.data.image_size)
    return build_detector(config.model.to_dict(), classes, np.float32, canvas)


@pytest.mark.parametrize(
    ("detector", "parameters"),
    [
        (built("faster_rcnn_vgg16_voc", 20), 137_078_239),
        (built("faster_rcnn_r50_fpn_coco", 90), 41_755_286 + 53_120),  # torchvision's, and norms
        (built("ssd300_voc", 20), 26_285_486),
        (built("ssd300_voc", 90), 35_641_826),
        (built("ssd512_voc", 20), 27_188_676),
    ],
)
def test_parameter_counts(detector, parameters):
    assert sum(x.size for x in jax.tree.leaves(detector.variable_shapes()["params"])) == parameters


def test_the_nine_anchors():
    assert STYLES["caffe"].anchor_sizes((128, 256, 512), (0.5, 1, 2)).tolist() == [
        *([184, 96], [368, 192], [736, 384]),
        *([128, 128], [256, 256], [512, 512]),
        *([88, 176], [176, 352], [352, 704]),
    ]


@pytest.mark.parametrize(("experiment", "count"), [("ssd300_voc", 8732), ("ssd512_voc", 24_564)])
def test_default_boxes(experiment, count):
    detector = built(experiment, 20)
    outputs = jax.eval_shape(detector.apply, detector.variable_shapes(), detector.sample_input())
    assert outputs.default_boxes.shape == (count, 4)


def test_ssd_subsamples_the_dense_layers_of_vgg(tmp_path):
    rng = np.random.default_rng(0)
    fc6, fc7 = rng.random((64, 8, 7, 7), np.float32), rng.random((64, 64, 1, 1), np.float32)
    tensors = {"pre_logits.fc1.weight": fc6, "pre_logits.fc2.weight": fc7, "head.fc.weight": fc7}
    save_file(tensors | {"pre_logits.fc1.bias": np.arange(64.0)}, tmp_path / "vgg.safetensors")
    arrays = timm.read_backbone(tmp_path / "vgg.safetensors", Ssd(1, width=1 / 64))
    assert len(arrays) == 3
    assert arrays["params", "backbone", "fc6", "bias"].tolist() == list(range(0, 64, 4))
    for name, expected in (("fc6", fc6[::4, :, ::3, ::3]), ("fc7", fc7[::4, ::4])):
        kernel = arrays["params", "backbone", name, "kernel"]
        np.testing.assert_array_equal(kernel, expected.transpose(2, 3, 1, 0))


def test_c4_proposals_stay_in_the_image_and_their_number_can_change():
    fields = {"backbone": "resnet18", "width": 1 / 16, "head_width": 1 / 16, "pooling": "align"}
    detector = FasterRcnn(2, canvas=Canvas(96, 96), anchor_scales=(16, 32), **fields)
    variables = jax.tree.map(lambda x: x / 2, seeded_variables(detector))
    model = Predictor(detector, variables, ("a", "b"), "short_side").adjusted(proposals=7)
    images = np.random.default_rng(0).integers(0, 256, (1, 96, 160, 3), np.uint8)
    window = np.float32([[0, 0, 100, 96]])

    @jax.jit
    def detect(images):
        return model.detector.apply(variables, images, window, 0, 0.5, 10, method="detect_in")

    found = detect(images)
    assert found.proposals.shape == (1, 7, 4)
    assert 0 < found.proposals[..., 2].min() <= found.proposals[..., 2].max() <= 100
    images[:, :, 100:] = 0
    np.testing.assert_equal(*jax.device_get((found, detect(images))))


@pytest.mark.parametrize("fpn", [False, True])
def test_kernels_transformed_beforehand_give_the_same_detections(fpn, monkeypatch):
    fields = {"backbone": "resnet18", "width": 1 / 16, "head_width": 1 / 16, "pooling": "align"}
    fields |= {"fpn": fpn, "anchor_scales": (8, 16, 24, 32, 48), "test_proposals": 7}
    detector = FasterRcnn(2, canvas=Canvas(256, 256), **fields)
    variables = jax.tree.map(lambda x: x / 2, seeded_variables(detector))
    images = np.random.default_rng(0).integers(0, 256, (1, 256, 256, 3), np.uint8)
    inputs = images, np.float32([[0, 0, 256, 256]]), None, 0, 0.5
    plain = network.Network(detector, variables, 5).detect(*inputs)
    monkeypatch.setattr(network, "_FEWEST_WEIGHTS", 0)
    assert_trees_close(network.Network(detector, variables, 5).detect(*inputs)[:2], plain[:2], 1e-4)


def test_an_rpn_that_finds_nothing_is_a_concern():
    assert "RPN" in FasterRcnn(1).concern({"foreground_proposals": 0.0})
    assert FasterRcnn(1).concern({"foreground_proposals": 0.1}) is None


@pytest.mark.parametrize(
    ("kind", "fields", "cause"),
    [
        (FasterRcnn, {"fpn": True}, "needs a ResNet"),
        (FasterRcnn, {"anchor_ratios": (0, 1)}, "above 0"),
        (Ssd, {"sources": ("conv43",)}, "Did you mean conv4_3"),
        (Ssd, {"sources": ("fc7",)}, "a size for each"),
    ],
)
def test_impossible_fields(kind, fields, cause):
    with pytest.raises(UserError, match=cause):
        kind(1, **fields)
