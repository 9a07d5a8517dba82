"""The networks of Darknet's released weights, under the names of their cfg files."""

from detectors.models import yolov2
from detectors.models.yolo.base import Yolo
from detectors.models.yolov1 import YoloV1
from detectors.models.yolov2 import YoloV2
from detectors.models.yolov3 import TINY_ANCHORS, YoloV3
from detectors.structures import Canvas

_LARGE = Canvas(608, 608)
# The released weights were trained with masks 1,2,3 and 3,4,5 (pjreddie/darknet, issue 851).
_RELEASED_TINY_ANCHORS = TINY_ANCHORS[1:4] + TINY_ANCHORS[3:]

OFFICIAL: dict[str, Yolo] = {
    "yolov1": YoloV1(20, network="local", batch_norm=True, boxes_per_cell=3),
    "yolov1-tiny": YoloV1(20, network="tiny", batch_norm=True),
    "yolov2": YoloV2(80, canvas=_LARGE, passthrough="narrow", anchors=yolov2.COCO_ANCHORS),
    "yolov2-voc": YoloV2(20, passthrough="narrow", anchors=yolov2.LATER_VOC_ANCHORS),
    "yolov2-tiny": YoloV2(80, backbone="tiny", head_width=0.5, anchors=yolov2.COCO_ANCHORS),
    "yolov2-tiny-voc": YoloV2(20, backbone="tiny"),
    "yolov3": YoloV3(80, canvas=_LARGE),
    "yolov3-voc": YoloV3(20),
    "yolov3-spp": YoloV3(80, canvas=_LARGE, spp=True),
    "yolov3-tiny": YoloV3(80, backbone="tiny", anchors=_RELEASED_TINY_ANCHORS),
}


def official_cfg(name: str) -> str:
    # Darknet tests YOLOv1 on stretched images, and the others in a letterbox.
    return OFFICIAL[name].darknet_cfg(letterbox=not name.startswith("yolov1"))
