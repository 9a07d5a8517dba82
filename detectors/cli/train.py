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
    if arguments.names:
        config.data.names = str(arguments.names)
    if arguments.classes:
        config.data.classes = arguments.classes
    name = Path(arguments.config).stem
    if config.data.path:
        path = Path(config.data.path).expanduser().resolve()
        # Every dataset calls these the same.
        name += f"-{path.parent.name if path.suffix in ('.yaml', '.yml', '.data') else path.stem}"
    train(config, arguments.workdir or Path("runs", name))
    return 0
