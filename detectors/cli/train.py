"""`launch.py --config FILE`"""

from argparse import Namespace
from pathlib import Path

from detectors.cli.cluster import join_cluster
from detectors.cli.experiment import open_config, usual_name


def run(arguments: Namespace) -> int:
    join_cluster(arguments)  # before anything touches a device, as an experiment might
    config = open_config(arguments)
    from detectors.studies.training import train  # so that a mistyped key is answered sooner

    train(config, arguments.workdir or Path("runs", usual_name(arguments, config)))
    return 0
