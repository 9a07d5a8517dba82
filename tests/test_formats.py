"""YOLO text, Keras lists, TFDS builds and the exports of labelling tools."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from detectors.data.formats import locate_dataset, read_dataset
from detectors.data.splits import training_splits
from detectors.errors import UserError
from tests.helpers import ROOT, random_boxes, voc_object, write_voc

LINE, BOX = "1 0.25 0.5 0.25 0.5", [10, 15, 30, 45]  # on 80x60 pixels
TFDS = ROOT / "tests" / "stored" / "tfds"


def write(folder, files):
    """A picture of its own for each None, and else text."""
    for name, text in files.items():
        path = folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        if text is None:
            noise = np.random.default_rng(list(name.encode())).integers(0, 256, (60, 80, 3))
            Image.fromarray(np.uint8(noise)).save(path)
        else:
            path.write_bytes(text if isinstance(text, bytes) else text.encode())
    return folder


def objects(dataset, split="all"):
    return [
        (dataset.classes[label], box.round(3).tolist())
        for example in dataset.splits[split]
        for label, box in zip(example.labels, example.boxes, strict=True)
    ]


def one_label_file(folder, text):
    return write(folder, {"a.jpg": None, "a.txt": text, "classes.txt": "cat\ndog\n"})


def coco(name, categories, category_id, **image):
    rows = [{"id": 0, "image_id": 0, "category_id": category_id, "bbox": [10, 15, 20, 30]}]
    images = [{"id": 0, "file_name": name} | image]
    return json.dumps({"images": images, "categories": categories, "annotations": rows})


ULTRALYTICS = {f"images/{split}/a.jpg": None for split in ("train", "val")} | {
    f"labels/{split}/a.txt": LINE for split in ("train", "val")
}
ROBOFLOW = {f"{split}/images/a.jpg": None for split in ("train", "valid")} | {
    f"{split}/labels/a.txt": LINE for split in ("train", "valid")
}
BESIDE = {"train/a.jpg": None, "valid/a.jpg": None}
PETS = [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}]
PROJECT = [{"id": 0, "name": "dog", "supercategory": "none"}] + [
    pet | {"supercategory": "dog"} for pet in PETS
]
XML = f"<annotation>{voc_object('dog', (11, 16, 30, 45))}</annotation>"
LAYOUTS = {
    "names as a map": ULTRALYTICS
    | {"pets.yaml": "path: ../x/y\ntrain: images/train\nval: images/val\ntest:\nnames:\n  1: dog"},
    "another machine's paths": ULTRALYTICS
    | {"data.yml": "train: /content/p/images/train\nval: [C:\\p\\Images\\val]\nnames: [no, dog]"},
    "lists in yaml": ULTRALYTICS
    | {"data.yaml": "train: a.txt\nvalid: b.txt\nnames: [cat, dog]"}
    | {"a.txt": "./images/train/a.jpg", "b.txt": "./images/val/a.jpg"},
    "no yaml": ULTRALYTICS | {"labels/classes.txt": "cat\ndog"},
    "roboflow yolo": ROBOFLOW
    | {
        "README.roboflow.txt": "Exported.",
        "data.yaml": "train: ../train/images\nval: ../valid/images\ntest: ../test/images\n"
        "nc: 2\nnames: ['cat', 'dog']",
    },
    "roboflow darknet": BESIDE
    | {"train/a.txt": LINE, "valid/a.txt": LINE, "train/_darknet.labels": "cat\ndog"},
    "roboflow voc": BESIDE | {"train/a.xml": XML, "valid/a.xml": XML},
    "roboflow coco": BESIDE
    | {f"{s}/_annotations.coco.json": coco("a.jpg", PROJECT, 2) for s in ("train", "valid")},
    "roboflow keras": BESIDE
    | {f"{s}/_annotations.txt": "a.jpg 10,15,30,45,1" for s in ("train", "valid")}
    | {"train/_classes.txt": "cat\ndog"},
    "cvat coco": {f"images/{s}/a.jpg": None for s in ("Train", "Validation")}
    | {f"annotations/instances_{s}.json": coco("a.jpg", PETS, 2) for s in ("Train", "Validation")},
    "coco with repeating names": {"train2017/a.jpg": None, "val2017/a.jpg": None, "env.yml": "["}
    | {f"annotations/{s}.json": coco("a.jpg", PETS, "2", width="") for s in ("train", "val")},
    "a stray xml": ULTRALYTICS
    | {"data.yaml": "train: images/train\nval: images/val\nnames: [cat, dog]"}
    | {"annotations/meta.json": "{}", "notes.xml": "<a/>"},
    "deep folders": {
        f"{s}_zip/{s}/a.{x}": t for s in ("train", "test") for x, t in (("jpg", None), ("xml", XML))
    },
    "darknet": {"obj/a.jpg": None, "obj/b.jpg": None, "obj/a.txt": LINE, "obj/b.txt": LINE}
    | {"train.txt": "data/obj/a.jpg", "test.txt": "data\\obj\\B.JPG", "obj.names": "cat\ndog"}
    | {"obj.data": "classes= 2\ntrain  = data/train.txt\nvalid=data/test.txt\nnames = obj.names"},
    "keras": {"my pics/袋鼠 1.5.JPG": None, "my pics/b.png": None, "pet_classes.txt": "cat\ndog"}
    | {"2007_train.txt": "/home/x/my pics/袋鼠 1.5.JPG 10,15,30,45,1"}
    | {"2007_val.txt": "my pics/b.png\t10, 15, 30, 45, 1 "},
}
RESAVED = {
    "clean": lambda text: text,
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n\r\n",
}


@pytest.mark.parametrize("resave", RESAVED)
@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_record(tmp_path, layout, resave):
    files = {name: text and RESAVED[resave](text) for name, text in LAYOUTS[layout].items()}
    write(tmp_path / "unzipped" / "data", files)
    before = sorted(tmp_path.rglob("*"))
    for path in (tmp_path / "unzipped" / "data", tmp_path / "unzipped"):
        dataset = read_dataset(path)
        train, val = training_splits(dataset, None, None, False, 0)
        assert train.examples[0].image.path != val.examples[0].image.path
        assert objects(dataset, "train") == objects(dataset, val.name) == [("dog", BOX)]
    assert sorted(tmp_path.rglob("*")) == before


def test_roboflows_project_is_no_class(tmp_path):
    dataset = read_dataset(write(tmp_path, LAYOUTS["roboflow coco"]))
    assert (dataset.classes, dataset.ids_in("valid")) == (("cat", "dog"), (1, 2))


@pytest.mark.parametrize(
    ("text", "boxes"),
    [
        ("1 1.0 0.5 0.5 1.0004", [[60, 0, 80, 60]]),
        ("1 0.125 0.25 0.375 0.3 0.2 0.75", [BOX]),
        ("\n 1.0\t0.25  .5 2.5e-1 0.5 \n\n", [BOX]),
        ("", []),
    ],
)
def test_yolo_lines(tmp_path, text, boxes):
    assert objects(read_dataset(one_label_file(tmp_path, text))) == [("dog", b) for b in boxes]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 20 30 20 30", "line 2: .*in pixels"),
        ("2 0.5 0.5 0.1 0.1", "line 2: class 2 .*count from 1"),
        ("0 .5 .5 .2 .2 .4 .4 2 .6 .6 2", "line 2: .*keypoints"),
        ("-1 0.5 0.5 0.1 0.1", "line 2: class -1"),
        ("0 0,5 0,5 0,1 0,1", "line 2: .*decimal points"),
        ("0 0.5 0.5 0.1 nan", "line 2: expected"),
        ("0 0.5 0.5 0.1 0.1 0.9", "line 2: expected"),
    ],
)
def test_bad_yolo_lines_are_named(tmp_path, text, cause):
    with pytest.raises(UserError, match=rf"a\.txt, {cause}"):
        read_dataset(one_label_file(tmp_path, f"{LINE}\n{text}"))


def test_utf16_text_is_refused_by_cause(tmp_path):
    with pytest.raises(UserError, match=r"a\.txt: not UTF-8"):
        read_dataset(one_label_file(tmp_path, LINE.encode("utf-16")))


def test_yolo_and_keras_boxes_survive_a_round_trip(tmp_path):
    boxes = random_boxes(np.random.default_rng(0), 200, 60).astype(float)
    shares = np.hstack([(boxes[:, :2] + boxes[:, 2:]) / 2, boxes[:, 2:] - boxes[:, :2]])
    lines = ["0 " + " ".join(map(str, row / (80, 60, 80, 60))) for row in shares]
    one_label_file(tmp_path, "\n".join(lines))
    listed = " ".join(",".join(map(str, box)) + ",0" for box in boxes)
    write(tmp_path, {"lists/list.txt": f"../a.jpg {listed}", "lists/n.txt": "cat"})
    for path in (tmp_path, tmp_path / "lists" / "list.txt"):
        dataset = read_dataset(path, names=tmp_path / "lists" / "n.txt")
        np.testing.assert_allclose(dataset.splits["all"][0].boxes, boxes, atol=1e-4)
        assert dataset.classes == ("cat",)


def test_an_image_without_labels_is_background_and_an_edit_is_seen(tmp_path):
    write(one_label_file(tmp_path, LINE), {"b.jpg": None})
    assert [len(e.boxes) for e in read_dataset(tmp_path).splits["all"]] == [1, 0]
    write(tmp_path, {"a.txt": "0" + LINE[1:]})
    assert objects(read_dataset(tmp_path)) == [("cat", BOX)]


def test_a_test_set_without_labels_is_neither_scored_nor_trained_on(tmp_path):
    files = {f"train/{n}.jpg": None for n in range(5)} | {f"train/{n}.xml": XML for n in range(5)}
    dataset = read_dataset(write(tmp_path, files | {"test/x.jpg": None}))
    assert (len(dataset.splits["test"]), len(dataset.splits["all"])) == (1, 5)
    assert training_splits(dataset, None, None, False, 0)[1].name == "held-out"


def test_a_missing_image_is_not_taken_from_another_split(tmp_path):
    files = {"a.jpg": None, "a.txt": LINE, "train.txt": "a.jpg", "val.txt": "val/a.jpg"}
    write(tmp_path, files | {"x.data": "train = train.txt\nvalid = val.txt"})
    with pytest.raises(UserError, match=r"val\.txt, line 1: there is no image"):
        read_dataset(tmp_path)


def test_a_yaml_leads_to_one_dataset_and_a_lost_train_split_is_not_replaced(tmp_path):
    yaml = "path: new\ntrain: images/train\nval: images/val\nnames: [cat, dog]"
    write(write(tmp_path, ULTRALYTICS | {"a.yaml": yaml}) / "new", ULTRALYTICS)
    shutil.rmtree(tmp_path / "new" / "images" / "train")
    dataset = read_dataset(tmp_path / "a.yaml")
    assert [e.image.path for e in dataset.splits["all"]] == [tmp_path / "new/images/val/a.jpg"]
    with pytest.raises(UserError, match="train has no labelled object"):
        training_splits(dataset, None, None, False, 0)


def test_labelled_folders_that_are_not_used_are_named(tmp_path):
    files = {f"{s}/a.{x}": t for s in ("train", "eval") for x, t in (("jpg", None), ("xml", XML))}
    [problem] = read_dataset(write(tmp_path, files)).problems
    assert "eval: 1 labelled images in no split" in problem


def test_a_subset_of_classes(tmp_path):
    write_voc(tmp_path, "a", voc_object("sofa") + voc_object("cat", (1, 1, 9, 9)))
    dataset = read_dataset(tmp_path, classes=["couch"])
    assert (objects(dataset), dataset.ids_in("all")) == ([("sofa", [10, 20, 30, 40])], (2,))
    with pytest.raises(UserError, match=r"no class 'cats'. Did you mean cat\?"):
        read_dataset(tmp_path, classes=["cats"])


@pytest.mark.parametrize("encoding", ["utf-16", "gbk", "shift_jis", "utf-8"])
def test_xml_in_the_encoding_that_it_declares(tmp_path, encoding):
    xml = write_voc(tmp_path, "a", voc_object("袋鼠"))
    declared = f'<?xml version="1.0" encoding="{encoding}"?>\r\n' + xml.read_text()
    xml.rename(xml.with_name("A.XML")).write_bytes(declared.encode(encoding))
    assert read_dataset(tmp_path).classes == ("袋鼠",)


@pytest.mark.parametrize(
    ("name", "text", "cause"),
    [
        ("a.xml", "<annotation>" + "<a>" * 10_000, "not readable as XML"),
        ("a.xml", b" " * (17 << 20), "limit of 16 MiB"),
        ("a.xml", '<!DOCTYPE a [<!ENTITY x SYSTEM "b.txt">]><annotation>&x;</annotation>', "entit"),
        ("a.json", '{"info": ' + "[" * 100_000, "not COCO's"),
        ("a.yaml", "train: " + "[" * 5_000, "not readable as YAML"),
        ("a.yaml", b" " * (2 << 20), "limit of 1 MiB"),
        ("a.yaml", "train: .\nx: &x [a, a]\nnames: [*x, *x]", "names must be a list of names"),
    ],
    ids=range(7),
)
def test_input_past_the_limits_is_refused(tmp_path, name, text, cause):
    with pytest.raises(UserError, match=f"{name}.*{cause}"):
        read_dataset(write(tmp_path, {"a.jpg": None, name: text}))


def test_a_yaml_tag_is_not_run(tmp_path):
    made = tmp_path / "made"
    text = f"train: .\nnames: [cat, dog]\nx: !!python/object/apply:os.mkdir [{made}]"
    dataset = read_dataset(write(one_label_file(tmp_path, LINE), {"data.yaml": text}))
    assert (objects(dataset), made.exists()) == ([("dog", BOX)], False)


def test_an_image_past_the_limit_is_refused_from_its_header(tmp_path):
    write_voc(tmp_path, "a", voc_object(), suffix=".bmp")
    with (tmp_path / "images" / "a.bmp").open("r+b") as file:
        file.seek(18)
        file.write(np.int32([20_000, 20_000]).tobytes())
    with pytest.raises(UserError, match=r"a\.bmp.*limit of 178"):
        read_dataset(tmp_path)


def test_a_link_to_a_folder_above_is_followed_once(tmp_path):
    write_voc(tmp_path, "a", voc_object())
    (tmp_path / "images" / "loop").symlink_to(tmp_path / "images")
    assert len(read_dataset(tmp_path).splits["all"]) == 1


def test_tfds_voc_as_tfrecord(monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(TFDS))
    for path in (locate_dataset("tfds:voc/2007"), TFDS / "voc"):
        dataset = read_dataset(path)
        train, test = training_splits(dataset, None, None, True, 0)
        assert [e.image_id for e in train.examples + test.examples] == [
            "000001",
            "000002",
            "000003",
        ]
        assert objects(dataset, "test") == [("dog", [2, 6, 33, 29]), ("sofa", [10, 6, 33, 29])]
        assert test.examples[0].difficult.tolist() == [False, True]
        np.testing.assert_allclose(test.examples[0].image.read()[5, 5], (0, 0, 255), atol=3)


def test_tfds_coco_as_array_record(tmp_path):
    dataset = read_dataset(TFDS / "coco" / "2017")
    assert objects(dataset, "validation") == [("c2", [2.25, 6, 32.25, 26]), ("c80", [0, 0, 40, 9])]
    [val], [test] = dataset.splits["validation"], dataset.splits["test"]
    assert (val.image_id, val.crowd.tolist(), len(test.boxes)) == (2, [False, True], 0)
    np.testing.assert_allclose(val.image.read()[5, 5], (0, 128, 0), atol=3)

    for name in ("coco", "voc"):
        [shard] = shutil.copytree(TFDS / name, tmp_path / name).rglob("*-train.*")
        shard.write_bytes(shard.read_bytes()[:500])
        with pytest.raises(UserError, match=shard.name):
            read_dataset(tmp_path / name)


def test_voc100_is_the_same_in_three_formats(real_data):
    def by_image(path):
        dataset = read_dataset(real_data / "voc100" / path)
        assert sum(len(example.boxes) for example in dataset.splits["all"]) == 273
        return {
            Path(e.file_name).name: (np.array(dataset.classes)[e.labels], e.boxes)
            for e in dataset.splits["all"]
        }

    expected = by_image(".")
    for path in ("as_coco", "as_yolo", "as_yolo/obj.data"):
        for image, (names, boxes) in by_image(path).items():
            distance = np.abs(boxes[:, None] - expected[image][1]).max(axis=-1)
            same = (distance < 1.01) & (names[:, None] == expected[image][0])
            assert same.any(axis=0).all()
            assert same.any(axis=1).all()
