"""Which images are trained on and which are scored. The two never share an image."""

import hashlib
from collections.abc import Collection
from typing import NamedTuple

from detectors.data.records import Dataset, Example, is_labelled
from detectors.errors import UserError, suggest

HELD_OUT = "held-out"

_VAL = ("val", "valid", "validation")
_SCORED = (*_VAL, "test")


class Split(NamedTuple):
    name: str
    examples: list[Example]


def named_split(dataset: Dataset, name: str) -> Split:
    if name in _VAL and name not in dataset.splits:
        name = _first_present(dataset, _VAL) or name
    if name not in dataset.splits:
        raise UserError(f"{dataset.path} has no split {name!r}. {suggest(name, dataset.splits)}")
    return Split(name, dataset.splits[name])


def usual_scored_split(dataset: Dataset) -> Split:
    return named_split(dataset, _first_present(dataset, _SCORED) or "all")


def usual_training_split(dataset: Dataset) -> Split:
    return named_split(
        dataset, next(n for n in ("train", "trainval", "all") if n in dataset.splits)
    )


def training_splits(
    dataset: Dataset,
    train: str | None,
    val: str | None,
    use_test: bool,
    seed: int,
    held_out: Collection[str] | None = None,
) -> tuple[Split, Split]:
    """The named splits, or else the usual ones.

    With nothing to score on, a fifth is held out, or the files that `held_out` names.
    """
    papers = all(_first_present(dataset, (name,)) for name in ("trainval", "test"))
    if use_test and papers and not (train or val):
        train, val = "trainval", "test"
    trained = named_split(dataset, train) if train else usual_training_split(dataset)
    if not is_labelled(trained.examples):
        raise UserError(
            f"{dataset.path}: {trained.name} has no labelled object. See the check command."
        )
    if not val:
        # val is a part of trainval, so it cannot score a model that was asked to train on both.
        val = _first_present(dataset, ("test",) if train == "trainval" else _SCORED)
        if not val or set(trained.examples) <= set(dataset.splits[val]):
            val = HELD_OUT
    if val != HELD_OUT:
        scored = named_split(dataset, val)
    elif held_out is None:
        scored = Split(val, _draw_fifth(trained.examples, seed))
    else:
        names = set(held_out)
        scored = Split(val, [example for example in trained.examples if example.file_name in names])

    rest = _without(trained.examples, scored.examples)
    if not rest:
        raise UserError(
            f"{dataset.path}: no image of {trained.name} is left once {val} is set aside"
        )
    left_out = len(trained.examples) - len(rest)
    return Split(
        f"{trained.name}, less {left_out} in {val}" if left_out else trained.name, rest
    ), scored


def _first_present(dataset: Dataset, names: tuple[str, ...]) -> str | None:
    return next((name for name in names if is_labelled(dataset.splits.get(name, []))), None)


def _draw_fifth(examples: list[Example], seed: int) -> list[Example]:
    """Draws by content, so that copies of an image stay on one side."""
    lots = [hashlib.sha256(b"%d " % seed + e.image.fingerprint()).digest() for e in examples]
    distinct = sorted(set(lots))
    drawn = set(distinct[: max(round(len(distinct) / 5), 1)])
    return [example for example, lot in zip(examples, lots, strict=True) if lot in drawn]


def _without(examples: list[Example], others: list[Example]) -> list[Example]:
    """Leaves out `others` and their copies. Only files of the same size are read."""
    shared = {e.image.length for e in examples} & {other.image.length for other in others}
    taken = {other.image.fingerprint() for other in others if other.image.length in shared}
    return [
        e for e in examples if e.image.length not in shared or e.image.fingerprint() not in taken
    ]
