"""Proposals as data, for the detectors that make none: from selective search, or from an RPN."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from detectors.ahead import mapped_ahead
from detectors.console import progress_bar, say
from detectors.data.images import ImageFile, Pixels
from detectors.data.placement import Boxes
from detectors.data.records import Example
from detectors.data.selective_search import SelectiveSearch
from detectors.engine.loading import load
from detectors.errors import UserError

Proposer = Callable[[ImageFile | Pixels], Boxes]  # best first, in the image's own pixels


def proposer(source: Any, count: int) -> Proposer:
    """`source` names selective search, or is a Faster R-CNN or the path of one."""
    if source == "":
        raise UserError("this model learnt from an RPN's proposals: give --proposals-from that RPN")
    if search := isinstance(source, str) and SelectiveSearch.named(source):
        return lambda image: search(image)[:count]
    model = load(source) if isinstance(source, str) else source
    if any(model.detector.proposal_counts) or "test_proposals" not in model.detector.CAPS:
        raise UserError(f"{source} has no RPN to take proposals from")
    model = model.adjusted(proposals=count)
    return lambda image: np.asarray(model.predict(image)[0].proposals)


def with_proposals(
    examples: Sequence[Example], source: str, count: int, workers: int
) -> list[Example]:
    say(f"Proposals come from {source}")
    found = mapped_ahead(proposer(source, count), (example.image for example in examples), workers)
    with progress_bar() as bar:
        pairs = bar.track(zip(examples, found, strict=True), len(examples), description="proposals")
        return [replace(example, proposals=boxes) for example, boxes in pairs]
