"""Results as users get them: `detections.json`, and scores on the terminal."""

import json
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from detectors.console import console, plain_table, say
from detectors.data.records import Id
from detectors.files import replacing
from detectors.metrics import proposals
from detectors.metrics.coco import MAX_DETECTIONS, corner_and_size
from detectors.structures import Prediction

_COLUMNS = {
    **{"objects": "objects", "ap": "AP", "ap50": "AP50", "voc07_map": "VOC07", "voc_map": "VOC"},
    **{"tp": "TP", "fp": "FP", "fn": "FN", "precision": "prec.", "recall": "recall"},
}


@contextmanager
def detections_file(path: Path, category_ids: Sequence[Id]) -> Iterator[Callable[..., None]]:
    """Gives `add(image_id, file_name, prediction)`, which streams COCO's results list to `path`."""
    with replacing(path) as draft, draft.open("w", encoding="utf-8") as file:
        separator = ""

        def add(image_id: Id, file_name: str, found: Prediction, **more: Any) -> None:
            nonlocal separator
            columns = corner_and_size(found.boxes), found.scores, found.labels
            for bbox, score, label in zip(*(column.tolist() for column in columns), strict=True):
                row = {
                    "image_id": image_id,
                    "category_id": category_ids[label],
                    "bbox": bbox,
                    "score": score,
                }
                row |= {"file_name": file_name, "category_name": found.classes[label]} | more
                file.write(f"{separator}\n{json.dumps(row)}")
                separator = ","

        file.write("[")
        yield add
        file.write("\n]\n")


def headline(metrics: Mapping[str, Any]) -> str:
    return "  ".join(f"{key.upper()} {metrics[key]:.3f}" for key in ("ap", "ap50", "ap75"))


def say_scores(metrics: Mapping[str, Any]) -> None:
    protocol = metrics["protocol"]
    if "ap" not in metrics:
        say(f"The {protocol['images']} images of {protocol['split']} have no labels to score by.")
        return
    table = plain_table("class", *_COLUMNS.values())
    for name, figures in (*metrics["per_class"].items(), ("all", metrics)):
        table.add_row(name, *(_cell(figures[key]) for key in _COLUMNS))
    console.print(table)

    when = f", at step {protocol['step']}" if protocol.get("step") else ""
    say(f"{headline(metrics)} on the {protocol['images']} images of {protocol['split']}{when}")
    source = (
        "the boxes of {detections}"
        if "detections" in protocol
        else "{resize} to {canvas}, {precision}, score above {min_score}, NMS {nms_iou}, "
        "at most {max_detections} boxes per image"
    )
    say(
        f"Protocol: {source.format(**protocol)} (for AP, {MAX_DETECTIONS} per class). "
        f"VOC: {protocol['voc'].partition(';')[0]}. Counts: {protocol['counts']}."
    )
    if recalls := metrics.get("proposal_recall"):
        listed = ", ".join(f"{count}: {recall:.3f}" for count, recall in recalls.items())
        say(f"Recall at IoU {proposals.IOU}, by proposals per image: {listed}")
    if protocol.get("classes_only_in_data"):
        say(f"Unknown to the model, and scored 0: {', '.join(protocol['classes_only_in_data'])}")
    if protocol["classes_only_in_model"]:
        say(f"Not in the data, and not scored: {', '.join(protocol['classes_only_in_model'])}")
    if protocol.get("may_have_trained_on_it"):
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
