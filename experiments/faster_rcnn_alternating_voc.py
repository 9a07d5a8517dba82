"""Faster R-CNN on VGG16 and VOC2007, in the paper's four steps.

    python launch.py --config experiments/faster_rcnn_alternating_voc.py

It needs an accelerator, and has not been run at full length with this code. The paper reports 69.9.
Each stage has 40,000 steps of two images, so the RPN's see the paper's 80,000 images.
"""

from ml_collections import ConfigDict

from detectors.config import load_config


def get_config() -> ConfigDict:
    config = load_config("faster_rcnn_vgg16_voc")
    config.data.path = "voc2007"
    config.train.update(steps=160_000, share=0.25, evaluations=2)
    config.optimizer.milestones = (0.75,)

    rpn = {"loss.classes": 0, "loss.box": 0, "model.roi_samples": 1}
    head = {"loss.rpn_objectness": 0, "loss.rpn_box": 0, "loss.background_iou": 0.1}
    unshared = {"init.weights": "none", "model.given_proposals": True, "data.proposals": "@rpn"}
    config.stages = (
        {"name": "rpn"} | rpn,
        {"name": "head"} | head | unshared,
        {"name": "shared-rpn", "init.frozen": ("backbone", "classifier")} | rpn,
        {"name": "shared-head", "init.frozen": ("backbone/conv*", "rpn")} | head,
    )
    return config
