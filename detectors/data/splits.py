"""Which images are trained on and which are scored. The two never share an image."""

import hashlib
from typing import NamedTuple

from detectors.data.records import Dataset, Example
from detectors.errors import UserError, suggest

HELD_OUT = "held-out"

_SCORED = ("val", "valid", "validation", "test")


class Split(NamedTuple):
    name: str
    examples: list[Example]


def named_split(dataset: Dataset, name: str) -> Split:
    if name not in dataset.splits:
        raise UserError(f"{dataset.path} has no split {name!r}. {suggest(name, dataset.splits)}")
    return Split(name, dataset.splits[name])


def usual_scored_split(dataset: Dataset) -> Split:
    return named_split(dataset, _first_present(dataset, _SCORED) or "all")


def usual_training_split(dataset: Dataset) -> Split:
    return named_split(dataset, _first_present(dataset, ("train", "trainval")) or "all")


def training_splits(
    dataset: Dataset, train: str | None, val: str | None, use_test: bool, seed: int
) -> tuple[Split, Split]:
    """The named splits, or else the usual ones. With nothing to score on, a fifth is held out."""
    if use_test and not (train or val) and {"trainval", "test"} <= dataset.splits.keys():
        train, val = "trainval", "test"
    trained = named_split(dataset, train) if train else usual_training_split(dataset)
    # val is a part of trainval, so it cannot score a model that was asked to train on both.
    val = val or _first_present(dataset, ("test",) if train == "trainval" else _SCORED) or HELD_OUT
    scored = _hold_out(trained.examples, seed) if val == HELD_OUT else named_split(dataset, val)

    unseen = set(scored.examples)
    rest = [example for example in trained.examples if example not in unseen]
    if not rest:
        raise UserError(
            f"{dataset.path}: no image of {trained.name} is left once {val} is set aside"
        )
    name = trained.name if len(rest) == len(trained.examples) else f"{trained.name} without {val}"
    return Split(name, rest), scored


def _first_present(dataset: Dataset, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if name in dataset.splits), None)


def _hold_out(examples: list[Example], seed: int) -> Split:
    """Draws by content, so that copies of an image stay on one side."""
    lots = [hashlib.sha256(b"%d " % seed + e.image.path.read_bytes()).digest() for e in examples]
    distinct = sorted(set(lots))
    drawn = set(distinct[: max(round(len(distinct) / 5), 1)])
    return Split(HELD_OUT, [e for e, lot in zip(examples, lots, strict=True) if lot in drawn])
