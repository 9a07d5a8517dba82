import json

import numpy as np
import pytest

from detectors.data.class_names import match_classes
from detectors.data.formats import read_dataset
from detectors.errors import UserError
from tests.helpers import random_boxes, write_voc


def write_coco(folder, split, categories, rows, image_id=0):
    write_voc(folder, split, None, parts=(f"{split}2017", "annotations"))
    content = {
        "images": [{"id": image_id, "file_name": f"{split}.jpg"}],
        "categories": [{"id": key, "name": name} for key, name in categories.items()],
        "annotations": [{"id": i, "image_id": image_id} | row for i, row in enumerate(rows)],
    }
    path = folder / "annotations" / f"instances_{split}2017.json"
    path.write_text(json.dumps(content), encoding="utf-8-sig")
    return path


def test_real_coco(real_data):
    dataset = read_dataset(real_data / "coco50")
    assert (len(dataset.splits["val"]), len(dataset.classes), dataset.category_ids["val"][-1]) == (
        50,
        80,
        90,
    )
    assert sum(len(example.boxes) for example in dataset.splits["val"]) == 382
    assert any(example.difficult.any() for example in dataset.splits["val"])


def test_boxes_survive_a_round_trip(tmp_path):
    boxes = random_boxes(np.random.default_rng(0), 50, 60)
    rows = [
        {"category_id": 0, "bbox": [x1, y1, x2 - x1, y2 - y1]} for x1, y1, x2, y2 in boxes.tolist()
    ]
    path = write_coco(
        tmp_path, "val", {0: "a"}, [*rows, {"category_id": 0, "bbox": [5, 5, 0, 9]}], "x"
    )
    dataset = read_dataset(path)
    [example] = dataset.splits["val"]
    np.testing.assert_allclose(example.boxes, boxes, atol=1e-5)
    assert example.image_id == "x"
    assert "annotation 50" in dataset.problems[0]


def test_classes_map_by_name_across_files(tmp_path):
    row = {"category_id": 7, "bbox": [1, 1, 5, 5]}
    write_coco(tmp_path, "train", {1: "cat", 7: "dog"}, [row])
    write_coco(tmp_path, "val", {7: "cat", 1: "dog"}, [row])
    (tmp_path / "annotations" / "captions_val2017.json").write_text("{}")
    dataset = read_dataset(tmp_path)
    assert [dataset.classes[dataset.splits[s][0].labels[0]] for s in ("train", "val")] == [
        "dog",
        "cat",
    ]
    assert [dataset.category_ids[split] for split in ("train", "val")] == [(1, 7), (7, 1)]

    (tmp_path / "train2017" / "train.jpg").unlink()
    dataset = read_dataset(tmp_path)
    assert (set(dataset.splits), "left out" in dataset.problems[0]) == ({"val", "all"}, True)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ({"category_id": 3, "bbox": [1, 1, 5, 5]}, "annotation 0: unknown category_id 3"),
        ({"category_id": 1}, "'bbox' is missing"),
    ],
)
def test_bad_annotations_are_named(tmp_path, row, cause):
    write_coco(tmp_path, "val", {1: "a"}, [row])
    with pytest.raises(UserError, match=rf"instances_val2017\.json.*{cause}"):
        read_dataset(tmp_path)


def test_vocs_spellings_match_cocos():
    assert match_classes(["sofa", "tv", "cat"], ["tvmonitor", "couch"]) == [1, 0, -1]
    assert match_classes(["sofa", "couch"], ["couch"]) == [-1, 0]
