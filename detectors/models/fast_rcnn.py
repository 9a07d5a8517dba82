"""Fast R-CNN (Girshick, 2015), and the two before it: SPP-net and R-CNN. All are given proposals.

Axes: n images, r RoIs.
"""

from collections.abc import Sequence
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from detectors import ops
from detectors.config import base_config
from detectors.errors import UserError
from detectors.models.rcnn.base import HEAD_LOSS, Parts, RoiDetector
from detectors.nets import imagenet
from detectors.nets.layers import Map
from detectors.nets.resnet import ResNet
from detectors.nets.vgg import Vgg16

SVM_LOSS = {"svm_c": 1e-3, "svm_negative_iou": 0.3, "ridge": 1000.0, "ridge_iou": 0.6}

_PYRAMID = (1, 2, 3, 6)
_CONTEXT = 16 / 227  # of a warped crop's side, all round the proposal
_CHUNK_PIXELS = 2**20  # of the crops that go through the network at once


def fast_rcnn_config() -> ConfigDict:
    return _config(FastRcnn, {"background_iou": 0.1})


def sppnet_config() -> ConfigDict:
    return _config(SppNet, {"background_iou": 0.1})


def rcnn_config() -> ConfigDict:
    return _config(Rcnn, {})


def _config(detector: type[RoiDetector], loss: dict[str, float]) -> ConfigDict:
    with_svms = detector is not FastRcnn
    loss = HEAD_LOSS | loss | (SVM_LOSS | {"box": 0.0} if with_svms else {})
    config = base_config(detector.config_section(), loss)
    config.data.update(image_size=600, resize="short_side")
    config.detect.update(min_score=0.01, nms_iou=0.3)
    if with_svms:
        svms = {"name": "svms", "train.method": "refit", "model.scoring": "svm"}
        config.stages = ({"name": "fine-tuning"}, svms)
    return config


class FastRcnn(RoiDetector):
    """One pass over the image, RoI pooling, and a softmax trained together with box regression."""


class SppNet(RoiDetector):
    """Each proposal is pooled from the last map into 1, 4, 9 and 36 bins (He et al., 2014)."""

    def __post_init__(self) -> None:
        _refuse_fpn(self)
        super().__post_init__()

    @nn.nowrap
    def described(self, parts: Parts, maps: Sequence[Map], rois: Float[Array, "n r 4"]) -> Map:
        finest, [stride] = _PYRAMID[-1], self.strides
        bins = jax.vmap(lambda x, boxes: ops.roi_pool(x, boxes, finest, stride))(maps[0], rois)
        count, channels = bins.shape[0] * bins.shape[1], bins.shape[-1]
        # A coarser bin is exactly the union of finer ones.
        levels = [
            bins.reshape(count, side, finest // side, side, finest // side, channels).max((2, 4))
            for side in _PYRAMID
        ]
        return parts.box_head(jnp.concatenate([x.reshape(count, 1, 1, -1) for x in levels], -1))


class Rcnn(RoiDetector):
    """Each proposal is warped to a square, and goes through the network (Girshick et al., 2014)."""

    crop_side: int = 224

    def __post_init__(self) -> None:
        _refuse_fpn(self)
        self.check_positive("crop_side")
        super().__post_init__()

    @nn.nowrap
    def shared_maps(self, parts: Parts, pixels: Map) -> list[Map]:
        return [pixels]

    @nn.nowrap
    def described(self, parts: Parts, maps: Sequence[Map], rois: Float[Array, "n r 4"]) -> Map:
        def describe(backbone: Vgg16 | ResNet, rois: Array) -> Array:
            crops = jax.vmap(jax.vmap(self._warped, (None, 0)))(maps[0], rois)
            x = backbone(crops.reshape(-1, *crops.shape[2:]))[-1]
            if isinstance(backbone, ResNet):
                return x.mean(axis=(1, 2)).reshape(*rois.shape[:2], -1)
            return self.vgg_head(backbone, ops.max_pool(x, 2, 2)).reshape(*rois.shape[:2], -1)

        images, count, _ = rois.shape
        chunks = -(-images * count * self.crop_side**2 // _CHUNK_PIXELS)
        if self.is_initializing() or self.has_rng("dropout"):  # training keeps them all anyway
            features = describe(parts.backbone, rois)
        else:
            backbone, variables = parts.backbone.unbind()
            padded = jnp.pad(rois, ((0, 0), (0, -count % chunks), (0, 0)))
            each: Any = jax.lax.map(
                lambda chunk: backbone.apply(variables, chunk, method=describe),
                padded.reshape(images, chunks, -1, 4).swapaxes(0, 1),
            )
            features = each.swapaxes(0, 1).reshape(images, -1, each.shape[-1])[:, :count]
        return features.reshape(images * count, 1, 1, -1)

    @nn.nowrap
    def _warped(self, pixels: Array, box: Array) -> Array:
        """What lies outside the image takes the mean colour."""
        side, mean = self.crop_side, jnp.asarray(imagenet.MEAN, pixels.dtype)
        corner, size = box[1::-1], jnp.maximum(box[:1:-1] - box[1::-1], 1)
        scale = side * (1 - 2 * _CONTEXT) / size
        shift = side * _CONTEXT - corner * scale
        crop = jax.image.scale_and_translate(
            pixels - mean, (side, side, 3), (0, 1), scale, shift, "linear"
        )
        return crop.astype(pixels.dtype) + mean


def _refuse_fpn(detector: RoiDetector) -> None:
    if detector.fpn or detector.pooling != "max":
        raise UserError(f"model.fpn and model.pooling are not for a {type(detector).__name__}")
