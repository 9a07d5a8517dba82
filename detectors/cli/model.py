"""The model that a command's options name."""

from argparse import Namespace

from detectors.engine.loading import load
from detectors.engine.predictor import Predictor


def open_model(arguments: Namespace) -> Predictor:
    return load(arguments.model, arguments.cfg, arguments.names, arguments.epsilon)
