"""Faster R-CNN on ResNet-50, with its last stage as the head, by Detectron2's recipe for VOC.

    python launch.py --config experiments/faster_rcnn_r50_c4_voc.py

It needs accelerators, and has not been run at full length with this code. Detectron2 reports 80.3,
from another ImageNet ResNet than timm's.
"""

from ml_collections import ConfigDict

from detectors.models.faster_rcnn import faster_rcnn_config


def get_config() -> ConfigDict:
    config = faster_rcnn_config()
    config.model.update(backbone="resnet50", style="detectron2", pooling="align")
    config.model.update(anchor_scales=(32, 64, 128, 256, 512), roi_samples=512, test_proposals=1000)
    config.loss.update(rpn_knee=0.0, box_knee=0.0)
    config.init.backbone = "timm/" + config.model.get_oneway_ref("backbone") + ".a1_in1k"
    config.init.frozen = ("backbone/stem", "backbone/stage1", "backbone/*/norm")

    config.data.update(path="voc", use_test_split=True, image_size=800)
    config.data.augment.scale = (0.6, 1.0)
    config.detect.nms_iou = 0.5

    config.train.update(steps=18_000, batch_size=16, micro_batch=2)
    config.optimizer.update(name="sgd", learning_rate=0.02, weight_decay=1e-4, clip_norm=35.0)
    config.optimizer.update(warmup_steps=100, schedule="step", milestones=(12 / 18, 16 / 18))
    return config
