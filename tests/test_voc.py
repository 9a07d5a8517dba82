import shutil

import numpy as np
import pytest
from PIL import Image

from detectors.data.formats import read_dataset
from detectors.data.splits import training_splits
from detectors.errors import UserError
from tests.helpers import voc_object, write_voc

BOX = [10, 20, 30, 40]  # what voc_object's 1-based corners mean


def only_example(folder):
    [example] = read_dataset(folder).splits["all"]
    return example


def names(split):
    return [example.image_id for example in split]


@pytest.mark.parametrize(
    ("folder", "images", "boxes", "splits"),
    [
        ("kangaroo", 164, 266, {"train": 132, "val": 32}),
        ("bccd", 364, 4888 - 2, {"train": 205, "val": 87, "test": 72, "trainval": 292}),
        ("voc100", 100, 273, {}),
    ],
)
def test_real_datasets(real_data, folder, images, boxes, splits):
    dataset = read_dataset(real_data / folder)
    assert {name: len(split) for name, split in dataset.splits.items()} == splits | {"all": images}
    assert sum(len(example.boxes) for example in dataset.splits["all"]) == boxes
    for example in dataset.splits["all"]:
        assert example.image.read().shape == (example.image.height, example.image.width, 3)


@pytest.mark.parametrize(
    ("body", "box"),
    [
        (voc_object(), BOX),
        ("<size><width>0</width></size><filename>stale</filename>" + voc_object(), BOX),
        (voc_object(box=(0, 45.7, 83, " 62\n")), [0, 44.7, 80, 60]),
        (voc_object(extra=voc_object("hand", (1, 1, 5, 5)).replace("object", "part")), BOX),
        (
            voc_object(" cat\n", extra="<difficult>Unspecified</difficult>").replace(
                "xmin", "XMIN"
            ),
            BOX,
        ),
    ],
)
def test_objects_as_tools_write_them(tmp_path, body, box):
    write_voc(tmp_path, "a", body)
    dataset, example = read_dataset(tmp_path), only_example(tmp_path)
    assert (dataset.classes, dataset.problems, example.difficult.tolist()) == (
        ("cat",),
        [],
        [False],
    )
    np.testing.assert_allclose(example.boxes, [box])


def test_boxes_survive_a_round_trip(tmp_path):
    rng = np.random.default_rng(0)
    low = rng.integers(0, 30, (300, 2))
    boxes, hard = np.hstack([low, low + rng.integers(2, 30, (300, 2))]), rng.integers(2, size=300)
    classes = rng.choice(["b", "袋鼠", "a c"], 300)
    objects = [
        voc_object(name, box + np.array([1, 1, 0, 0]), f"<difficult>{flag}</difficult>")
        for name, box, flag in zip(classes, boxes, hard, strict=True)
    ]
    write_voc(tmp_path, "a", "".join(objects))
    example = only_example(tmp_path)
    np.testing.assert_array_equal(example.boxes, boxes)
    np.testing.assert_array_equal(example.difficult, hard)
    np.testing.assert_array_equal(np.array(read_dataset(tmp_path).classes)[example.labels], classes)


def test_unusable_boxes_and_wrong_sizes_are_named(tmp_path):
    bad = [voc_object(box=box) for box in ((30, 21, 11, 40), (5, 5, 5, 5), (90, 1, 99, 9))]
    write_voc(
        tmp_path,
        "a",
        "<size><width>8</width><height>6</height></size>" + voc_object() + "".join(bad),
    )
    assert only_example(tmp_path).boxes.tolist() == [BOX]
    for problem, words in zip(
        read_dataset(tmp_path).problems, ["8x6", "object 2", "object 3", "object 4"], strict=True
    ):
        assert "a.xml" in problem
        assert words in problem


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (voc_object(box=("1,5", 2, 30, 40)), "<xmin>.*'1,5'"),
        (voc_object(box=(1, "nan", 30, 40)), "<ymin>"),
        (voc_object(name=""), "no <name>"),
        ("<object><name>a</name></object>", "missing"),
        ("<object>", "not readable as XML"),
    ],
)
def test_bad_files_are_named(tmp_path, body, cause):
    write_voc(tmp_path, "a", body)
    with pytest.raises(UserError, match=rf"a\.xml.*{cause}"):
        read_dataset(tmp_path)


def test_entities_are_refused(tmp_path):
    xml = write_voc(tmp_path, "a", voc_object("&x;"))
    xml.write_text('<!DOCTYPE annotation [<!ENTITY x "cat">]>' + xml.read_text())
    with pytest.raises(UserError, match=r"a\.xml"):
        read_dataset(tmp_path)


