"""Experiment configs: their fields, how they are loaded and overridden, and what they may hold."""

from detectors.config.defaults import base_config
from detectors.config.loading import flatten, load_config, overridden, override, spelled
from detectors.config.validation import validate

__all__ = ["base_config", "flatten", "load_config", "overridden", "override", "spelled", "validate"]
