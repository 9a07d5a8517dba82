"""A light Faster R-CNN, on an ImageNet ResNet-18 with an FPN, for your own pictures.

    python launch.py --config experiments/faster_rcnn_finetune.py --data PATH

Classes and the length of the run come from the data. docs/figures.md has times and scores.
"""

from ml_collections import ConfigDict

from detectors.models.faster_rcnn import faster_rcnn_config


def get_config() -> ConfigDict:
    config = faster_rcnn_config()
    config.model.update(backbone="resnet18", fpn=True, head_width=0.25, style="detectron2")
    config.model.update(pooling="align", anchor_scales=(16, 32, 64, 128, 256), roi_samples=64)
    config.model.update(train_candidates=300, train_proposals=300, test_candidates=500)
    config.loss.update(rpn_knee=1 / 9, box_knee=1 / 9)
    config.init.backbone = "timm/" + config.model.get_oneway_ref("backbone") + ".a1_in1k"
    config.init.frozen = ("backbone/stem", "backbone/stage1")
    config.detect.update(min_score=0.005, nms_iou=0.5)

    config.data.update(image_size=320, resize="letterbox")
    config.data.augment.update(scale=(0.7, 1.3), aspect=0.1, shift=0.1, min_visible=0.25)
    config.data.augment.update(hue=0.02, saturation=1.4, value=1.4)

    config.train.update(batch_size=4, fewest_images=3200, ema=0.998, evaluations=3)
    config.optimizer.update(learning_rate=1e-3, weight_decay=0.05, warmup_steps=50)
    return config
