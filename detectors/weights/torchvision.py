"""The state dicts of torchvision's `fasterrcnn_resnet50_fpn` and `ssd300_vgg16`."""

import numpy as np

from detectors.errors import UserError
from detectors.models.faster_rcnn import TORCHVISION_FPN
from detectors.models.ssd import TORCHVISION_SSD300
from detectors.nets.batch_norm import BatchNorm
from detectors.weights.bundle import Bundle
from detectors.weights.torch_names import RESNET, VGG, Tensors, as_variables

COCO_OUTPUTS = 90  # one for each id, used or not

_FASTER_RCNN = (
    (r"^backbone\.body\.", "backbone."),
    *RESNET,
    # The released file is older than the `.0`s in these names.
    (r"^backbone\.fpn\.inner_blocks\.(\d)(\.0)?", r"fpn.lateral\1"),
    (r"^backbone\.fpn\.layer_blocks\.(\d)(\.0)?", r"fpn.output\1"),
    (r"^rpn\.head\.conv(\.0\.0)?", "rpn.hidden"),
    (r"^rpn\.head\.cls_logits", "rpn.objectness"),
    (r"^rpn\.head\.bbox_pred", "rpn.boxes"),
    (r"^roi_heads\.box_head", "box_head"),
    (r"^roi_heads\.box_predictor\.cls_score", "classifier.classes"),
    (r"^roi_heads\.box_predictor\.bbox_pred", "classifier.boxes"),
)
_SSD = (
    *VGG,
    (r"^backbone\.scale_weight", "rescale.scale"),
    *((rf"^backbone\.extra\.0\.{2 * i - 1}\.", f"backbone.conv5_{i}.") for i in (1, 2, 3)),
    (r"^backbone\.extra\.0\.7\.1", "backbone.fc6"),
    (r"^backbone\.extra\.0\.7\.3", "backbone.fc7"),
    *(
        (rf"^backbone\.extra\.{block}\.{2 * i - 2}", f"conv{7 + block}_{i}")
        for block in (1, 2, 3, 4)
        for i in (1, 2)
    ),
)
_SSD_HEAD = "head.{}_head.module_list.{}.{}"


def as_bundle(tensors: Tensors, epsilon: float | None) -> Bundle:
    """With the settings that torchvision detects with. Classes are numbered from 1."""
    if "roi_heads.box_head.fc6.weight" in tensors:
        return _faster_rcnn(tensors, epsilon)
    if "backbone.scale_weight" in tensors:
        return _ssd(tensors)
    raise UserError(
        "expected a model that we exported, or torchvision's fasterrcnn_resnet50_fpn or "
        "ssd300_vgg16. An ImageNet classifier goes in init.backbone."
    )


def _faster_rcnn(tensors: Tensors, epsilon: float | None) -> Bundle:
    arrays = as_variables(tensors, _FASTER_RCNN)
    count = len(arrays["params", "classifier", "classes", "bias"]) - 1
    if epsilon is None:
        # No file states it. The released model has 0, and norms that count no batches.
        frozen = "backbone.body.bn1.num_batches_tracked" not in tensors
        released = "rpn.head.conv.weight" in tensors or (frozen and count == COCO_OUTPUTS)
        epsilon = 0 if released else BatchNorm.epsilon
    for (_, *layer, name), variance in arrays.items():
        if name == "variance":
            gain = np.sqrt((variance + BatchNorm.epsilon) / (variance + epsilon))
            arrays["params", *layer, "scale"] = gain * arrays["params", *layer, "scale"]
    model, classes = TORCHVISION_FPN, _numbered(count)
    return Bundle(arrays, model, classes, (800, 800), "short_side", 1333 / 800, 0.05, 0.5, 100)


def _ssd(tensors: Tensors) -> Bundle:
    """One convolution of ours gives a default box's deltas and then its logits."""
    merged = {key: x for key, x in tensors.items() if not key.startswith("head.")}
    for rung in range(6):
        for name in ("weight", "bias"):
            heads = [
                tensors[_SSD_HEAD.format(h, rung, name)] for h in ("regression", "classification")
            ]
            shapes, rest = len(heads[0]) // 4, heads[0].shape[1:]
            both = np.concatenate([x.reshape(shapes, -1, *rest) for x in heads], axis=1)
            merged[f"head{rung}.{name}"] = both.reshape(-1, *rest)
    arrays, classes = as_variables(merged, _SSD), _numbered(both.shape[1] - 5)
    return Bundle(arrays, TORCHVISION_SSD300, classes, (300, 300), "stretch", 1, 0.01, 0.45, 200)


def _numbered(count: int) -> tuple[str, ...]:
    return tuple(map(str, range(1, count + 1)))
