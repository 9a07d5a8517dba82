"""`launch.py --config FILE`"""

from argparse import Namespace
from pathlib import Path

from detectors.config import load_config, override
from detectors.engine.trainer import train


def run(arguments: Namespace) -> int:
    config = load_config(arguments.config)
    for key, text in arguments.overrides.items():
        override(config, key, text)
    if arguments.data:
        config.data.path = arguments.data
    name = Path(arguments.config).stem
    if config.data.path:
        name += f"-{Path(config.data.path).expanduser().resolve().stem}"
    train(config, arguments.workdir or Path("runs", name))
    return 0
