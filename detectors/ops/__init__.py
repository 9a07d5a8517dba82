"""Detection ops in pure JAX, with static shapes. All work under `jit` and `vmap`."""

from detectors.ops.anchors import anchor_grid, anchor_sizes
from detectors.ops.boxes import area, centres_and_sizes, ciou, from_centres, giou, iou, pairwise
from detectors.ops.coder import decode_boxes, encode_boxes
from detectors.ops.convolution import conv
from detectors.ops.matching import Matches, last_claims, match_by_overlap, match_by_shape
from detectors.ops.pooling import max_pool, upsample
from detectors.ops.suppression import multiclass_nms, nms

__all__ = [
    "Matches",
    "anchor_grid",
    "anchor_sizes",
    "area",
    "centres_and_sizes",
    "ciou",
    "conv",
    "decode_boxes",
    "encode_boxes",
    "from_centres",
    "giou",
    "iou",
    "last_claims",
    "match_by_overlap",
    "match_by_shape",
    "max_pool",
    "multiclass_nms",
    "nms",
    "pairwise",
    "upsample",
]
