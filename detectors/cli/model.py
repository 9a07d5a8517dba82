"""The model that a command's options name."""

from argparse import Namespace
from dataclasses import replace

from detectors.engine.loading import load
from detectors.engine.predictor import Predictor


def open_model(arguments: Namespace) -> Predictor:
    model = load(arguments.model, arguments.cfg, arguments.names, arguments.epsilon)
    options = {
        key: getattr(arguments, key, None) for key in ("resize", "nms_iou", "max_detections")
    }
    return replace(model, **{key: value for key, value in options.items() if value is not None})
