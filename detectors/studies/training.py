"""Training as users call it: the run, and then its report."""

import os
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from detectors.console import say
from detectors.engine import hosts
from detectors.engine.results import say_scores
from detectors.engine.trainer import run_training
from detectors.studies.report import Subject, write_report


def train(config: ConfigDict, workdir: str | os.PathLike[str]) -> dict[str, Any]:
    """Trains, or continues the run in `workdir`, and returns the content of `metrics.json`."""
    folder = Path(workdir).expanduser()
    evaluation = run_training(config, folder)
    say_scores(evaluation.metrics)
    if hosts.is_leader():
        write_report([Subject.of(folder, evaluation)], folder / "report.html")
    say(f"Scores are in {folder / 'metrics.json'}, and a report in {folder / 'report.html'}")
    return evaluation.metrics
