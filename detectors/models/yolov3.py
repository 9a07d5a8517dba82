"""YOLOv3 (Redmon and Farhadi, 2018), with its tiny and SPP forms."""

import flax.linen as nn
from ml_collections import ConfigDict

from detectors.config import base_config
from detectors.errors import UserError
from detectors.models.detector import Images
from detectors.models.yolo.base import Anchors, NamedYolo
from detectors.models.yolo.yolo_layer import BOX_OVERLAPS, PAPER_LOSS, YoloLayer
from detectors.nets.backbones import BACKBONES
from detectors.nets.layers import Map
from detectors.nets.yolov3_heads import Head, TinyHead

COCO_ANCHORS = (
    *((10, 13), (16, 30), (33, 23)),
    *((30, 61), (62, 45), (59, 119)),
    *((116, 90), (156, 198), (373, 326)),
)
TINY_ANCHORS = ((10, 14), (23, 27), (37, 58), (81, 82), (135, 169), (344, 319))
_MOST_NECK_BLOCKS = 16


def yolov3_config() -> ConfigDict:
    return base_config(YoloV3.config_section(), PAPER_LOSS)


class YoloV3(NamedYolo):
    """Three levels, or two on the `tiny` backbone. They share the anchors evenly, finest first."""

    backbone: str = "darknet53"
    spp: bool = False
    neck_blocks: int = 2  # pairs of a 3x3 and a 1x1 layer, before each level's output
    box_loss: str = "darknet"
    several_anchors: bool = False  # a centre then reaches half a cell into its neighbours

    CONVENTIONS = ("several_anchors", "neck_blocks")

    def __post_init__(self) -> None:
        self.check_choice("backbone", BACKBONES)
        self.check_choice("box_loss", ("darknet", *BOX_OVERLAPS))
        if self.spp and self.backbone == "tiny":
            raise UserError("model.spp: the tiny head has no SPP form")
        if not (isinstance(self.neck_blocks, int) and 0 <= self.neck_blocks <= _MOST_NECK_BLOCKS):
            raise UserError(
                f"model.neck_blocks must be a whole number from 0 to {_MOST_NECK_BLOCKS}, "
                f"not {self.neck_blocks!r}"
            )
        super().__post_init__()
        if not self.awaits_anchors and (not self.anchors or len(self.anchors) % self.num_levels):
            raise UserError(
                f"model.anchors: {self.num_levels} levels cannot share {len(self.anchors)} anchors"
            )

    @property
    def num_levels(self) -> int:
        return 2 if self.backbone == "tiny" else 3

    @nn.nowrap
    def paper_anchors(self) -> Anchors:
        return TINY_ANCHORS if self.backbone == "tiny" else COCO_ANCHORS

    @property
    def output_layer(self) -> YoloLayer:
        count = len(self.anchors) // self.num_levels
        levels = [
            self.anchors[first : first + count] for first in range(0, len(self.anchors), count)
        ]
        xy_scales = [2.0 if self.several_anchors else 1.0] * self.num_levels
        training = PAPER_LOSS, self.box_loss, self.several_anchors
        return YoloLayer(self.num_classes, levels[::-1], xy_scales, *training)

    @nn.compact
    def __call__(self, images: Images) -> list[Map]:
        """Coarsest level first."""
        maps = BACKBONES[self.backbone](width=self.width, name="backbone")(self.pixels(images))
        shape = (len(self.anchors) // self.num_levels, 5 + self.num_classes)
        if self.backbone == "tiny":
            return TinyHead(shape, self.head_width, name="head")(maps)
        return Head(shape, self.head_width, self.spp, self.neck_blocks, name="head")(maps[-3:])
