"""R-CNN's last layers: for each class a linear SVM, with hard-negative mining, and a ridge box fit.

They take the place of the softmax and of the regression layer, in the same variables.
"""

import time
import warnings
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import jax
import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import Ridge
from sklearn.svm import LinearSVC

from detectors import ops
from detectors.boxes import areas, intersections, overlaps
from detectors.console import progress_bar
from detectors.files import replacing
from detectors.models.rcnn.roi_head import BOX_WEIGHTS
from detectors.structures import Batch

Describe = Callable[[Any, Any, Any], Any]  # images, windows and boxes to features

_FEATURE_LENGTH = 20  # the mean that features are scaled to, so that one C suits all networks
_HARD, _EASY = -1.0, -1.2  # a negative joins above the first margin, and leaves below the second
_REFIT_AFTER = 2000  # new hard negatives
_MAX_ROWS = 20_000  # of each kind, for one class
_BOXES_PER_OBJECT = 16
_SHARPNESS = 3  # a margin of -1 then scores 0.05, and one of +1 scores 0.95

_encode = jax.jit(lambda targets, boxes: ops.encode_boxes(targets, boxes, BOX_WEIGHTS))


@dataclass
class _Class:
    """Each list is of blocks of rows."""

    positives: list[np.ndarray] = field(default_factory=list)
    negatives: list[np.ndarray] = field(default_factory=list)  # the first block has been fitted
    boxes: list[np.ndarray] = field(default_factory=list)  # features, then the four targets
    svm: list[np.ndarray] = field(default_factory=list)  # its weights and then its bias, if any

    def margins(self, features: np.ndarray) -> np.ndarray:
        return (
            features @ self.svm[0][:-1] + self.svm[0][-1] if self.svm else np.zeros(len(features))
        )

    def mine(self, negatives: np.ndarray, cost: float) -> None:
        if self.positives:
            self.negatives.append(negatives[self.margins(negatives) > _HARD])
            if not self.svm or sum(map(len, self.negatives[1:])) > _REFIT_AFTER:
                self.fit_svm(cost)

    def fit_svm(self, cost: float) -> None:
        if not any(map(len, self.negatives)):
            return
        positives, negatives = np.concatenate(self.positives), np.concatenate(self.negatives)
        svm = LinearSVC(
            C=cost, loss="hinge", class_weight={1: 2}, intercept_scaling=10, random_state=0
        )
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            svm.fit(np.vstack([positives, negatives]), [1] * len(positives) + [0] * len(negatives))
        self.svm = [np.append(svm.coef_, svm.intercept_).astype(np.float32)]
        margins = self.margins(negatives)
        hardest = np.argsort(-margins)[:_MAX_ROWS]
        self.negatives = [negatives[hardest[margins[hardest] > _EASY]]]


def fit_heads(
    describe: Describe,
    images: Sequence[Batch],
    num_classes: int,
    hyper: Mapping[str, float],
    progress: Path,
    save_seconds: float,
) -> dict[str, Any]:
    """Two passes: for the objects, which alone are positive, and then for the proposals."""
    classes, done, scale = _restored(progress, num_classes)
    saved_at = time.monotonic()
    with progress_bar() as bar:
        for step in bar.track(range(done, 2 * len(images)), description="fitting SVMs"):
            if step == len(images):
                blocks = [block for own in classes for block in own.positives]
                lengths = np.concatenate([np.linalg.norm(block, axis=1) for block in blocks])
                scale = _FEATURE_LENGTH / max(float(lengths.mean()), 1e-9)
                for block in blocks:
                    block *= scale
            batch: Any = images[step % len(images)]
            boxes = batch.boxes if step < len(images) else batch.proposals
            features = scale * np.asarray(
                describe(batch.images, batch.windows, boxes)[0], np.float32
            )
            if step < len(images):
                for label in np.unique(batch.labels[batch.valid]):
                    _add(
                        classes[label].positives,
                        features[(batch.valid & (batch.labels == label))[0]],
                    )
            else:
                _use_proposals(classes, batch, features, hyper, np.random.default_rng(step))
            if time.monotonic() - saved_at >= save_seconds:
                _save(progress, classes, step + 1, scale)
                saved_at = time.monotonic()
    return _as_layers(classes, scale, hyper)


def _use_proposals(
    classes: Sequence[_Class],
    batch: Any,
    features: np.ndarray,
    hyper: Mapping[str, float],
    rng: np.random.Generator,
) -> None:
    [proposals], [objects], [labels], [valid] = (
        batch.proposals,
        batch.boxes,
        batch.labels,
        batch.valid,
    )
    real, ious = areas(proposals) > 0, overlaps(proposals, objects) * valid
    in_crowd = intersections(proposals, objects[batch.crowd[0]]) > areas(proposals)[:, None] / 2
    nearest = ious.argmax(axis=1)
    targets = np.asarray(_encode(objects[nearest], proposals))
    for label, own in enumerate(classes):
        apart = (ious * (labels == label)).max(axis=1) < hyper["svm_negative_iou"]
        own.mine(features[real & apart & ~in_crowd.any(axis=1)], hyper["svm_c"])
    for row in np.flatnonzero(valid):
        close = np.flatnonzero((nearest == row) & (ious[:, row] > hyper["ridge_iou"]))
        close = rng.permutation(close)[:_BOXES_PER_OBJECT]
        _add(classes[labels[row]].boxes, np.hstack([features[close], targets[close]]))


def _add(blocks: list[np.ndarray], rows: np.ndarray) -> None:
    if len(rows) and sum(map(len, blocks)) < _MAX_ROWS:
        blocks.append(rows)


def _as_layers(
    classes: Sequence[_Class], scale: float, hyper: Mapping[str, float]
) -> dict[str, Any]:
    """Output 0 is the background's. A class without examples is never found."""
    depth = next(own.positives[0].shape[1] for own in classes if own.positives)
    scores = np.zeros((depth + 1, len(classes) + 1, 1), np.float32)
    deltas = np.zeros((depth + 1, len(classes) + 1, 4), np.float32)
    scores[-1] = -100
    for output, own in enumerate(classes, start=1):
        own.fit_svm(hyper["svm_c"])
        if own.svm:
            scores[:, output, 0] = _SHARPNESS * own.svm[0]
        if own.boxes:
            rows = np.concatenate(own.boxes)
            ridge = Ridge(hyper["ridge"]).fit(rows[:, :-4], rows[:, -4:])
            deltas[:, output] = np.vstack([ridge.coef_.T, ridge.intercept_])
    return {
        name: {"kernel": scale * x[:-1].reshape(1, 1, depth, -1), "bias": x[-1].ravel()}
        for name, x in (("classes", scores), ("boxes", deltas))
    }


def _save(path: Path, classes: Sequence[_Class], done: int, scale: float) -> None:
    blocks: dict[str, Any] = {
        f"{label} {kind} {number}": block
        for label, own in enumerate(classes)
        for kind, own_blocks in vars(own).items()
        for number, block in enumerate(own_blocks)
    }
    with replacing(path) as draft, draft.open("wb") as file:
        np.savez(file, state=[done, scale], **blocks)


def _restored(path: Path, num_classes: int) -> tuple[list[_Class], int, float]:
    classes = [_Class() for _ in range(num_classes)]
    if not path.exists():
        return classes, 0, 1.0
    with np.load(path) as stored:
        for key in stored.files[1:]:
            label, kind, _ = key.split()
            getattr(classes[int(label)], kind).append(stored[key])
        return classes, int(stored["state"][0]), float(stored["state"][1])
