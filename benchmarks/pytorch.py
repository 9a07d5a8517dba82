"""PyTorch's side: the same networks, channels-last, with fused SGD, and in bfloat16 on a GPU.

YOLOv3's loss here is a plain mean of squares, so it does less work per step than our side does.
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import Tensor

from benchmarks import torch_detectors, torch_yolo
from benchmarks.cases import Case, NetworkCase, NmsCase, RoiCase, Work, serve

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"


def prepare(case: Case) -> Work:
    work = partial(Work, torch.cuda.get_device_name() if GPU else "cpu", wait=_wait)
    if isinstance(case, NmsCase):
        boxes, scores = (torch.from_numpy(x).to(DEVICE) for x in case.boxes_and_scores())

        def suppress() -> Tensor:
            return torchvision.ops.nms(boxes, scores, case.threshold)[: case.max_outputs]

        return work(suppress, answer=suppress().tolist())
    return work(_roi(case) if isinstance(case, RoiCase) else _network(case))


def _wait(_: object) -> None:
    if GPU:
        torch.cuda.synchronize()


def _roi(case: RoiCase) -> Callable[[], object]:
    features, boxes = (torch.from_numpy(x).to(DEVICE) for x in case.features_and_boxes())
    features = features.permute(2, 0, 1)[None].contiguous().requires_grad_(case.train)
    options = {"sampling_ratio": 2, "aligned": True} if case.op == "roi_align" else {}
    op = partial(getattr(torchvision.ops, case.op), features, [boxes], 7, 1 / 16, **options)

    def with_gradient() -> object:
        pooled = op()
        return torch.autograd.grad(pooled, features, pooled.detach())

    return with_gradient if case.train else op


def _network(case: NetworkCase) -> Callable[[], None]:
    torch.backends.cudnn.benchmark = True
    is_yolo = case.experiment.startswith("yolo")
    network = (torch_yolo.YoloV3() if is_yolo else torch_detectors.build(case)).train(case.train)
    if is_yolo:
        assert sum(weight.numel() for weight in network.parameters()) == 61_949_149
        if not case.train:
            torch_yolo.fold_batch_norm(network)
    network.to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), 1e-6, 0.9, weight_decay=5e-4, fused=True)
    if sys.argv[2] == "compiled":
        # The rest of torchvision's detectors has shapes that depend on the data.
        static = network if is_yolo else network.backbone
        static.compile(mode="reduce-overhead" if GPU else None)
    images, boxes = map(torch.from_numpy, case.inputs(GPU))
    images = images.pin_memory() if GPU else images
    targets = [{"boxes": x, "labels": torch.ones_like(x[:, 0]).long()} for x in boxes.to(DEVICE)]

    def run() -> None:
        pixels = images.to(DEVICE, non_blocking=True)
        with (
            torch.autocast(DEVICE, torch.bfloat16, enabled=GPU),
            torch.set_grad_enabled(case.train),
        ):
            if is_yolo:
                outputs = network(pixels)
            else:
                planar = list(pixels.permute(0, 3, 1, 2) / 255)
                outputs = network(planar, targets if case.train else None)
        if case.train:
            terms = [x.float().square().mean() for x in outputs] if is_yolo else outputs.values()
            torch.stack(list(terms)).sum().backward()
            optimizer.step()
            optimizer.zero_grad()

    return run


if __name__ == "__main__":
    serve(prepare)
