"""A Darknet cfg as a PyTorch network."""

import torch
from torch import Tensor, nn

from detectors.nets import cfg_text

_OUTPUTS = ("yolo", "region", "detection")


class Darknet(nn.Module):
    def __init__(self, cfg: str, sample: Tensor) -> None:
        """`sample` gives the layers their sizes."""
        super().__init__()
        self.sections = cfg_text.parse(cfg, "cfg")[1:]
        self.sources = [_sources(section, index) for index, section in enumerate(self.sections)]
        self.kinds = [section.kind for section in self.sections]
        self.layers = nn.ModuleList(map(_layer, self.sections))
        with torch.no_grad():
            self.eval()(sample)

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps, outputs = images.permute(0, 3, 1, 2) / 255, dict[int, Tensor](), []
        needed = {source for sources in self.sources for source in sources}
        for index, (kind, layer) in enumerate(zip(self.kinds, self.layers, strict=True)):
            earlier = [maps[source] for source in self.sources[index]]
            if kind == "route":
                x = torch.cat(earlier, dim=1) if len(earlier) > 1 else earlier[0]
            else:
                x = x + earlier[0] if kind == "shortcut" else layer(x)
            if index in needed:
                maps[index] = x
            if kind in _OUTPUTS:
                outputs.append(x)
        return outputs

    def fold_batch_norm(self) -> None:
        for layers in self.layers:
            if isinstance(layers, nn.Sequential) and isinstance(layers[1], nn.BatchNorm2d):
                layers[0] = nn.utils.fuse_conv_bn_eval(layers[0], layers[1])
                layers[1] = nn.Identity()


def _sources(section: cfg_text.Section, index: int) -> list[int]:
    key = {"route": "layers", "shortcut": "from"}.get(section.kind)
    return [index + int(offset) for offset in section.numbers(key)] if key else []


def _layer(section: cfg_text.Section) -> nn.Module:
    size, stride = section.whole("size", 1), section.whole("stride", 1)
    is_leaky = section.text("activation", "") == "leaky"
    activation = nn.LeakyReLU(0.1, inplace=True) if is_leaky else nn.Identity()
    match section.kind:
        case "convolutional":
            features, norm = section.whole("filters", 1), section.flag("batch_normalize")
            groups = section.whole("groups", 1)
            conv = nn.LazyConv2d(features, size, stride, size // 2, 1, groups, bias=not norm)
            return nn.Sequential(
                conv, nn.BatchNorm2d(features) if norm else nn.Identity(), activation
            )
        case "connected":
            return nn.Sequential(
                nn.Flatten(), nn.LazyLinear(section.whole("output", 1)), activation
            )
        case "maxpool" if stride == 1:
            return nn.Sequential(nn.ConstantPad2d((0, 1, 0, 1), -1e9), nn.MaxPool2d(size, 1))
        case "maxpool":
            return nn.MaxPool2d(size, stride)
        case "upsample":
            return nn.Upsample(scale_factor=stride)
        case "reorg":
            return nn.PixelUnshuffle(stride)  # another order of the same values
        case "dropout":
            return nn.Dropout()
    return nn.Identity()
