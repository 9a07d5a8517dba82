"""An evaluation's detections as other scorers take them: the mAP tools, and the test servers."""

import io
import json
import tarfile
import zipfile
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path, PurePosixPath

from detectors.data import class_names
from detectors.data.paths import output_stems
from detectors.data.records import Dataset
from detectors.engine.evaluation import Evaluation
from detectors.files import replacing
from detectors.metrics.coco import MAX_DETECTIONS, corner_and_size


def write_submissions(
    evaluation: Evaluation, dataset: Dataset, folder: Path, box_format: str
) -> list[str]:
    """Returns the names of what it wrote. A server's file is written where the data suits it."""
    split, written = evaluation.metrics["protocol"]["split"], ["text/"]
    _write_text(evaluation, dataset.classes, folder / "text", box_format)
    if set(dataset.classes) <= set(class_names.VOC):
        written.append("voc-server.tar.gz")
        _write_voc(evaluation, dataset.classes, split, folder / written[-1])
    if dataset.own_ids:
        written.append("coco-server.zip")
        _write_coco(evaluation, split, folder / written[-1])
    return written


def _voc_numbers(box: Sequence[float], box_format: str = "xyxy") -> str:
    x1, y1, x2, y2 = box[0] + 1, box[1] + 1, box[2], box[3]
    numbers = (x1, y1, x2, y2) if box_format == "xyxy" else (x1, y1, x2 - x1, y2 - y1)
    return " ".join(f"{number:.3f}".rstrip("0").rstrip(".") for number in numbers)


def _write_text(
    evaluation: Evaluation, classes: Sequence[str], folder: Path, box_format: str
) -> None:
    names = ["_".join(name.split()) for name in classes]
    stems = output_stems([example.file_name for example in evaluation.examples])
    with replacing(folder / "detections") as found_in, replacing(folder / "truth") as truth_in:
        for stem, e, found in zip(stems, evaluation.examples, evaluation.predictions, strict=True):
            detections = zip(found.labels, found.scores.tolist(), found.boxes.tolist(), strict=True)
            objects = zip(e.labels, e.boxes.tolist(), e.difficult.tolist(), strict=True)
            texts = {
                found_in: "".join(
                    f"{names[label]} {score:.8g} {_voc_numbers(box, box_format)}\n"
                    for label, score, box in detections
                ),
                truth_in: "".join(
                    f"{names[label]} {_voc_numbers(box, box_format)}{' difficult' * difficult}\n"
                    for label, box, difficult in objects
                ),
            }
            for place, text in texts.items():
                (place / stem).parent.mkdir(parents=True, exist_ok=True)
                (place / f"{stem}.txt").write_text(text, encoding="utf-8")


def _write_voc(evaluation: Evaluation, classes: Sequence[str], split: str, path: Path) -> None:
    """Competition 4 is the one that allows other training data, such as ImageNet."""
    lines = defaultdict(list)
    for example, found in zip(evaluation.examples, evaluation.predictions, strict=True):
        stem = PurePosixPath(example.file_name).stem
        for label, score, box in zip(found.labels, found.scores, found.boxes.tolist(), strict=True):
            lines[label].append(f"{stem} {score:.8g} {_voc_numbers(box)}\n")
    year = split[4:] if split.startswith("test20") else "2007" if split == "test" else "2012"
    subset = "test" if split.startswith("test") else "val"
    with replacing(path) as draft, tarfile.open(draft, "w:gz") as archive:
        for label, name in enumerate(classes):
            content = "".join(lines[label]).encode()
            member = tarfile.TarInfo(f"results/VOC{year}/Main/comp4_det_{subset}_{name}.txt")
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))


def _write_coco(evaluation: Evaluation, split: str, path: Path) -> None:
    rows = [
        {"image_id": example.image_id, "category_id": evaluation.category_ids[label]}
        | {"bbox": box.round(2).tolist(), "score": round(float(score), 5)}
        for example, found in zip(evaluation.examples, evaluation.predictions, strict=True)
        for label, score, box in zip(
            found.labels[:MAX_DETECTIONS], found.scores, corner_and_size(found.boxes), strict=False
        )
    ]
    with replacing(path) as draft, zipfile.ZipFile(draft, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(f"detections_{split}2017_jaxdetectors_results.json", json.dumps(rows))
