"""What the R-CNN family shares: proposals are described by features, classified and corrected.

Axes: n images, p proposals, r RoIs, d features.
"""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import ClassVar, NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from detectors import ops
from detectors.errors import UserError
from detectors.models.detector import (
    Detector,
    Images,
    Losses,
    Mean,
    Objects,
    Variables,
    Windows,
    whole,
)
from detectors.models.rcnn import roi_head
from detectors.models.rcnn.rpn import Proposals
from detectors.models.rcnn.styles import STYLES
from detectors.nets import imagenet
from detectors.nets.fpn import Fpn
from detectors.nets.layers import Map, scaled
from detectors.nets.resnet import ResNet
from detectors.nets.vgg import ReluConv, Vgg16
from detectors.structures import Batch, Canvas, Detections

HEAD_LOSS = {
    "classes": 1.0,
    "box": 1.0,
    "box_knee": 1.0,
    "foreground_iou": 0.5,
    "background_iou": 0.0,
}

Given = Float[Array, "n p 4"] | None  # proposals that come with the images

_BACKBONES: dict[str, Callable[..., Vgg16 | ResNet]] = {
    "vgg16": Vgg16,
    "resnet18": partial(ResNet, 18),
    "resnet50": partial(ResNet, 50),
}
_PYRAMID_STRIDES = (4, 8, 16, 32, 64)
_POOLED_SIDE = 7


class DenseLayers(nn.Module):
    features: int

    @nn.compact
    def __call__(self, x: Map) -> Map:
        init = nn.initializers.variance_scaling(1, "fan_in", "uniform")
        x = ReluConv(self.features, x.shape[1], padding=0, kernel_init=init, name="fc6")(x)
        return ReluConv(self.features, kernel_init=init, name="fc7")(x)


class Parts(NamedTuple):
    """A part that a form never calls has no weights."""

    backbone: Vgg16 | ResNet
    fpn: Fpn
    box_head: DenseLayers
    classifier: roi_head.RoiClassifier


