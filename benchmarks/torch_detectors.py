"""torchvision's detectors, with the settings of our experiments."""

import torchvision
from torch import Tensor, nn
from torchvision.models import detection

from benchmarks.cases import NetworkCase


class RoiPool(torchvision.ops.MultiScaleRoIAlign):
    """torchvision's Faster R-CNN insists on that base class."""

    def forward(self, maps: dict[str, Tensor], boxes: list[Tensor], _: object) -> Tensor:
        return torchvision.ops.roi_pool(maps["0"], boxes, 7, 1 / 16)


def build(case: NetworkCase) -> nn.Module:
    outputs = case.num_classes + 1
    if case.model == "ssd300_voc":
        return detection.ssd300_vgg16(weights_backbone=None, num_classes=outputs)
    sizes = {"min_size": min(case.canvas), "max_size": max(case.canvas)}
    if case.model == "faster_rcnn_r50_fpn_coco":
        backbone = detection.backbone_utils.resnet_fpn_backbone(
            backbone_name="resnet50", weights=None, trainable_layers=3
        )
        for name, buffer in backbone.named_buffers():
            if name.endswith("bn3.weight"):
                buffer.fill_(0.2)  # without real statistics, activations would overflow
        return detection.FasterRCNN(backbone, outputs, **sizes)
    backbone = torchvision.models.vgg16().features[:-1]
    backbone.out_channels = 512
    backbone[:10].requires_grad_(False)
    return detection.FasterRCNN(
        backbone,
        rpn_anchor_generator=detection.rpn.AnchorGenerator(),
        rpn_pre_nms_top_n_train=12_000,
        rpn_pre_nms_top_n_test=6_000,
        rpn_post_nms_top_n_test=300,
        box_roi_pool=RoiPool(["0"], 7, 2),
        box_head=detection.faster_rcnn.TwoMLPHead(512 * 7 * 7, 4096),
        box_predictor=detection.faster_rcnn.FastRCNNPredictor(4096, outputs),
        box_batch_size_per_image=128,
        box_nms_thresh=0.3,
        **sizes,
    )
