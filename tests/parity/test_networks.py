import re

import jax
import numpy as np
import pytest
from PIL import Image

import detectors
from detectors import ops
from detectors.models.darknet import DarknetModel, blueprint
from detectors.models.official import OFFICIAL, official_cfg
from detectors.models.yolov1 import YoloV1
from detectors.models.yolov2 import YoloV2
from detectors.models.yolov3 import YoloV3
from detectors.nets import cfg_text
from detectors.structures import Canvas
from detectors.weights import darknet
from tests.helpers import seeded_variables
from tests.parity.conftest import CFGS, planar

OBLONG, SMALL_SQUARE = Canvas(160, 96), Canvas(128, 128)
NAMED = {
    "yolov1": YoloV1(20, canvas=SMALL_SQUARE),
    "fast-yolo": YoloV1(20, canvas=SMALL_SQUARE, network="fast"),
    "fast-yolo-batch-norm": YoloV1(20, canvas=SMALL_SQUARE, network="fast", batch_norm=True),
    "tutorial": YoloV1(1, canvas=SMALL_SQUARE, network="tutorial", batch_norm=True),
    "yolov2-wide": YoloV2(20, canvas=OBLONG),
    "yolov2-narrow": YoloV2(20, canvas=OBLONG, passthrough="narrow"),
    "yolov2-tiny": YoloV2(20, canvas=OBLONG, backbone="tiny"),
    "yolov3": YoloV3(80, canvas=OBLONG),
    "yolov3-tiny": YoloV3(80, canvas=OBLONG, backbone="tiny"),
    "yolov3-spp": YoloV3(80, canvas=OBLONG, spp=True),
}


def noise(canvas):
    return np.random.default_rng(0).integers(0, 256, (canvas.height, canvas.width, 3), np.uint8)


def assert_same_heads(assert_equal, network, detector, variables):
    image = noise(detector.canvas)
    ours = jax.jit(detector.apply)(variables, image[None])
    for actual, expected in zip(ours, network.raw_heads(image), strict=True):
        assert_equal(planar(actual), expected, 1e-4)


@pytest.mark.parametrize(
    "name",
    [
        "yolov1",
        "yolov1-tiny",
        "yolov2-voc",
        "yolov2-tiny-voc",
        "yolov3",
        "yolov3-tiny",
        "yolov3-spp",
    ],
)
def test_official_cfg(original, assert_equal, tmp_path, name):
    # One image at a time, and at a size that Darknet's CPU code is quick on, where the net allows.
    settings = {"batch": 1, "subdivisions": 1} | ({} if "v1" in name else OBLONG._asdict())
    text = (CFGS / f"{name}.cfg").read_text()
    for key, value in settings.items():
        text = re.sub(rf"(?m)^{key} *=.*", f"{key}={value}", text)
    detector, path = DarknetModel(blueprint(text).num_classes, cfg=text), tmp_path / "a.weights"
    darknet.write(path, detector, seeded_variables(detector))
    network = original(text, path)
    model = detectors.load(path, cfg=tmp_path / "original.cfg")
    assert_same_heads(assert_equal, network, model.detector, model.variables)


@pytest.mark.parametrize("name", OFFICIAL)
def test_a_shipped_name_is_the_official_cfg(name):
    def meaning(text):
        """Both go through our writer, so that only what changes the output is compared."""
        sections = cfg_text.parse(
            DarknetModel(blueprint(text).num_classes, cfg=text).darknet_cfg(), name
        )
        skipped = ("ignore_thresh", "thresh", "rescore")  # these steer training alone
        return [
            (s.kind, {k: v for k, (v, _) in s.options.items() if k not in skipped})
            for s in sections
        ]

    text = (CFGS / f"{name}.cfg").read_text()
    if name == "yolov3-tiny":  # the cfg was corrected after its weights were trained
        text = text.replace("mask = 0,1,2", "mask = 1,2,3")
    assert meaning(official_cfg(name)) == meaning(text)


@pytest.mark.parametrize("name", NAMED)
def test_named_module(original, assert_equal, tmp_path, name):
    detector = NAMED[name]
    variables = seeded_variables(detector)
    darknet.write(tmp_path / "a.weights", detector, variables)
    network = original(detector.darknet_cfg(), tmp_path / "a.weights")
    assert_same_heads(assert_equal, network, detector, variables)


def test_layers_that_no_official_detector_has(original, assert_equal, tmp_path):
    def conv(filters, size, activation, **options):
        return "convolutional", {
            "filters": filters,
            "size": size,
            "activation": activation,
            **options,
        }

    text = cfg_text.write(
        [
            ("net", {"batch": 1, "width": 21, "height": 15, "channels": 3}),
            conv(8, 5, "relu", padding=1, stride=2),
            conv(12, 3, "logistic", pad=1, groups=4, batch_normalize=1),
            ("shortcut", {"from": -2, "activation": "leaky"}),
            conv(12, 3, "linear", pad=1, groups=12),
            ("maxpool", {"size": 3, "stride": 2, "padding": 1}),
            ("upsample", {"stride": 3}),
            ("avgpool", {}),
            ("connected", {"output": 9, "activation": "leaky", "batch_normalize": 1}),
            ("connected", {"output": 28, "activation": "linear"}),
            ("detection", {"classes": 2, "coords": 4, "side": 2, "num": 1}),
        ]
    )
    detector = DarknetModel(2, cfg=text)
    variables = seeded_variables(detector)
    darknet.write(tmp_path / "a.weights", detector, variables)
    assert_same_heads(assert_equal, original(text, tmp_path / "a.weights"), detector, variables)


@pytest.mark.parametrize(
    "fields",
    [
        ("fast_yolo_voc", "--config.model.batch_norm=true"),
        ("yolov2_voc", "--config.model.backbone=tiny", "--config.model.anchors=data"),
        # At a sixteenth, its first layer has one channel, and it may find nothing.
        ("quickstart", "--config.model.width=0.125"),
    ],
    ids=lambda fields: fields[0],
)
def test_an_exported_run_gives_our_detections(
    run, original, assert_equal, shapes, tmp_path, fields
):
    settings = {
        **{"model.width": 1 / 16, "model.head_width": 1 / 16, "init.backbone": "none"},
        **{"data.image_size": 128, "data.multi_scale": False, "optimizer.name": "adamw"},
        **{
            "train.steps": 150,
            "train.batch_size": 4,
            "train.evaluations": 1,
            "optimizer.learning_rate": 2e-3,
        },
    }
    overrides = [f"--config.{key}={value}" for key, value in settings.items()]
    assert (
        run("--config", fields[0], *overrides, *fields[1:], "--data", shapes, "--workdir", "run")[0]
        == 0
    )
    assert run("export", "--model", "run", "--out", "a.weights")[0] == 0
    model = detectors.load(tmp_path / "run")
    image = np.array(Image.open(shapes / "images" / "train0000.jpg").resize(SMALL_SQUARE))
    [found] = model.predict(image, score=0.03)

    network = original((tmp_path / "a.cfg").read_text(), tmp_path / "a.weights")
    rows = network.detections(image, 0.03, model.nms_iou)
    rows = rows[np.argsort(-rows[:, 5])]
    assert found.labels.tolist() == rows[:, 4].tolist() != []
    assert_equal(found.scores, rows[:, 5], 1e-3)
    assert_equal(
        found.boxes, np.clip(128 * ops.from_centres(rows[:, :2], rows[:, 2:4]), 0, 128), 1e-3
    )
