"""`launch.py check`"""

import json
from argparse import Namespace
from contextlib import nullcontext, suppress
from pathlib import Path

import numpy as np

from detectors import drawing
from detectors.cli.dataset import open_dataset
from detectors.console import console, plain_table, quiet, say
from detectors.data import check
from detectors.data.images import default_workers
from detectors.data.records import Dataset
from detectors.engine.evaluation import spread_rows, thumbnail
from detectors.errors import UserError
from detectors.structures import Prediction

_PERCENTILES = (0, 5, 50, 95, 100)
_SHEET_PICTURES = 20


def run(arguments: Namespace) -> int:
    with quiet() if arguments.json else nullcontext():
        dataset = open_dataset(arguments, strict=False)
        examples = {example: None for split in dataset.splits.values() for example in split}
        dataset = check.checked(dataset, list(examples), default_workers())
    counts = check.counts(dataset)
    if arguments.json:
        report = {"classes": dataset.classes, "splits": counts}
        problems = {"problems": dataset.errors + dataset.problems, "errors": dataset.errors}
        print(json.dumps(report | problems, indent=1))
    else:
        _say_contents(dataset, counts)
        for kind, problems_of_kind in (("Error", dataset.errors), ("Warning", dataset.problems)):
            for problem in problems_of_kind:
                say(f"{kind}: {problem}")
        say(f"{len(dataset.errors)} errors, which stop a run, and {len(dataset.problems)} warnings")
    if arguments.out or not arguments.json:
        with quiet() if arguments.json else nullcontext():
            _draw_sheet(dataset, arguments.out or Path("runs/check"))
    return 2 if dataset.errors else 0


def _say_contents(dataset: Dataset, counts: dict[str, dict[str, int]]) -> None:
    table = plain_table("", *counts)
    for key in ("images", "boxes"):
        table.add_row(key, *(str(split[key]) for split in counts.values()))
    table.add_section()
    by_class = [
        check.boxes_per_class(dataset.splits[name], len(dataset.classes)) for name in counts
    ]
    for name, *numbers in zip(dataset.classes, *by_class, strict=True):
        table.add_row(name, *map(str, numbers))
    console.print(table)

    examples = dataset.splits["all"]
    boxes = np.concatenate([np.zeros((0, 4)), *(example.boxes for example in examples)])
    if len(boxes) == 0:
        return
    longest = np.array([max(example.image.width, example.image.height) for example in examples])
    objects = [len(example.boxes) for example in examples]
    sizes = boxes[:, 2:] - boxes[:, :2]
    table = plain_table("", "least", "5%", "median", "95%", "most")
    for title, values in {
        "image's longer side, pixels": longest,
        "boxes per image": objects,
        "box width, pixels": sizes[:, 0],
        "box height, pixels": sizes[:, 1],
        "box side, % of the image's": 100 * np.sqrt(sizes.prod(1)) / np.repeat(longest, objects),
    }.items():
        table.add_row(title, *(f"{x:.4g}" for x in np.percentile(values, _PERCENTILES).round(1)))
    console.print(table)


def _draw_sheet(dataset: Dataset, out: Path) -> None:
    if dataset.path in (out.resolve(), *out.resolve().parents):
        say(f"No contact sheet: {out} lies in the dataset, which is only read. Give another --out.")
        return
    examples, pictures = dataset.splits["all"], []
    for example in (examples[row] for row in spread_rows(len(examples), _SHEET_PICTURES)):
        labelled = Prediction(
            example.boxes, np.ones(len(example.boxes)), example.labels, dataset.classes
        )
        with suppress(UserError):  # which the check has named
            pictures.append(thumbnail(example, labelled, scores=False))
    if pictures:
        out.mkdir(parents=True, exist_ok=True)
        drawing.contact_sheet(pictures).save(out / "sheet.jpg", quality=90)
        say(f"A contact sheet is in {out / 'sheet.jpg'}")