@pytest.mark.parametrize("content", [b"", b"not an image"])
def test_an_unreadable_image_is_named(tmp_path, content):
    write_voc(tmp_path, "a", voc_object())
    (tmp_path / "images" / "a.jpg").write_bytes(content)
    with pytest.raises(UserError, match=r"a\.jpg"):
        read_dataset(tmp_path)


def test_backgrounds_are_kept(tmp_path):
    for name, body in {"a": voc_object(), "b": "", "c": None}.items():
        write_voc(tmp_path, name, body, parts=(".", "."))
    assert [len(example.boxes) for example in read_dataset(tmp_path).splits["all"]] == [1, 0, 0]


def test_lists_as_people_type_them(tmp_path):
    for name in ("a 1.5", "袋鼠", "c", "d"):
        write_voc(tmp_path, name, voc_object(), suffix=".JPG")
    text = "\ufeffa 1.5\r\n\r\n\tC:\\data\\images\\袋鼠.JPG \r\n./images/c.jpg\r\nc"
    (tmp_path / "Train.txt").write_bytes(text.encode())
    assert names(read_dataset(tmp_path).splits["train"]) == ["a 1.5", "袋鼠", "c"]
    (tmp_path / "val.txt").write_text("d\ne\n")
    with pytest.raises(UserError, match=r"val\.txt, line 2.*'e'"):
        read_dataset(tmp_path)


@pytest.mark.parametrize(
    ("stated", "used"), [((60, 80), (60, 80)), ((80, 60), (80, 60)), ((0, 0), (60, 80))]
)
def test_exif_turns_the_image_unless_the_labeller_ignored_it(tmp_path, stated, used):
    exif = Image.Exif()
    exif[0x0112] = 6
    size = "<size><width>{}</width><height>{}</height></size>".format(*stated)
    write_voc(tmp_path, "a", size + voc_object(), exif=exif)
    assert only_example(tmp_path).image.read().shape[1::-1] == used


def test_vocdevkit_trains_on_both_years_and_scores_on_2007(tmp_path):
    for year, lists in {
        "2007": {"trainval": "a", "test": "b"},
        "2012": {"trainval": "c", "test": "unlabelled"},
    }.items():
        root = tmp_path / f"VOC{year}"
        (root / "ImageSets" / "Main").mkdir(parents=True)
        (root / "ImageSets" / "Main" / "cat_train.txt").write_text("a -1")
        for split, name in lists.items():
            write_voc(
                root,
                name,
                None if name == "unlabelled" else voc_object(),
                parts=("JPEGImages", "Annotations"),
            )
            (root / "ImageSets" / "Main" / f"{split}.txt").write_text(name)
    train, val = training_splits(read_dataset(tmp_path), None, None, True, 0)
    assert (names(train.examples), names(val.examples)) == (["a", "c"], ["b"])


def test_a_fifth_is_held_out_with_copies_on_one_side(tmp_path):
    for number in range(10):
        write_voc(tmp_path, str(number), voc_object())
        shutil.copy(
            tmp_path / "images" / f"{number}.jpg", tmp_path / "images" / f"{number}-copy.jpg"
        )
    held_out = set()
    for seed in range(3):
        train, val = (
            names(s.examples)
            for s in training_splits(read_dataset(tmp_path), None, None, False, seed)
        )
        assert (len(train), len(val)) == (16, 4)
        assert not {name[0] for name in train} & {name[0] for name in val}
        held_out.add(tuple(val))
    assert len(held_out) > 1


def test_scored_images_are_never_trained_on(tmp_path):
    for name in "abc":
        write_voc(tmp_path, name, voc_object())
    (tmp_path / "trainval.txt").write_text("a\nb\nc")
    (tmp_path / "val.txt").write_text("c")
    train, val = training_splits(read_dataset(tmp_path), None, None, False, 0)
    assert (names(train.examples), names(val.examples)) == (["a", "b"], ["c"])


def test_subfolders_are_splits_and_a_copy_of_a_scored_image_is_not_trained_on(tmp_path):
    for name in ("train/a", "train/b", "val/c"):
        write_voc(tmp_path, name, voc_object())
    shutil.copy(tmp_path / "images" / "val" / "c.jpg", tmp_path / "images" / "train" / "b.jpg")
    train, val = training_splits(read_dataset(tmp_path), None, None, False, 0)
    assert (names(train.examples), names(val.examples)) == (["train/a"], ["val/c"])


def test_a_recorded_hold_out_is_kept(tmp_path):
    for name in "abcde":
        write_voc(tmp_path, name, voc_object())
    _, val = training_splits(read_dataset(tmp_path), None, None, False, 0, ["b.jpg", "e.jpg"])
    assert names(val.examples) == ["b", "e"]


def test_an_unclear_layout_says_what_was_found(tmp_path):
    write_voc(tmp_path, "a", None)
    with pytest.raises(UserError, match=r"found 1 \.jpg in images/.*Expected images with"):
        read_dataset(tmp_path)
