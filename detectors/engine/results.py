"""Results as users get them: `detections.json`, and scores on the terminal."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from rich import box
from rich.table import Table

from detectors.console import console, say
from detectors.files import replacing
from detectors.metrics import proposals
from detectors.metrics.coco import MAX_DETECTIONS, corner_and_size
from detectors.structures import Prediction

_COLUMNS = {
    **{"objects": "objects", "ap": "AP", "ap50": "AP50", "voc07_map": "VOC07", "voc_map": "VOC"},
    **{"tp": "TP", "fp": "FP", "fn": "FN", "precision": "prec.", "recall": "recall"},
}


@contextmanager
def detections_file(
    path: Path, category_ids: Sequence[int]
) -> Iterator[Callable[[int | str, str, Prediction], None]]:
    """Gives `add(image_id, file_name, prediction)`, which streams COCO's results list to `path`."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        separator = ""

        def add(image_id: int | str, file_name: str, found: Prediction) -> None:
            nonlocal separator
            columns = corner_and_size(found.boxes), found.scores, found.labels
            for bbox, score, label in zip(*(column.tolist() for column in columns), strict=True):
                row = {
                    "image_id": image_id,
                    "category_id": category_ids[label],
                    "bbox": bbox,
                    "score": score,
                }
                row |= {"file_name": file_name, "category_name": found.classes[label]}
                file.write(f"{separator}\n{json.dumps(row)}")
                separator = ","

        file.write("[")
        yield add
        file.write("\n]\n")


def headline(metrics: Mapping[str, Any]) -> str:
    return "  ".join(f"{key.upper()} {metrics[key]:.3f}" for key in ("ap", "ap50", "ap75"))


def say_scores(metrics: Mapping[str, Any]) -> None:
    table = Table("class", box=box.SIMPLE_HEAD, padding=(0, 1, 0, 0))
    for title in _COLUMNS.values():
        table.add_column(title, justify="right", no_wrap=True)
    for name, figures in (*metrics["per_class"].items(), ("all", metrics)):
        table.add_row(name, *(_cell(figures[key]) for key in _COLUMNS))
    console.print(table)

    protocol = metrics["protocol"]
    when = f", at step {protocol['step']}" if protocol["step"] else ""
    say(
        "{headline} on the {images} images of {split}{when}\n"
        "Protocol: {resize} to {canvas}, {precision}, score above {min_score}, NMS {nms_iou}, "
        "at most {max_detections} boxes per image (for AP, {cap} per class). "
        "Counts: {counts}.".format(
            headline=headline(metrics), when=when, cap=MAX_DETECTIONS, **protocol
        )
    )
    if recalls := metrics.get("proposal_recall"):
        listed = ", ".join(f"{count}: {recall:.3f}" for count, recall in recalls.items())
        say(f"Recall at IoU {proposals.IOU}, by proposals per image: {listed}")
    if protocol["classes_only_in_data"]:
        say(f"Unknown to the model, and scored 0: {', '.join(protocol['classes_only_in_data'])}")
    if protocol["classes_only_in_model"]:
        say(f"Not in the data, and not scored: {', '.join(protocol['classes_only_in_model'])}")
    if protocol["may_have_trained_on_it"]:
        say(
            "Notice: Darknet's released COCO weights are reported "
            "to have trained on much of val2017."
        )
    if protocol["smoke_test"]:
        say("These are generated shapes: a smoke test, which says nothing about real pictures.")


def _cell(value: float | None) -> str:
    if value is None:
        return "-"
    return f"{value:.3f}" if isinstance(value, float) else str(value)
