"""`launch.py eval`"""

from argparse import Namespace

from detectors.cli.model import open_model
from detectors.console import say, say_problems
from detectors.data.formats import read_dataset
from detectors.data.records import Dataset
from detectors.data.splits import HELD_OUT, Split, named_split, usual_scored_split
from detectors.engine.evaluation import evaluate
from detectors.engine.plan import recorded_val_split
from detectors.engine.results import say_scores
from detectors.engine.workdir import RunRecord


def run(arguments: Namespace) -> int:
    model = open_model(arguments)
    dataset = read_dataset(arguments.data.resolve())
    say_problems(dataset.problems)
    split = _choose_split(dataset, arguments.split, model.record)
    arguments.out.mkdir(parents=True, exist_ok=True)
    evaluation = evaluate(model, dataset, split)
    evaluation.write(arguments.out)
    evaluation.picture().save(arguments.out / "predictions.jpg", quality=90)
    say_scores(evaluation.metrics)
    say(f"metrics.json, detections.json and predictions.jpg are in {arguments.out}")
    return 0


def _choose_split(dataset: Dataset, name: str | None, record: RunRecord | None) -> Split:
    if name in (None, HELD_OUT) and record and (split := recorded_val_split(record, dataset)):
        return split
    return named_split(dataset, name) if name else usual_scored_split(dataset)
