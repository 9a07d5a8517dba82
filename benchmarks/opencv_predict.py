"""What a user of OpenCV 4 would write in place of `predict`."""

import json
import sys
from pathlib import Path
from typing import Any

import cv2

if __name__ == "__main__":
    folder, side, rows = Path(sys.argv[1]), int(sys.argv[2]), []
    dnn: Any = cv2.dnn
    model = dnn.DetectionModel(str(folder / "model.weights"), str(folder / "model.cfg"))
    model.setInputParams(1 / 255, (side, side), swapRB=True)
    (folder / "theirs").mkdir(exist_ok=True)
    for path in sorted(folder.glob("images/*")):
        image: Any = cv2.imread(str(path))
        for label, score, box in zip(*model.detect(image, 0.9, 0.45), strict=True):
            rows.append({"file_name": path.name, "bbox": box.tolist(), "score": float(score)})
            cv2.rectangle(image, box, (0, 255, 0), 2)
            cv2.putText(image, f"{label} {score:.2f}", box[:2], 0, 0.5, (0, 0, 0))
        cv2.imwrite(str(folder / "theirs" / path.name), image, (cv2.IMWRITE_JPEG_QUALITY, 90))
    (folder / "theirs" / "detections.json").write_text(json.dumps(rows))
