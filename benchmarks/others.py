"""The peers besides PyTorch: onnxruntime, OpenCV 4, Ultralytics' loader, and pycocotools."""

import contextlib
import io
import os
import subprocess
import sys
from collections.abc import Callable
from functools import partial
from typing import Any

import cv2

from benchmarks.cases import (
    FOLDER,
    Case,
    LoaderCase,
    NetworkCase,
    PredictCase,
    ScoringCase,
    Work,
    serve,
)


def prepare(case: Case) -> Work:
    work = partial(Work, "cpu", wait=lambda result: result)
    if isinstance(case, ScoringCase):
        score = _scorer(case)
        return work(score, answer=round(score(), 4))
    if isinstance(case, LoaderCase):
        return work(_loader(case))
    if isinstance(case, PredictCase):
        command = [sys.executable, "-m", "benchmarks.opencv_predict", FOLDER, str(case.canvas[0])]
        return work(partial(subprocess.run, command, check=True))
    assert isinstance(case, NetworkCase)
    return work((_opencv if sys.argv[2] == "OpenCV" else _onnxruntime)(case))


def _opencv(case: NetworkCase) -> Callable[[], object]:
    dnn: Any = cv2.dnn
    network = dnn.readNetFromDarknet(str(FOLDER / "model.cfg"), str(FOLDER / "model.weights"))
    images = list(case.inputs(gpu=False)[0])

    def run() -> object:
        network.setInput(dnn.blobFromImages(images, 1 / 255))
        return network.forward(network.getUnconnectedOutLayersNames())

    return run


def _onnxruntime(case: NetworkCase) -> Callable[[], object]:
    import onnxruntime

    session, images = onnxruntime.InferenceSession(FOLDER / "model.onnx"), case.inputs(gpu=False)[0]
    return lambda: [session.run(None, {"images": image[None]}) for image in images]


def _loader(case: LoaderCase) -> Callable[[], object]:
    os.environ |= {"YOLO_OFFLINE": "true", "YOLO_VERBOSE": "false", "YOLO_CONFIG_DIR": str(FOLDER)}
    with contextlib.redirect_stdout(sys.stderr):
        from ultralytics.cfg import get_cfg
        from ultralytics.data import YOLODataset

        settings = get_cfg(overrides={"mosaic": case.mosaic})
        data = {"names": {0: "0"}, "channels": 3}
        images = YOLODataset(str(FOLDER / "images"), imgsz=case.side, hyp=settings, data=data)
    cv2.setNumThreads(0)
    batches = [range(first, first + 16) for first in range(0, case.images, 16)]
    return lambda: [len(images.collate_fn([images[i] for i in batch])) for batch in batches]


def _scorer(case: ScoringCase) -> Callable[[], float]:
    from pycocotools.coco import COCO
    from pycocotools.cocoeval import COCOeval

    objects, detections = case.tables()

    def score() -> float:
        with contextlib.redirect_stdout(io.StringIO()):
            truth = COCO()
            truth.dataset = {
                "images": [{"id": image} for image in range(case.images)],
                "categories": [{"id": label} for label in range(80)],
                "annotations": [
                    {"id": n, "image_id": int(image), "category_id": int(label), "bbox": box}
                    | {"area": box[2] * box[3], "iscrowd": 0}
                    for n, (image, *box, _, label) in enumerate(objects.tolist(), start=1)
                ],
            }
            truth.createIndex()
            evaluation = COCOeval(truth, truth.loadRes(detections), "bbox")
            evaluation.evaluate()
            evaluation.accumulate()
            evaluation.summarize()
        return float(evaluation.stats[0])

    return score


if __name__ == "__main__":
    serve(prepare)
