"""Faster R-CNN (Ren et al., 2015), trained end to end: on VGG16, on a ResNet's C4, or with an FPN.

Axes: n images, r RoIs.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from detectors import ops
from detectors.config import base_config
from detectors.errors import UserError
from detectors.models.detector import Detector, Images, Losses, Mean, Objects, Windows, whole
from detectors.models.rcnn import roi_head
from detectors.models.rcnn.rpn import Anchors, Proposals, Rpn
from detectors.models.rcnn.styles import STYLES
from detectors.nets import imagenet
from detectors.nets.fpn import Fpn
from detectors.nets.layers import Map, scaled
from detectors.nets.resnet import ResNet
from detectors.nets.vgg import ReluConv, Vgg16
from detectors.structures import Batch, Canvas, Detections

PAPER_LOSS = {
    **{"rpn_objectness": 1.0, "rpn_box": 1.0, "classes": 1.0, "box": 1.0},
    **{"rpn_knee": 1 / 9, "rpn_positive_iou": 0.7, "rpn_negative_iou": 0.3},
    **{"box_knee": 1.0, "foreground_iou": 0.5, "background_iou": 0.0},
}

TORCHVISION_FPN = {
    **{"name": f"{__name__}:FasterRcnn", "backbone": "resnet50", "fpn": True},
    **{"style": "torchvision", "pooling": "align", "anchor_scales": (32, 64, 128, 256, 512)},
    **{"roi_samples": 512, "train_candidates": 2000},
    **{"test_candidates": 1000, "test_proposals": 1000},
}

_BACKBONES: dict[str, Callable[..., Vgg16 | ResNet]] = {
    "vgg16": Vgg16,
    "resnet18": partial(ResNet, 18),
    "resnet50": partial(ResNet, 50),
}
_RPN_FEATURES = {"vgg16": 512, "resnet18": 256, "resnet50": 1024}
_PYRAMID_STRIDES = (4, 8, 16, 32, 64)
_POOLED_SIDE = 7


def faster_rcnn_config() -> ConfigDict:
    config = base_config(FasterRcnn.config_section(), PAPER_LOSS)
    config.data.update(image_size=600, resize="short_side")
    config.detect.update(min_score=0.05, nms_iou=0.3)
    return config


class FasterRcnn(Detector):
    """The defaults are the paper's. docs/detectors.md explains each field."""

    canvas: Canvas = Canvas(600, 600)
    backbone: str = "vgg16"
    fpn: bool = False
    width: float = 1.0
    head_width: float = 1.0
    style: str = "caffe"
    anchor_scales: tuple[float, ...] = (128, 256, 512)
    anchor_ratios: tuple[float, ...] = (0.5, 1, 2)
    pooling: str = "max"
    dropout: float = 0.5
    rpn_samples: int = 256
    roi_samples: int = 128
    train_candidates: int = 12_000
    train_proposals: int = 2_000
    test_candidates: int = 6_000
    test_proposals: int = 300
    proposal_iou: float = 0.7

    CONVENTIONS = ("style",)
    CAPS = ("test_candidates", "test_proposals")

    def __post_init__(self) -> None:
        self.check_choice("backbone", _BACKBONES)
        self.check_choice("style", STYLES)
        self.check_choice("pooling", ("max", "align"))
        self.check_positive("width", "head_width", "anchor_scales", "anchor_ratios", "proposal_iou")
        self.check_positive("rpn_samples", "train_candidates", "train_proposals")
        self.check_positive("roi_samples", "test_candidates", "test_proposals")
        if self.fpn and (self.backbone == "vgg16" or self.pooling == "max"):
            raise UserError("model.fpn needs a ResNet as model.backbone, and model.pooling=align")
        if not self.anchor_ratios or not self.anchor_scales:
            raise UserError("model.anchor_scales and model.anchor_ratios need a number each")
        if len(self.anchor_scales) % len(self.strides):
            raise UserError("model.anchor_scales: an FPN's five levels must share them evenly")
        if not 0 <= self.dropout < 1:
            raise UserError("model.dropout must be from 0 to below 1")
        super().__post_init__()

    @property
    def canvas_multiple(self) -> int:
        return 1

    @property
    def strides(self) -> tuple[int, ...]:
        return _PYRAMID_STRIDES if self.fpn else (16,)

    @nn.compact
    def _parts(self) -> "_Parts":
        backbone = _BACKBONES[self.backbone](width=self.width, name="backbone")
        features = scaled(256 if self.fpn else _RPN_FEATURES[self.backbone], self.head_width)
        shapes = len(self.anchor_ratios) * len(self.anchor_scales) // len(self.strides)
        return _Parts(
            backbone,
            Fpn(features, name="fpn"),
            Rpn(features, shapes, STYLES[self.style], self.proposal_iou, name="rpn"),
            _DenseLayers(scaled(1024, self.head_width), name="box_head"),
            roi_head.RoiClassifier(self.num_classes, name="classifier"),
        )

    def __call__(self, images: Images) -> tuple[Proposals, roi_head.RoiOutputs]:
        return self._both_stages(images, whole(images))

    def detect(
        self, images: Images, min_score: ArrayLike, nms_iou: ArrayLike, max_detections: int
    ) -> Detections:
        return self.detect_in(images, whole(images), min_score, nms_iou, max_detections)

    def detect_in(
        self,
        images: Images,
        windows: Windows,
        min_score: ArrayLike,
        nms_iou: ArrayLike,
        max_detections: int,
    ) -> Detections:
        proposals, outputs = self._both_stages(images, windows)
        limits = min_score, nms_iou, max_detections
        each_image = jax.vmap(lambda a, b, c: roi_head.roi_detections(a, b, c, *limits))
        return each_image(outputs, proposals, windows)

    def loss(self, batch: Batch, step: Array, hyper: Mapping[str, Array]) -> Losses:
        parts, objects, windows = self._parts(), Objects.of(batch), batch.windows
        maps = self._maps(parts, batch.images, windows)
        anchors = self._anchors(maps, batch.images)
        proposals = parts.rpn.propose(
            maps, anchors, windows, self.train_candidates, self.train_proposals
        )
        keys = jax.random.split(self.make_rng("dropout"), len(windows))
        sample = partial(roi_head.sample_rois, count=self.roi_samples, hyper=hyper)
        targets = jax.vmap(sample)(keys, proposals, objects)
        outputs = self._classify(parts, maps, targets.boxes)
        terms, diagnostics = roi_head.roi_losses(outputs, targets, hyper["box_knee"])
        terms |= parts.rpn.loss(maps, anchors, windows, objects, self.rpn_samples, hyper)
        proposed = Mean(targets.proposed.sum(), objects.valid.any(axis=1).sum())
        return Losses(
            {name: Mean(hyper[name] * total, size) for name, (total, size) in terms.items()},
            diagnostics | {"foreground_proposals": proposed},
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
    def _both_stages(
        self, images: Images, windows: Windows
    ) -> tuple[Proposals, roi_head.RoiOutputs]:
        parts = self._parts()
        maps = self._maps(parts, images, windows)
        proposals = parts.rpn.propose(
            maps, self._anchors(maps, images), windows, self.test_candidates, self.test_proposals
        )
        return proposals, self._classify(parts, maps, proposals.boxes)

    @nn.nowrap
    def _maps(self, parts: "_Parts", images: Images, windows: Windows) -> list[Map]:
        # Padding takes the mean colour, which is what a convolution's own zeros stand for.
        x1, y1, x2, y2 = jnp.unstack(windows[:, None, None, None], axis=-1)
        rows, columns = jnp.arange(images.shape[1])[:, None, None], jnp.arange(images.shape[2])
        inside = (rows >= y1) & (rows < y2) & (columns[:, None] >= x1) & (columns[:, None] < x2)
        pixels = jnp.where(inside, images / 255, jnp.asarray(imagenet.MEAN)).astype(self.dtype)
        if self.fpn:
            return parts.fpn(parts.backbone(pixels))
        if isinstance(parts.backbone, ResNet):
            return parts.backbone(pixels, stages=3)[-1:]
        return parts.backbone(pixels)[-1:]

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

    @nn.nowrap
    def _classify(
        self, parts: "_Parts", maps: Sequence[Map], rois: Float[Array, "n r 4"]
    ) -> roi_head.RoiOutputs:
        x = jax.vmap(self._pool)(maps, rois)
        x = x.reshape(-1, *x.shape[2:])
        if self.fpn:
            x = parts.box_head(x)
        elif isinstance(parts.backbone, ResNet):
            x = parts.backbone.stage(x, 4).mean(axis=(1, 2), keepdims=True)
        else:
            features = scaled(4096, self.head_width)
            x = parts.backbone.dense_layers(x, features, self.dropout, size=_POOLED_SIDE, padding=0)
        return parts.classifier(x, len(rois))

    @nn.nowrap
    def _pool(self, maps: Sequence[Array], rois: Float[Array, "r 4"]) -> Array:
        # A ResNet's last stage halves the side.
        side = _POOLED_SIDE if self.fpn or self.backbone == "vgg16" else 2 * _POOLED_SIDE
        if self.pooling == "max":
            return ops.roi_pool(maps[0], rois, side, self.strides[0])
        # A box of 224 pixels reads stride 16 (Lin et al., equation 1). None reads stride 64.
        maps, strides = maps[:4], self.strides[:4]
        levels = jnp.floor(2 + jnp.log2(jnp.sqrt(ops.area(rois)) / 224) + 1e-6)
        levels = jnp.clip(levels, 0, len(maps) - 1).astype(jnp.int32)
        aligned = STYLES[self.style].aligned
        return ops.pyramid_roi_align(maps, rois, levels, side, strides, 2, aligned)


class _DenseLayers(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Map) -> Map:
        init = nn.initializers.variance_scaling(1, "fan_in", "uniform")
        x = ReluConv(self.features, _POOLED_SIDE, padding=0, kernel_init=init, name="fc6")(x)
        return ReluConv(self.features, kernel_init=init, name="fc7")(x)


class _Parts(NamedTuple):
    """A part that a form never calls has no weights."""

    backbone: Vgg16 | ResNet
    fpn: Fpn
    rpn: Rpn
    box_head: _DenseLayers
    classifier: roi_head.RoiClassifier
