"""YOLOv3 in PyTorch."""

import torch
from torch import Tensor, nn

NUM_CLASSES = 80


def block(inputs: int, outputs: int, size: int, stride: int = 1) -> nn.Module:
    conv = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    return nn.Sequential(conv, nn.BatchNorm2d(outputs), nn.LeakyReLU(0.1, inplace=True))


def pair(inputs: int, wide: int) -> nn.Module:
    return nn.Sequential(block(inputs, wide // 2, 1), block(wide // 2, wide, 3))


class Residual(nn.Sequential):
    def forward(self, x: Tensor) -> Tensor:
        return x + super().forward(x)


class YoloV3(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.stem = block(3, 32, 3)
        self.stages = nn.ModuleList(
            nn.Sequential(block(c // 2, c, 3, 2), *(Residual(pair(c, c)) for _ in range(blocks)))
            for c, blocks in ((64, 1), (128, 2), (256, 8), (512, 8), (1024, 4))
        )
        self.laterals = nn.ModuleList(block(c, c // 2, 1) for c in (512, 256))
        self.necks = nn.ModuleList(
            nn.Sequential(pair(inputs, c), pair(c, c), block(c, c // 2, 1))
            for inputs, c in ((1024, 1024), (768, 512), (384, 256))
        )
        self.outputs = nn.ModuleList(
            nn.Sequential(block(c // 2, c, 3), nn.Conv2d(c, 3 * (5 + NUM_CLASSES), 1))
            for c in (1024, 512, 256)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        x, maps, outputs = self.stem(images.permute(0, 3, 1, 2) / 255), [], []
        for stage in self.stages:
            x = stage(x)
            maps.append(x)
        for level, (neck, output) in enumerate(zip(self.necks, self.outputs, strict=True)):
            if level > 0:
                coarse = nn.functional.interpolate(self.laterals[level - 1](x), scale_factor=2)
                x = torch.cat([coarse, maps[-1 - level]], dim=1)
            x = neck(x)
            outputs.append(output(x))
        return outputs


def fold_batch_norm(network: nn.Module) -> None:
    for layers in network.modules():
        if isinstance(layers, nn.Sequential) and isinstance(layers[-1], nn.LeakyReLU):
            layers[0], layers[1] = nn.utils.fuse_conv_bn_eval(layers[0], layers[1]), nn.Identity()