class RoiDetector(Detector):
    """As it stands, Fast R-CNN. The others replace `proposed`, `shared_maps` or `described`."""

    canvas: Canvas = Canvas(600, 600)
    backbone: str = "vgg16"
    fpn: bool = False
    width: float = 1.0
    head_width: float = 1.0
    style: str = "caffe"
    pooling: str = "max"
    stage4_side: int = 2 * _POOLED_SIDE  # of the features that a ResNet's last stage gets
    dropout: float = 0.5
    scoring: str = "softmax"
    roi_samples: int = 128
    train_proposals: int = 2_000
    test_proposals: int = 2_000

    CONVENTIONS = ("style",)
    CAPS: ClassVar[tuple[str, ...]] = ("test_proposals",)

    def __post_init__(self) -> None:
        self.check_choice("backbone", _BACKBONES)
        self.check_choice("style", STYLES)
        self.check_choice("pooling", ("max", "align"))
        self.check_choice("scoring", ("softmax", "svm"))
        self.check_positive("width", "head_width", "stage4_side", "roi_samples")
        self.check_positive("train_proposals", "test_proposals")
        if self.fpn and (self.backbone == "vgg16" or self.pooling == "max"):
            raise UserError("model.fpn needs a ResNet as model.backbone, and model.pooling=align")
        if not 0 <= self.dropout < 1:
            raise UserError("model.dropout must be from 0 to below 1")
        super().__post_init__()

    @property
    def canvas_multiple(self) -> int:
        return 1

    @property
    def proposal_counts(self) -> tuple[int, int]:
        return self.train_proposals, self.test_proposals

    @property
    def strides(self) -> tuple[int, ...]:
        return _PYRAMID_STRIDES if self.fpn else (16,)

    @nn.compact
    def _parts(self) -> Parts:
        return Parts(
            _BACKBONES[self.backbone](width=self.width, name="backbone"),
            Fpn(scaled(256, self.head_width), name="fpn"),
            DenseLayers(scaled(1024 if self.fpn else 4096, self.head_width), name="box_head"),
            roi_head.RoiClassifier(self.num_classes, name="classifier"),
        )

    def __call__(self, images: Images) -> tuple[Proposals, roi_head.RoiOutputs]:
        return self._both_stages(images, whole(images), None)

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
        if any(self.proposal_counts):
            raise UserError(f"a {type(self).__name__} needs proposals, which no network holds")
        return self.detect_among(images, windows, None, min_score, nms_iou, max_detections)

    def detect_among(
        self,
        images: Images,
        windows: Windows,
        given: Given,
        min_score: ArrayLike,
        nms_iou: ArrayLike,
        max_detections: int,
    ) -> Detections:
        proposals, (logits, deltas) = self._both_stages(images, windows, given)
        scores = (jax.nn.sigmoid if self.scoring == "svm" else jax.nn.softmax)(logits)
        limits = min_score, nms_iou, max_detections
        each_image = jax.vmap(partial(roi_head.roi_detections, limits=limits))
        return each_image(scores, deltas, proposals, windows)

    def loss(self, batch: Batch, step: Array, hyper: Mapping[str, Array]) -> Losses:
        parts, objects, windows = self._parts(), Objects.of(batch), batch.windows
        maps = self.shared_maps(parts, self._pixels(batch.images, windows))
        keys = jax.random.split(self.make_rng("dropout"), len(windows))
        proposals, terms = self.proposed_in_training(maps, batch, hyper)
        sample = partial(roi_head.sample_rois, count=self.roi_samples, hyper=hyper)
        targets = jax.vmap(sample)(keys, proposals, objects)
        outputs = parts.classifier(self.described(parts, maps, targets.boxes), len(windows))
        own_terms, diagnostics = roi_head.roi_losses(outputs, targets, hyper["box_knee"])
        proposed = Mean(targets.proposed.sum(), objects.valid.any(axis=1).sum())
        return Losses(
            {key: Mean(hyper[key] * x.total, x.size) for key, x in (own_terms | terms).items()},
            diagnostics | {"foreground_proposals": proposed},
        )

    def features(self, images: Images, windows: Windows, rois: Array) -> Float[Array, "n r d"]:
        """What the last layers see."""
        parts = self._parts()
        maps = self.shared_maps(parts, self._pixels(images, windows))
        return self.described(parts, maps, rois).reshape(*rois.shape[:2], -1)

    @nn.nowrap
    def refitted(
        self,
        variables: Variables,
        images: Sequence[Batch],
        hyper: Mapping[str, float],
        progress: Path,
        save_seconds: float,
    ) -> Variables:
        from detectors.models.rcnn import linear  # scikit-learn is slow to import

        if self.scoring != "svm" or "svm_c" not in hyper:
            raise UserError("train.method=refit is for R-CNN and SPP-net, with model.scoring=svm")
        describe = partial(
            jax.jit(partial(self.apply, method="features")), jax.device_put(variables)
        )
        heads = linear.fit_heads(describe, images, self.num_classes, hyper, progress, save_seconds)
        return variables | {"params": variables["params"] | {"classifier": heads}}

    @nn.nowrap
    def proposed(
        self, maps: Sequence[Map], images: Images, windows: Windows, given: Given
    ) -> Proposals:
        """Where only shapes are wanted, and none is `given`, each is the whole image."""
        boxes = jnp.repeat(windows[:, None], self.test_proposals, 1) if given is None else given
        valid = ops.area(boxes) > 0
        return Proposals(jnp.where(valid[..., None], boxes, 0), valid)

    @nn.nowrap
    def proposed_in_training(
        self, maps: Sequence[Map], batch: Batch, hyper: Mapping[str, Array]
    ) -> tuple[Proposals, dict[str, Mean]]:
        """With the unweighted loss terms of whatever proposed them."""
        return self.proposed(maps, batch.images, batch.windows, batch.proposals), {}

    @nn.nowrap
    def shared_maps(self, parts: Parts, pixels: Map) -> list[Map]:
        if self.fpn:
            return parts.fpn(parts.backbone(pixels))
        if isinstance(parts.backbone, ResNet):
            return parts.backbone(pixels, stages=3)[-1:]
        return parts.backbone(pixels)[-1:]

    @nn.nowrap
    def described(self, parts: Parts, maps: Sequence[Map], rois: Float[Array, "n r 4"]) -> Map:
        """One cell for each RoI of each image."""
        x = jax.vmap(self._pool)(maps, rois)
        x = x.reshape(-1, *x.shape[2:])
        if self.fpn:
            return parts.box_head(x)
        if isinstance(parts.backbone, ResNet):
            return parts.backbone.stage(x, 4).mean(axis=(1, 2), keepdims=True)
        return self.vgg_head(parts.backbone, x)

    @nn.nowrap
    def vgg_head(self, backbone: Vgg16, x: Map) -> Map:
        features = scaled(4096, self.head_width)
        return backbone.dense_layers(x, features, self.dropout, size=x.shape[1], padding=0)

    @nn.nowrap
    def _both_stages(
        self, images: Images, windows: Windows, given: Given
    ) -> tuple[Proposals, roi_head.RoiOutputs]:
        parts = self._parts()
        maps = self.shared_maps(parts, self._pixels(images, windows))
        proposals = self.proposed(maps, images, windows, given)
        return proposals, parts.classifier(
            self.described(parts, maps, proposals.boxes), len(images)
        )

    @nn.nowrap
    def _pixels(self, images: Images, windows: Windows) -> Map:
        # Padding takes the mean colour, which is what a convolution's own zeros stand for.
        x1, y1, x2, y2 = jnp.unstack(windows[:, None, None, None], axis=-1)
        rows, columns = jnp.arange(images.shape[1])[:, None, None], jnp.arange(images.shape[2])
        inside = (rows >= y1) & (rows < y2) & (columns[:, None] >= x1) & (columns[:, None] < x2)
        return jnp.where(inside, images / 255, jnp.asarray(imagenet.MEAN)).astype(self.dtype)

    @nn.nowrap
    def _pool(self, maps: Sequence[Array], rois: Float[Array, "r 4"]) -> Array:
        side = _POOLED_SIDE if self.fpn or self.backbone == "vgg16" else self.stage4_side
        if self.pooling == "max":
            return ops.roi_pool(maps[0], rois, side, self.strides[0])
        # A box of 224 pixels reads stride 16 (Lin et al., equation 1). None reads stride 64.
        maps, strides = maps[:4], self.strides[:4]
        levels = jnp.floor(2 + jnp.log2(jnp.sqrt(ops.area(rois)) / 224) + 1e-6)
        levels = jnp.clip(levels, 0, len(maps) - 1).astype(jnp.int32)
        aligned = STYLES[self.style].aligned
        return ops.pyramid_roi_align(maps, rois, levels, side, strides, 2, aligned)
