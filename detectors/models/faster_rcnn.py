"""Faster R-CNN (Ren et al., 2015): on VGG16, on a ResNet's C4, or with an FPN."""

from collections.abc import Mapping, Sequence

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array
from ml_collections import ConfigDict

from detectors import ops
from detectors.config import base_config
from detectors.errors import UserError
from detectors.models.detector import Images, Mean, Objects, Windows
from detectors.models.rcnn.base import HEAD_LOSS, Given, RoiDetector
from detectors.models.rcnn.rpn import Anchors, Proposals, Rpn
from detectors.models.rcnn.styles import STYLES
from detectors.nets.layers import Map, scaled
from detectors.structures import Batch

PAPER_LOSS = HEAD_LOSS | {
    **{"rpn_objectness": 1.0, "rpn_box": 1.0},
    **{"rpn_knee": 1 / 9, "rpn_positive_iou": 0.7, "rpn_negative_iou": 0.3},
}

TORCHVISION_FPN = {
    **{"name": f"{__name__}:FasterRcnn", "backbone": "resnet50", "fpn": True},
    **{"style": "torchvision", "pooling": "align", "anchor_scales": (32, 64, 128, 256, 512)},
    **{"roi_samples": 512, "train_candidates": 2000},
    **{"test_candidates": 1000, "test_proposals": 1000},
}

_RPN_FEATURES = {"vgg16": 512, "resnet18": 256, "resnet50": 1024}


def faster_rcnn_config() -> ConfigDict:
    config = base_config(FasterRcnn.config_section(), PAPER_LOSS)
    config.data.update(image_size=600, resize="short_side")
    config.detect.update(min_score=0.05, nms_iou=0.3)
    return config


class FasterRcnn(RoiDetector):
    """The defaults are the paper's. docs/detectors.md explains each field."""

    anchor_scales: tuple[float, ...] = (128, 256, 512)
    anchor_ratios: tuple[float, ...] = (0.5, 1, 2)
    rpn_samples: int = 256
    train_candidates: int = 12_000
    test_candidates: int = 6_000
    test_proposals: int = 300
    proposal_iou: float = 0.7
    rpn_without: str = "nothing"  # or its scores or its boxes, as in the paper's ablation
    given_proposals: bool = False  # in place of the RPN's, as in step 2 of alternating training

    CAPS = ("test_candidates", "test_proposals")

    def __post_init__(self) -> None:
        self.check_choice("rpn_without", ("nothing", "scores", "boxes"))
        self.check_positive("anchor_scales", "anchor_ratios", "proposal_iou")
        self.check_positive("rpn_samples", "train_candidates", "test_candidates")
        super().__post_init__()
        if not self.anchor_ratios or not self.anchor_scales:
            raise UserError("model.anchor_scales and model.anchor_ratios need a number each")
        if len(self.anchor_scales) % len(self.strides):
            raise UserError("model.anchor_scales: an FPN's five levels must share them evenly")

    @property
    def proposal_counts(self) -> tuple[int, int]:
        return super().proposal_counts if self.given_proposals else (0, 0)

    @nn.compact
    def _rpn(self) -> Rpn:
        features = scaled(256 if self.fpn else _RPN_FEATURES[self.backbone], self.head_width)
        shapes = len(self.anchor_ratios) * len(self.anchor_scales) // len(self.strides)
        style = STYLES[self.style]
        return Rpn(features, shapes, style, self.proposal_iou, self.rpn_without, name="rpn")

    @nn.nowrap
    def proposed(
        self, maps: Sequence[Map], images: Images, windows: Windows, given: Given
    ) -> Proposals:
        if given is not None:
            return super().proposed(maps, images, windows, given)
        counts = self.test_candidates, self.test_proposals
        return self._rpn().propose(maps, self._anchors(maps, images), windows, *counts)

    @nn.nowrap
    def proposed_in_training(
        self, maps: Sequence[Map], batch: Batch, hyper: Mapping[str, Array]
    ) -> tuple[Proposals, dict[str, Mean]]:
        if self.given_proposals:
            return super().proposed_in_training(maps, batch, hyper)
        rpn, inputs = self._rpn(), (maps, self._anchors(maps, batch.images), batch.windows)
        return (
            rpn.propose(*inputs, self.train_candidates, self.train_proposals),
            rpn.loss(*inputs, Objects.of(batch), self.rpn_samples, hyper),
        )

    @nn.nowrap
    def concern(self, diagnostics: Mapping[str, float]) -> str | None:
        if diagnostics.get("foreground_proposals") != 0:
            return None
        return (
            "the RPN proposes no box that overlaps an object. If this lasts, fit "
            "model.anchor_scales to the objects, or lower optimizer.learning_rate."
        )

    @nn.nowrap
    def _anchors(self, maps: Sequence[Map], images: Images) -> Anchors:
        style, levels = STYLES[self.style], []
        scales = np.reshape(self.anchor_scales, (len(maps), -1)).tolist()
        for x, own_scales, stride in zip(maps, scales, self.strides, strict=True):
            _, rows, columns, _ = x.shape
            steps = (images.shape[2] // columns, images.shape[1] // rows)
            spacing = jnp.asarray(steps if style.whole_strides else stride)
            sizes = style.anchor_sizes(own_scales, self.anchor_ratios)
            grid = ops.anchor_grid(sizes, rows, columns, spacing, style.anchor_offset)
            levels.append(grid.reshape(-1, 4))
        return levels
