"""`launch.py eval`"""

from argparse import Namespace
from pathlib import Path

from detectors.cli.dataset import open_dataset
from detectors.console import say, say_problems
from detectors.data.detections import read_detections
from detectors.data.records import is_labelled
from detectors.data.splits import HELD_OUT, named_split, usual_scored_split
from detectors.engine.evaluation import evaluate, evaluate_imported
from detectors.engine.results import say_scores
from detectors.engine.submissions import write_submissions
from detectors.errors import UserError
from detectors.files import write_json


def run(arguments: Namespace) -> int:
    return _score_file(arguments) if arguments.detections else _score_model(arguments)


def _score_file(arguments: Namespace) -> int:
    dataset = open_dataset(arguments, need_images=False, box_format=arguments.box_format)
    split = (
        named_split(dataset, arguments.split) if arguments.split else usual_scored_split(dataset)
    )
    if not is_labelled(split.examples):
        raise UserError(f"{dataset.path}: {split.name} has no labelled object")
    imported = read_detections(arguments.detections, dataset, split, arguments.box_format)
    say_problems(imported.remarks + dataset.problems)
    evaluation = evaluate_imported(imported, dataset, split, arguments.iou)
    write_json(arguments.out / "metrics.json", evaluation.metrics)
    say_scores(evaluation.metrics)
    say(f"metrics.json is in {arguments.out}")
    return 0


def _score_model(arguments: Namespace) -> int:
    from detectors.cli.model import open_model  # these import JAX
    from detectors.engine.plan import as_recorded, recorded_val_split

    model = open_model(arguments)
    dataset, split = open_dataset(arguments), None
    if model.record:
        data = model.record.config["data"]
        if not arguments.names and data.get("names") and data["path"] == str(dataset.path):
            dataset = open_dataset(arguments, names=Path(data["names"]))
        dataset = as_recorded(dataset, model.record, keep_subset=not arguments.classes)
        if arguments.split in (None, HELD_OUT):
            split = recorded_val_split(model.record, dataset)
    if split is None:
        name = arguments.split
        split = named_split(dataset, name) if name else usual_scored_split(dataset)
    say_problems(dataset.problems)
    arguments.out.mkdir(parents=True, exist_ok=True)
    evaluation = evaluate(model, dataset, split, arguments.iou)
    evaluation.write(arguments.out)
    evaluation.picture().save(arguments.out / "predictions.jpg", quality=90)
    others = write_submissions(evaluation, dataset, arguments.out, arguments.box_format)
    say_scores(evaluation.metrics)
    say(f"In {arguments.out}: metrics.json, detections.json, predictions.jpg, {', '.join(others)}")
    return 0
