"""PyTorch's side: the same network, channels-last, with fused SGD, and in bfloat16 on a GPU.

Its loss is a plain mean of squares, so it does less work per step than our side does.
"""

import sys

import torch
import torchvision
from torch import Tensor, nn

from benchmarks.cases import NUM_CLASSES, NetworkCase, NmsCase, Work, serve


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


def prepare(case: NetworkCase | NmsCase) -> Work:
    gpu = torch.cuda.is_available()
    device, name = ("cuda", torch.cuda.get_device_name()) if gpu else ("cpu", "cpu")

    def wait(_: object) -> None:
        if gpu:
            torch.cuda.synchronize()

    if isinstance(case, NmsCase):
        boxes, scores = (torch.from_numpy(x).to(device) for x in case.boxes_and_scores())

        def suppress() -> Tensor:
            return torchvision.ops.nms(boxes, scores, case.threshold)[: case.max_outputs]

        return Work(name, suppress, wait, suppress().tolist())

    torch.backends.cudnn.benchmark = True
    network = YoloV3().train(case.train)
    assert sum(weight.numel() for weight in network.parameters()) == 61_949_149
    if not case.train:
        fold_batch_norm(network)
    network.to(device, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), 1e-5, 0.9, weight_decay=5e-4, fused=True)
    if sys.argv[2] == "compiled":
        network.compile(mode="reduce-overhead" if gpu else None)
    images = torch.from_numpy(case.images(gpu))
    images = images.pin_memory() if gpu else images

    def run() -> None:
        with (
            torch.autocast(device, torch.bfloat16, enabled=gpu),
            torch.set_grad_enabled(case.train),
        ):
            outputs = network(images.to(device, non_blocking=True))
        if case.train:
            torch.stack([output.float().square().mean() for output in outputs]).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    return Work(name, run, wait)


if __name__ == "__main__":
    serve(prepare)
