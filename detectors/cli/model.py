"""The model that a command's options name."""

import importlib
from argparse import Namespace

from detectors.engine.loading import load, names_its_classes
from detectors.engine.predictor import Predictor
from detectors.errors import UserError


def open_model(arguments: Namespace) -> Predictor:
    for module in arguments.imports:
        try:
            importlib.import_module(module)
        except (ImportError, ValueError, TypeError) as error:
            raise UserError(f"--import {module}: {error}") from error
    # For `eval`, the names may be the dataset's.
    is_ours = arguments.command == "eval" and names_its_classes(arguments.model)
    names = None if is_ours else arguments.names
    model = load(arguments.model, arguments.cfg, names, arguments.epsilon)
    keys = ("size", "proposals", "resize", "nms_iou", "max_detections", "proposal_source")
    return model.adjusted(**{key: getattr(arguments, key, None) for key in keys})
