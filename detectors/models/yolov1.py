"""YOLO and Fast YOLO (Redmon et al., 2016), and the later networks with the same output."""

from typing import NamedTuple

import flax.linen as nn
from ml_collections import ConfigDict

from detectors.config import base_config
from detectors.errors import UserError
from detectors.models.detector import Images
from detectors.models.yolo.base import Anchors, NamedYolo
from detectors.models.yolo.detection_layer import PAPER_LOSS, DetectionLayer
from detectors.nets.darknet import EXTRACTION, REFERENCE, Conv, ConvStack, Pool, Recipe
from detectors.nets.layers import Connected, Local, Map, scaled
from detectors.nets.vgg import Vgg16
from detectors.nets.wiring import Dropout
from detectors.structures import Canvas

_STRIDE = 64


class _Network(NamedTuple):
    backbone: Recipe | None  # None is VGG16
    neck: Recipe
    dense: tuple[tuple[int, str], ...] = ()  # features and activation
    local: int = 0  # features of a locally connected layer


_FOUR_MORE = (Conv(1024), Conv(1024, stride=2), Conv(1024), Conv(1024))
_TUTORIAL = (
    *(Conv(64, 7, 2), Pool(), Conv(192), Pool(), Conv(512), Pool()),
    *(Conv(256, 1), Conv(512), Conv(1024), Pool()),
)
_NETWORKS = {
    "yolo": _Network(EXTRACTION, _FOUR_MORE, ((4096, "leaky"),)),
    "fast": _Network(REFERENCE, (Conv(1024), Conv(1024)), ((256, "linear"), (4096, "leaky"))),
    "tutorial": _Network(_TUTORIAL, _FOUR_MORE[1:], ((4096, "leaky"),)),
    "vgg16": _Network(None, (Pool(), *_FOUR_MORE), ((4096, "leaky"),)),
    # Darknet's yolov1.cfg and yolov1-tiny.cfg of today
    "local": _Network(EXTRACTION, _FOUR_MORE, local=256),
    "tiny": _Network(REFERENCE, (Conv(256),)),
}


def yolov1_config() -> ConfigDict:
    config = base_config(YoloV1.config_section(), PAPER_LOSS)
    config.data.update(image_size=448, resize="stretch")
    config.detect.update(min_score=0.001, nms_iou=0.5)
    return config


class YoloV1(NamedYolo):
    """A cell is 64 pixels wide. The paper has no anchors; with them, boxes are anchor-relative."""

    canvas: Canvas = Canvas(448, 448)
    network: str = "yolo"
    batch_norm: bool = False
    boxes_per_cell: int = 2
    dropout: float = 0.5

    def __post_init__(self) -> None:
        self.check_choice("network", _NETWORKS)
        if self.canvas.width != self.canvas.height or self.canvas.width % _STRIDE:
            raise UserError(
                f"data.image_size must be a square multiple of {_STRIDE}, not {self.canvas}"
            )
        if self.boxes_per_cell < 1 or not 0 <= self.dropout < 1:
            raise UserError(
                "model.boxes_per_cell must be 1 or more, and model.dropout from 0 to below 1"
            )
        super().__post_init__()
        if not self.awaits_anchors and len(self.anchors) not in (0, self.boxes_per_cell):
            raise UserError(
                f"model.anchors must hold {self.boxes_per_cell} pairs, one for each box of a cell"
            )

    @property
    def canvas_multiple(self) -> None:
        return None

    @nn.nowrap
    def paper_anchors(self) -> Anchors:
        return ()

    @property
    def anchors_wanted(self) -> int:
        return self.boxes_per_cell

    @property
    def output_layer(self) -> DetectionLayer:
        side = self.canvas.width // _STRIDE
        return DetectionLayer(self.num_classes, side, self.boxes_per_cell, self.anchors)

    @nn.compact
    def __call__(self, images: Images) -> list[Map]:
        network = _NETWORKS[self.network]
        x = self.pixels(images)
        if network.backbone is None:
            x = Vgg16(self.width, name="backbone")(x)[-1]
        else:
            x = ConvStack(network.backbone, self.width, self.batch_norm, name="backbone")(x)[-1]
        x = ConvStack(network.neck, self.head_width, self.batch_norm, name="neck")(x)[-1]
        if network.local:
            x = Local(scaled(network.local, self.head_width), name="local")(x)
        for number, (features, activation) in enumerate(network.dense, start=1):
            features = scaled(features, self.head_width)
            x = Connected(features, activation=activation, norm=False, name=f"dense{number}")(x)
        if network.local or network.dense:
            x = Dropout(self.dropout)(x)
        [depth] = self.output_layer.depths()
        small = nn.initializers.variance_scaling(0.01, "fan_in", "normal")
        return [
            Connected(depth, activation="linear", norm=False, kernel_init=small, name="predict")(x)
        ]
