"""Object detectors in JAX: `train` one, `load` it and `predict`, or use `ops` alone."""

import importlib
from typing import TYPE_CHECKING, Any

from detectors.version import VERSION

if TYPE_CHECKING:
    from detectors import ops
    from detectors.config import load_config
    from detectors.engine.loading import load
    from detectors.studies.training import train

__all__ = ["load", "load_config", "ops", "train"]
__version__ = VERSION

_HOMES = {"load": "engine.loading", "load_config": "config", "train": "studies.training"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that `--help` and users of `ops` do not wait for the rest.
    if name == "ops":
        return importlib.import_module("detectors.ops")
    if name in _HOMES:
        return getattr(importlib.import_module(f"detectors.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'detectors' has no attribute {name!r}")
