"""Runs in the peers' environment: `python torchvision_side.py CASE FOLDER`."""

import sys
from pathlib import Path

import numpy as np
import torch
import torchvision
from torchvision.models import detection


def roi_ops(inputs):
    boxes, nudged, results = [inputs["boxes"]], [inputs["nudged"]], {}
    for name, op in {
        "pool": lambda x: torchvision.ops.roi_pool(x, boxes, 7, 1 / 16),
        "aligned": lambda x: torchvision.ops.roi_align(x, nudged, 7, 1 / 16, 2, True),
        "unaligned": lambda x: torchvision.ops.roi_align(x, nudged, 7, 1 / 16, 2, False),
    }.items():
        features = inputs["features"].clone().requires_grad_()
        results[name] = op(features.permute(2, 0, 1)[None]).permute(0, 2, 3, 1)
        results[name].backward(inputs["cotangent"])
        results[f"{name}_gradient"] = features.grad
    return results


def sampler(count, share):
    """Takes the candidates of highest priority, as the test makes ours do."""

    def sample(labels):
        def best(mask, most):
            priority = torch.arange(len(mask)) * 2654435761 % 2**24
            chosen = torch.where(mask, priority, -1).topk(min(most, int(mask.sum()))).indices
            return torch.zeros_like(mask).index_fill(0, chosen, True)

        positive = [best(x >= 1, int(count * share)) for x in labels]
        pairs = zip(labels, positive, strict=True)
        return positive, [best(x == 0, count - int(p.sum())) for x, p in pairs]

    return sample


def run_detector(model, inputs):
    images = list(inputs["images"].permute(0, 3, 1, 2) / 255)
    results = {f"weights/{key}": x for key, x in model.state_dict().items()}
    for row, found in enumerate(model.eval()(images)):
        results |= {f"{key}{row}": x for key, x in found.items()}
    model.train()
    for module in model.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.eval()
    rows = zip(inputs["boxes"], inputs["labels"], inputs["valid"], strict=True)
    return results | model(images, [{"boxes": b[v], "labels": c[v].long() + 1} for b, c, v in rows])


def faster_rcnn(inputs, released=False):
    _, height, width, _ = inputs["images"].shape
    model = detection.fasterrcnn_resnet50_fpn(
        weights_backbone=None, num_classes=5, min_size=height, max_size=width
    )
    for name, norm in model.named_modules():
        if isinstance(norm, torch.nn.BatchNorm2d):
            # Variances so small that epsilon matters, and gains that make up for them.
            norm.eps = 0 if released else norm.eps
            norm.running_var.uniform_(1e-4, 2e-4)
            norm.weight.uniform_(0.008, 0.012).mul_(0.4 if name.endswith("bn3") else 1)
            norm.bias.normal_(0, 0.1)
            norm.running_mean.normal_(0, 0.1)
    model.rpn.head.cls_logits.weight.mul_(10)
    model.roi_heads.box_predictor.cls_score.weight.mul_(5)
    model.rpn.fg_bg_sampler = sampler(256, 0.5)
    model.roi_heads.fg_bg_sampler = sampler(512, 0.25)
    return run_detector(model, inputs)


def released_faster_rcnn(inputs):
    def old(key):
        if "_blocks" in key or "head.conv" in key:
            layer, _, name = key.rpartition(".")
            return f"{layer.removesuffix('.0.0' if 'rpn' in key else '.0')}.{name}"
        return key

    return {old(k): x for k, x in faster_rcnn(inputs, True).items() if "num_batches" not in k}


def ssd(inputs):
    model = detection.ssd300_vgg16(weights_backbone=None, num_classes=5)
    model.backbone.features[0].weight.div_(30)
    for name, weight in model.named_parameters():
        if name.endswith("bias"):
            weight.normal_(0, 0.05)
    return run_detector(model, inputs)


if __name__ == "__main__":
    case, folder = sys.argv[1], Path(sys.argv[2])
    torch.manual_seed(0)
    with torch.set_grad_enabled(case == "roi_ops"):
        tensors = {key: torch.from_numpy(x) for key, x in np.load(folder / "in.npz").items()}
        outputs = globals()[case](tensors)
    np.savez(folder / "out.npz", **{key: x.detach().numpy() for key, x in outputs.items()})
