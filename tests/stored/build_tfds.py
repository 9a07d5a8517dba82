"""Writes `tfds/` with TFDS's own builders, from three generated pictures. Needs the `tfds` extra.

python tests/stored/build_tfds.py
"""

import json
import shutil
import tempfile
from pathlib import Path
from unittest import mock

import tensorflow_datasets as tfds
from PIL import Image

tfds.core.utils.gcs_utils._is_gcs_disabled = True  # or it asks the network about each dataset
OUT = Path(__file__).with_name("tfds")
SPLITS = {"train": "red", "val": "green", "test": "blue"}
XML = (
    "<annotation><size><width>40</width><height>30</height></size>"
    + "".join(
        f"<object><name>{name}</name><pose>Left</pose><truncated>0</truncated>"
        f"<difficult>{difficult}</difficult><bndbox><xmin>{x}</xmin><ymin>7</ymin>"
        "<xmax>33</xmax><ymax>29</ymax></bndbox></object>"
        for name, difficult, x in (("dog", 0, 3), ("sofa", 1, 11))
    )
    + "</annotation>"
)


def write_sources(root):
    voc = root / "VOCdevkit" / "VOC2007"
    for folder in ("JPEGImages", "Annotations", "ImageSets/Main"):
        (voc / folder).mkdir(parents=True)
    (root / "annotations").mkdir()
    for number, (split, colour) in enumerate(SPLITS.items(), start=1):
        picture = Image.new("RGB", (40, 30), colour)
        picture.save(voc / "JPEGImages" / f"00000{number}.jpg")
        (voc / "Annotations" / f"00000{number}.xml").write_text(XML)
        (voc / "ImageSets" / "Main" / f"{split}.txt").write_text(f"00000{number}\n")

        (root / f"{split}2017").mkdir()
        picture.save(root / f"{split}2017" / f"{number}.jpg")
        common = {"image_id": number, "area": 9}
        content = {
            "images": [{"id": number, "file_name": f"{number}.jpg", "width": 40, "height": 30}],
            "categories": [{"id": n, "name": f"c{n}", "supercategory": "c"} for n in range(1, 81)],
            "annotations": [
                common | {"id": 1, "category_id": 2, "bbox": [2.25, 6, 30, 20], "iscrowd": 0},
                common | {"id": 2, "category_id": 80, "bbox": [0, 0, 40, 9], "iscrowd": 1},
            ],
        }
        kind = "image_info" if split == "test" else "instances"
        (root / "annotations" / f"{kind}_{split}2017.json").write_text(json.dumps(content))


with tempfile.TemporaryDirectory() as sources:
    write_sources(Path(sources))
    shutil.rmtree(OUT, ignore_errors=True)
    with mock.patch.object(
        tfds.download.DownloadManager,
        "download_and_extract",
        lambda _, urls: dict.fromkeys(urls, sources),
    ):
        for name, form in (("voc/2007", "tfrecord"), ("coco/2017", "array_record")):
            tfds.builder(name, data_dir=OUT, file_format=form, try_gcs=False).download_and_prepare(
                download_config=tfds.download.DownloadConfig(try_download_gcs=False)
            )
    shutil.rmtree(OUT / "downloads", ignore_errors=True)

# The prose is about the real datasets, and none of the test's business.
for path in OUT.rglob("dataset_info.json"):
    info = json.loads(path.read_text())
    prose = ("citation", "description", "configDescription", "location", "releaseNotes")
    path.write_text(json.dumps({key: info[key] for key in info if key not in prose}, indent=1))
