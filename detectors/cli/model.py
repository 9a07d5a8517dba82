"""The model that a command's options name."""

from argparse import Namespace

from detectors.engine.loading import load
from detectors.engine.predictor import Predictor


def open_model(arguments: Namespace) -> Predictor:
    model = load(arguments.model, arguments.cfg, arguments.names, arguments.epsilon)
    keys = ("size", "proposals", "resize", "nms_iou", "max_detections")
    return model.adjusted(**{key: getattr(arguments, key, None) for key in keys})
