"""What is wrong with a dataset beyond its annotation files, and what it holds."""

from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from itertools import combinations
from typing import Any

import numpy as np

from detectors.console import progress_bar
from detectors.data.images import ImageFile
from detectors.data.records import Dataset, Example
from detectors.errors import UserError

_CHUNK = 256
_ROLES = {"train": "train", "val": "val", "valid": "val", "validation": "val", "test": "test"}


def checked(dataset: Dataset, examples: Sequence[Example], workers: int) -> Dataset:
    """With the problems of these images and of the splits added. Nothing is written."""
    problems, errors = list(dataset.problems), list(dataset.errors)
    with ThreadPoolExecutor(workers) as pool, progress_bar() as bar:
        chunks = [examples[first : first + _CHUNK] for first in range(0, len(examples), _CHUNK)]
        for chunk in bar.track(chunks, description="checking images"):
            for finding in pool.map(_try_decoding, (example.image for example in chunk)):
                if finding:
                    (errors if isinstance(finding, UserError) else problems).append(str(finding))
    problems += _shared_images(dataset) + _doubtful_labels(dataset)
    return replace(dataset, problems=problems, errors=errors)


def counts(dataset: Dataset) -> dict[str, dict[str, Any]]:
    """By split. `all` is given only if it holds images that no other split does."""
    named = {name: split for name, split in dataset.splits.items() if name != "all"}
    covered = {example for split in named.values() for example in split}
    splits = named if covered >= set(dataset.splits["all"]) and named else dataset.splits
    return {
        name: {"images": len(split), "boxes": sum(len(example.boxes) for example in split)}
        for name, split in splits.items()
    }


def boxes_per_class(examples: Sequence[Example], num_classes: int) -> list[int]:
    labels = np.concatenate([np.zeros(0, int), *(example.labels for example in examples)])
    return np.bincount(labels, minlength=num_classes).tolist()


def _try_decoding(image: ImageFile) -> UserError | str | None:
    try:
        image.read(1 / 16, rough=True)
    except (UserError, OSError) as error:
        return UserError(error)
    return (
        f"{image.path}: the JPEG is cut short; what is there is used" if image.cut_short else None
    )


def _shared_images(dataset: Dataset) -> list[str]:
    """Only files of the same length are read."""
    by_length: dict[int, list[tuple[str, Example]]] = defaultdict(list)
    for name in sorted(dataset.splits.keys() & _ROLES.keys()):
        for example in dataset.splits[name]:
            by_length[example.image.length].append((name, example))
    problems = []
    for group in by_length.values():
        if len({_ROLES[name] for name, _ in group}) < 2:
            continue
        copies: dict[bytes, dict[str, Example]] = defaultdict(dict)
        for name, example in group:
            copies[example.image.fingerprint()].setdefault(name, example)
        for places in copies.values():
            for (one, first), (other, second) in combinations(places.items(), 2):
                same = "" if first is second else f", as {second.image.path}"
                problems.append(f"{first.image.path}: the same image is in {one} and {other}{same}")
    return problems


def _doubtful_labels(dataset: Dataset) -> list[str]:
    problems, spellings = [], defaultdict(list)
    for name, split in dataset.splits.items():
        if not name.startswith("test") and not any(len(example.boxes) for example in split):
            problems.append(f"{dataset.path}: {name} has no labelled object")
    for name in dataset.classes:
        spellings["".join(filter(str.isalnum, name.lower())) or name].append(name)
    for names in spellings.values():
        if len(names) > 1:
            listed = " and ".join(map(repr, names))
            problems.append(f"{dataset.path}: {listed} are separate classes, but look like one")
    for example in dataset.splits["all"]:
        rows = [
            box.tobytes() + label.tobytes()
            for box, label in zip(example.boxes, example.labels, strict=True)
        ]
        if repeats := len(rows) - len(set(rows)):
            problems.append(f"{example.image.path}: {repeats} of its objects are labelled twice")
    return problems
