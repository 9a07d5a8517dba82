"""The config that a command's options name."""

from argparse import Namespace
from pathlib import Path

from ml_collections import ConfigDict

from detectors.config import load_config, override


def all_overrides(arguments: Namespace) -> dict[str, str]:
    """With --data, --names and --classes, which are short for fields of the config."""
    data = arguments.data
    if data and Path(data).expanduser().exists():
        data = Path(data).expanduser().resolve()
    options = {
        "data.path": data,
        "data.names": arguments.names and arguments.names.resolve(),
        "data.classes": ",".join(arguments.classes),
    }
    return arguments.overrides | {key: str(value) for key, value in options.items() if value}


def open_config(arguments: Namespace) -> ConfigDict:
    config = load_config(arguments.config)
    for key, text in all_overrides(arguments).items():
        override(config, key, text)
    return config


def usual_name(arguments: Namespace, config: ConfigDict) -> str:
    """EXPERIMENT-DATASET"""
    name = Path(arguments.config).stem
    if not config.data.path:
        return name
    path = Path(config.data.path).expanduser().resolve()
    # Every dataset calls these the same.
    return f"{name}-{path.parent.name if path.suffix in ('.yaml', '.yml', '.data') else path.stem}"
