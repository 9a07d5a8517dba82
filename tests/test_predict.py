import copy
import json
import pickle

import cv2
import jax.numpy as jnp
import numpy as np
import pytest
from PIL import Image

import detectors
from detectors import drawing, fonts
from detectors.data.formats import read_dataset
from detectors.data.video import VideoFile
from detectors.engine import devices, network, tiles
from detectors.structures import Prediction


def rows(folder):
    return json.loads((folder / "runs" / "predict" / "detections.json").read_text())


def write_video(path, frames, rate):
    writer = cv2.VideoWriter(
        str(path), cv2.VideoWriter.fourcc(*"MJPG"), rate, frames[0].shape[1::-1]
    )
    for frame in frames:
        writer.write(frame)
    writer.release()


def test_a_video_gives_a_video_and_detections_per_frame(run, finished_run, shapes, tmp_path):
    write_video(tmp_path / "a.avi", [cv2.imread(str(p)) for p in shapes.glob("images/val*")], 12.5)
    (tmp_path / "broken.mp4").write_bytes(b"no video")
    status, output = run("predict", "--model", finished_run, "*.mp4", "a.avi", "--score", 0.005)
    assert (status, "broken.mp4: not a readable video" in output) == (2, True)
    drawn = VideoFile.probe(tmp_path / "runs" / "predict" / "a.mp4")
    assert (drawn.rate, [frame.shape for frame in drawn.frames()]) == (12.5, [(144, 192, 3)] * 5)

    found = detectors.load(finished_run).predict(
        VideoFile.probe(tmp_path / "a.avi").frames(), 0.005
    )
    expected = [(frame, score) for frame, own in enumerate(found) for score in own.scores.tolist()]
    assert [(row["frame"], row["score"]) for row in rows(tmp_path)] == expected != []


@pytest.mark.parametrize("form", ["voc", "yolo"])
def test_labels_read_back_as_a_dataset_and_are_not_overwritten(
    run, finished_run, shapes, tmp_path, form
):
    arguments = "predict", "--model", finished_run, shapes / "images" / "val*", "--labels", form
    arguments += "--no-pictures", "--score", 0.005, "--max-detections", 3
    assert run(*arguments)[0] == 0
    out = tmp_path / "runs" / "predict"
    assert not list(out.glob("*.jpg"))
    (out / "images").symlink_to(shapes / "images")
    dataset = read_dataset(out)
    boxes = np.concatenate([example.boxes for example in dataset.splits["all"]])
    names = [dataset.classes[label] for e in dataset.splits["all"] for label in e.labels]
    corners = [(x, y, x + w, y + h) for x, y, w, h in (row["bbox"] for row in rows(tmp_path))]
    assert names == [row["category_name"] for row in rows(tmp_path)]
    np.testing.assert_allclose(boxes, corners, atol=0.51)
    assert "may have been corrected" in run(*arguments)[1]


def test_a_stream_reads_only_a_little_ahead_and_compiles_once(finished_run):
    taken, model = [], detectors.load(finished_run).adjusted(max_detections=7)
    before = network._compiled_detect()._cache_size()

    def images():
        for number in range(100):
            taken.append(number)
            yield np.zeros((20 + number, 150 - number, 3), np.uint8)

    assert max(len(taken) - done for done, _ in enumerate(model.stream(images()))) < 64
    assert network._compiled_detect()._cache_size() == before + 1


def test_images_side_by_side_give_what_each_gives_alone(finished_run, monkeypatch):
    model = detectors.load(finished_run)
    images = list(np.random.default_rng(0).integers(0, 256, (9, 40, 50, 3), np.uint8))
    alone = [model.predict(image, score=0)[0] for image in images]
    # So small a network may finish before the next image comes.
    monkeypatch.setattr(type(jnp.zeros(1)), "is_ready", lambda _: False)
    helper, helped = network._helper(), []
    monkeypatch.setattr(network, "_helper", lambda: helped.append(1) or helper)
    for found, expected in zip(model.predict(images, score=0), alone, strict=True):
        np.testing.assert_equal((found.boxes, found.scores), (expected.boxes, expected.scores))
    assert len(helped) in (4, 5) or devices.batches_side_by_side() == 1


