"""YOLOv2 (Redmon and Farhadi, 2017), with both passthroughs and its tiny form."""

import flax.linen as nn
from ml_collections import ConfigDict

from detectors.config import base_config
from detectors.errors import UserError
from detectors.models.detector import Images
from detectors.models.yolo.base import Anchors, NamedYolo
from detectors.models.yolo.region_layer import PAPER_LOSS, RegionLayer
from detectors.nets.darknet import DARKNET19, EXTRACTION, TINY, ConvStack
from detectors.nets.layers import ConvBlock, Map, scaled
from detectors.nets.wiring import Reorg, Route

_STRIDE = 32
_BACKBONES = {"darknet19": DARKNET19, "extraction": EXTRACTION, "tiny": TINY}


def _in_pixels(*cells: tuple[float, float]) -> Anchors:
    return tuple((_STRIDE * width, _STRIDE * height) for width, height in cells)


VOC_ANCHORS = _in_pixels((1.08, 1.19), (3.42, 4.41), (6.63, 11.38), (9.42, 5.11), (16.62, 10.52))
LATER_VOC_ANCHORS = _in_pixels(
    (1.3221, 1.73145),
    (3.19275, 4.00944),
    (5.05587, 8.09892),
    (9.47112, 4.84053),
    (11.2364, 10.0071),
)
COCO_ANCHORS = _in_pixels(
    (0.57273, 0.677385),
    (1.87446, 2.06253),
    (3.33843, 5.47434),
    (7.88282, 3.52778),
    (9.77052, 9.16828),
)


def yolov2_config() -> ConfigDict:
    return base_config(YoloV2.config_section(), PAPER_LOSS)


class YoloV2(NamedYolo):
    """The paper's `wide` passthrough takes all 512 fine channels; the later `narrow` one takes 64.

    The tiny form has no passthrough. `offset` locations are those of the paper's first try at
    anchors: an RPN's, which any cell can move anywhere.
    """

    backbone: str = "darknet19"
    passthrough: str = "wide"
    location: str = "direct"

    CONVENTIONS = ("location",)

    def __post_init__(self) -> None:
        self.check_choice("backbone", _BACKBONES)
        self.check_choice("passthrough", ("wide", "narrow", "none"))
        self.check_choice("location", ("direct", "offset"))
        super().__post_init__()
        if not self.anchors:
            raise UserError("model.anchors: YOLOv2 needs at least one")

    @nn.nowrap
    def paper_anchors(self) -> Anchors:
        return VOC_ANCHORS

    @property
    def output_layer(self) -> RegionLayer:
        cells = tuple((width / _STRIDE, height / _STRIDE) for width, height in self.anchors)
        return RegionLayer(self.num_classes, cells, direct=self.location == "direct")

    @nn.compact
    def __call__(self, images: Images) -> list[Map]:
        backbone = ConvStack(_BACKBONES[self.backbone], self.width, name="backbone")
        *_, fine, coarse = backbone(self.pixels(images))
        [depth] = self.output_layer.depths()
        head = _Head(depth, self.head_width, self.backbone == "tiny", self.passthrough, name="head")
        return [head(fine, coarse)]


class _Head(nn.Module):
    depth: int
    width: float
    tiny: bool
    passthrough: str

    @nn.compact
    def __call__(self, fine: Map, x: Map) -> Map:
        features = scaled(1024, self.width)
        if not self.tiny:
            x = ConvBlock(features, 3, name="conv1")(x)
            x = ConvBlock(features, 3, name="conv2")(x)
            if self.passthrough == "narrow":
                fine = ConvBlock(4 * scaled(16, self.width), 1, name="narrow")(fine)
            if self.passthrough != "none":
                x = Route()(Reorg()(fine), x)
        x = ConvBlock(features, 3, name="hidden")(x)
        small = nn.initializers.normal(0.01)
        return ConvBlock(
            self.depth, activation="linear", norm=False, kernel_init=small, name="predict"
        )(x)
