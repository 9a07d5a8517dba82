"""Detection ops in pure JAX, with static shapes. All work under `jit` and `vmap`."""

from detectors.ops.anchors import anchor_grid, anchor_sizes
from detectors.ops.boxes import (
    area,
    centres_and_sizes,
    ciou,
    clip,
    coverage,
    from_centres,
    giou,
    iou,
    pairwise,
)
from detectors.ops.coder import decode_boxes, encode_boxes, smooth_l1
from detectors.ops.convolution import conv
from detectors.ops.matching import (
    Matches,
    last_claims,
    match_by_overlap,
    match_by_shape,
    match_greedily,
)
from detectors.ops.pooling import max_pool, upsample
from detectors.ops.roi import pyramid_roi_align, roi_align, roi_pool
from detectors.ops.sampling import Sample, sample_balanced
from detectors.ops.suppression import multiclass_nms, nms
from detectors.ops.voting import vote_boxes

__all__ = [
    "Matches",
    "Sample",
    "anchor_grid",
    "anchor_sizes",
    "area",
    "centres_and_sizes",
    "ciou",
    "clip",
    "conv",
    "coverage",
    "decode_boxes",
    "encode_boxes",
    "from_centres",
    "giou",
    "iou",
    "last_claims",
    "match_by_overlap",
    "match_by_shape",
    "match_greedily",
    "max_pool",
    "multiclass_nms",
    "nms",
    "pairwise",
    "pyramid_roi_align",
    "roi_align",
    "roi_pool",
    "sample_balanced",
    "smooth_l1",
    "upsample",
    "vote_boxes",
]