def test_a_model_that_has_predicted_can_be_copied(finished_run):
    model, image = detectors.load(finished_run), np.zeros((40, 50, 3), np.uint8)
    [expected] = model.predict(image, score=0)
    [found] = copy.deepcopy(model).predict(image, score=0)
    np.testing.assert_equal(found.scores, expected.scores)


def test_a_prediction_prints_and_draws(finished_run, shapes):
    found = detectors.load(finished_run).predict([shapes / "images" / "val0000.jpg"] * 2, 0.005)
    best = found[0].select(found[0].scores >= found[0].scores[0])
    assert repr(best).splitlines()[1].split()[:2] == [best.names[0], f"{best.scores[0]:.3f}"]
    assert best.draw().size == pickle.loads(pickle.dumps(best)).draw().size == (192, 144)
    assert found._repr_png_()[:4] == best._repr_png_()[:4] == b"\x89PNG"


def test_tiles_find_each_object_once_and_whole():
    rng = np.random.default_rng(0)
    corners = np.indices((11, 7)).reshape(2, -1).T * 90 + rng.integers(0, 30, (77, 2))
    objects = np.vstack(
        [np.hstack([corners, corners + rng.integers(8, 45, (77, 2))]), [50, 60, 800, 500]]
    )
    labels, windows = np.append(np.zeros(77, int), 1), tiles.tile_windows(1000, 640, 256)

    def seen_in(window, visible):
        boxes = objects.clip(np.tile(window[:2], 2), np.tile(window[2:], 2)) - np.tile(
            window[:2], 2
        )
        found = Prediction(np.float32(boxes), rng.random(78), labels, ("small", "large"))
        return found.select(visible & np.all(boxes[:, 2:] > boxes[:, :2], axis=1))

    parts = [seen_in(windows[0], labels == 1), *(seen_in(w, True) for w in windows[1:])]
    assert sorted(tiles.merged(parts, windows, 0.45).boxes.tolist()) == sorted(objects.tolist())


def test_tiles_come_back_in_the_pictures_pixels(finished_run):
    model = detectors.load(finished_run).adjusted(max_detections=2)
    pixels = np.random.default_rng(0).integers(0, 256, (64, 200, 3), np.uint8)
    tiled, small = model.predict([pixels, pixels[:, :60]], 0.001, tile=64)
    assert len(tiled.boxes) > 2
    assert 136 < tiled.boxes[:, 2].max() <= 200
    np.testing.assert_array_equal(small.boxes, model.predict(pixels[:, :60], 0.001)[0].boxes)


@pytest.mark.parametrize(
    "names", [("袋鼠", "考拉"), ("кот", "пёс"), ("قطة", "كلب"), ("แมว", "หมา")]
)
def test_names_of_one_length_in_any_script_are_drawn_differently(names):
    def drawn(label):
        found = Prediction(np.float32([[9, 40, 90, 90]]), np.ones(1), np.zeros(1, int), (label,))
        return np.asarray(drawing.draw(np.zeros((99, 400, 3), np.uint8), found))

    assert not np.array_equal(*map(drawn, names))
    assert fonts.legible("кот", 12)[0] == "кот"


def test_without_a_font_a_name_is_spelt_in_latin_letters(monkeypatch):
    monkeypatch.setattr(fonts, "_installed", list)
    assert fonts.legible("北京", 12)[0] == "BeiJing"


def test_an_output_never_writes_through_a_link(run, finished_run, tmp_path):
    Image.new("RGB", (50, 40), "red").save(tmp_path / "a.jpg")
    before = (tmp_path / "a.jpg").read_bytes()
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "a.jpg").symlink_to(tmp_path / "a.jpg")
    assert run("predict", "--model", finished_run, "a.jpg", "--out", "out", "--score", 0)[0] == 0
    assert (tmp_path / "a.jpg").read_bytes() == before
