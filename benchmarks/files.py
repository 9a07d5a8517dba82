"""Writes the files that a case's sides share: a seeded Darknet model, or generated photographs."""

import sys

import cv2
import numpy as np

from benchmarks.cases import CASES, FOLDER, LoaderCase, NetworkCase, PredictCase
from detectors.engine.predictor import Predictor
from detectors.models.darknet import DarknetModel
from detectors.models.official import official_cfg
from detectors.models.yolov1 import YoloV1
from detectors.nets import cfg_text
from detectors.structures import Canvas
from detectors.weights import darknet
from detectors.weights.onnx.model import write as write_onnx


def write_model(name: str, canvas: Canvas) -> None:
    texts = {"yolov1": YoloV1(80).darknet_cfg, "depthwise": _depthwise_cfg}
    text = texts[name]() if name in texts else official_cfg(name)
    detector = DarknetModel(80, cfg=text, canvas=canvas)
    variables = detector.initial_variables(seed=0)
    (FOLDER / "model.cfg").write_text(detector.darknet_cfg())
    (FOLDER / "model.names").write_text("\n".join(map(str, range(80))))
    darknet.write(FOLDER / "model.weights", detector, variables)
    bundle = Predictor(detector, variables, tuple(map(str, range(80))), "stretch").bundled()
    write_onnx(bundle, [canvas], FOLDER / "model.onnx", raw=True)


def _depthwise_cfg() -> str:
    """Inverted residuals, about the size of Yolo-Fastest XL."""

    def conv(filters: int, size: int = 1, **more: object) -> cfg_text.Entry:
        usual = {"batch_normalize": 1, "filters": filters, "size": size, "pad": 1}
        return "convolutional", usual | {"activation": "leaky"} | more

    layers = [("net", {"width": 320, "height": 320}), conv(16, 3, stride=2)]
    for filters, blocks in ((16, 3), (32, 4), (48, 5), (96, 5)):
        for block in range(blocks):
            wide, stride = 4 * filters, 1 if block else 2
            layers += [conv(wide), conv(wide, 3, groups=wide, stride=stride)]
            layers += [
                conv(filters, activation="linear"),
                *[("shortcut", {"from": -4})] * (block > 0),
            ]
    output = ("yolo", {"anchors": [40, 60, 120, 90, 200, 240], "num": 3, "classes": 80})
    return cfg_text.write([*layers, conv(255, activation="linear", batch_normalize=0), output])


def write_photographs(count: int) -> None:
    """640x480 with detail at every scale, so that the JPEGs are as large as real ones."""
    rng = np.random.default_rng(0)
    for part in ("images", "labels"):
        (FOLDER / part).mkdir()
    for number in range(count):
        noise = (rng.standard_normal((n, n, 3), np.float32) for n in (4, 16, 64, 256))
        pixels = 128 + 25 * sum(cv2.resize(x, (640, 480)) for x in noise)
        cv2.imwrite(str(FOLDER / "images" / f"{number}.jpg"), np.clip(pixels, 0, 255).astype("u1"))
        boxes = np.hstack([rng.uniform(0.2, 0.8, (7, 2)), rng.uniform(0.05, 0.4, (7, 2))])
        np.savetxt(FOLDER / "labels" / f"{number}.txt", np.c_[[0] * 7, boxes], "%g")


if __name__ == "__main__":
    case = CASES[sys.argv[1]]
    if isinstance(case, NetworkCase | PredictCase) and case.is_darknet:
        write_model(case.model, Canvas(*case.canvas))
    if isinstance(case, LoaderCase | PredictCase):
        write_photographs(case.images)
