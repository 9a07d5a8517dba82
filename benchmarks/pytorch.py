"""PyTorch's side: the same networks, channels-last, with fused SGD, and in bfloat16 on a GPU.

A YOLO's loss here is a plain mean of squares, and it has no NMS, so it does less than our side.
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
import torchvision
from torch import Tensor

from benchmarks import torch_darknet, torch_detectors
from benchmarks.cases import FOLDER, Case, NetworkCase, NmsCase, RoiCase, Work, serve

GPU = torch.cuda.is_available()
DEVICE = "cuda" if GPU else "cpu"


def prepare(case: Case) -> Work:
    work = partial(Work, torch.cuda.get_device_name() if GPU else "cpu", wait=_wait)
    if isinstance(case, NmsCase):
        boxes, scores = (torch.from_numpy(x).to(DEVICE) for x in case.boxes_and_scores())

        def suppress() -> Tensor:
            if case.classes > 1:
                pairs = torch.arange(scores.numel(), device=DEVICE)
                inputs = boxes[pairs // case.classes], scores.ravel(), pairs % case.classes
                return torchvision.ops.batched_nms(*inputs, case.threshold)[: case.max_outputs]
            return torchvision.ops.nms(boxes, scores, case.threshold)[: case.max_outputs]

        return work(suppress, answer=suppress().tolist())
    assert isinstance(case, RoiCase | NetworkCase)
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
    images, boxes = map(torch.from_numpy, case.inputs(GPU))
    if is_yolo := case.is_darknet:
        network = torch_darknet.Darknet((FOLDER / "model.cfg").read_text(), images[:1])
        # The file also holds a header, and batch norm's statistics.
        stored = sum(x.numel() for x in network.state_dict().values() if x.ndim)
        assert 20 + 4 * stored == (FOLDER / "model.weights").stat().st_size
        if not case.train:
            network.fold_batch_norm()
    else:
        network = torch_detectors.build(case)
    network.train(case.train).to(DEVICE, memory_format=torch.channels_last)
    optimizer = torch.optim.SGD(network.parameters(), 1e-6, 0.9, weight_decay=5e-4, fused=True)
    if sys.argv[2] == "compiled":
        # The rest of torchvision's detectors has shapes that depend on the data.
        static = network if is_yolo else network.backbone
        static.compile(mode="reduce-overhead" if GPU else None)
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
