from collections import Counter
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import pytest
from PIL import Image

from detectors.data import pipeline
from detectors.data.augment import Augmentation
from detectors.data.formats import read_dataset
from detectors.data.framing import Framing
from detectors.data.images import ImageFile
from detectors.data.pipeline import TrainingBatches
from detectors.data.placement import GREY, Placement
from detectors.data.records import Example
from detectors.structures import RESIZE_MODES, Canvas
from tests.helpers import random_boxes, voc_object, write_voc

PLAIN = Augmentation(min_visible=0.01)
SMALL = [Framing(Canvas(32, 32))]
MOVING = replace(PLAIN, scale=(0.4, 2.0), aspect=0.3, shift=0.3, flip=0.5)


def example_of(width, height, boxes=()):
    boxes = np.float32(boxes).reshape(-1, 4)
    labels, flags = np.zeros(len(boxes), np.int32), np.zeros(len(boxes), bool)
    return Example("a", "a.jpg", ImageFile(Path("a"), width, height), boxes, labels, flags, flags)


@pytest.mark.parametrize("resize", RESIZE_MODES)
def test_boxes_map_back_to_original_pixels(resize):
    rng = np.random.default_rng(0)
    for width, height in rng.integers(1, 5000, (50, 2)).tolist():
        boxes = random_boxes(rng, 5, 1) * (width, height, width, height)
        placement = replace(
            Framing(Canvas(416, 224), resize).place(width, height), flipped=width % 2 == 0
        )
        np.testing.assert_allclose(
            placement.to_original(placement.to_canvas(boxes)), boxes, atol=1e-3
        )


def test_letterbox_is_centred_on_grey():
    placement = Framing(Canvas(64, 64)).place(200, 100)
    canvas = placement.on_canvas(placement.visible_part(np.zeros((100, 200, 3), np.uint8)))
    assert canvas[:, 0, 0].tolist() == [GREY] * 16 + [0] * 32 + [GREY] * 16


def test_short_side_scales_as_the_paper_does_on_four_canvases():
    framing, canvases = Framing(Canvas(600, 600), "short_side"), set()
    for width, height in np.random.default_rng(0).integers(50, 3000, (300, 2)).tolist():
        placement = framing.place(width, height)
        scale = min(600 / min(width, height), 1000 / max(width, height))
        np.testing.assert_allclose(placement.size, (scale * width, scale * height), atol=0.51)
        assert placement.window.tolist() == [0, 0, *placement.size]
        canvases.add(placement.canvas)
    assert canvases == {(800, 608), (608, 800), (1024, 608), (608, 1024)}


def test_each_batch_shares_a_canvas_and_every_image_has_its_turn(tmp_path):
    for number, size in enumerate([(80, 60)] * 4 + [(60, 80)] * 3 + [(200, 50)]):
        write_voc(tmp_path, str(number), voc_object(), size)
    framings = [Framing(Canvas(96, 96), "short_side")]
    batches = TrainingBatches(read_dataset(tmp_path).splits["all"], 2, framings, PLAIN, 0)
    steps = [batches.examples(step) for step in range(40)]
    assert all(a.image.width == b.image.width for a, b in steps)
    assert set(Counter(e.file_name for step in steps for e in step).values()) == {10}


SSD_LIKE = replace(PLAIN, zoom_out=4.0, iou_crop=True, flip=0.5)


@pytest.mark.parametrize("resize", RESIZE_MODES)
@pytest.mark.parametrize("augmentation", [MOVING, SSD_LIKE])
def test_boxes_follow_their_pixels(resize, augmentation):
    pixels = np.zeros((90, 140, 3), np.uint8)
    pixels[20:50, 10:60, 0] = 255
    example, seen = example_of(140, 90, [10, 20, 60, 50]), 0
    for seed in range(200):
        canvas, boxes, *_ = augmentation.apply(
            example, lambda _: pixels, Framing(Canvas(96, 128), resize), np.random.default_rng(seed)
        )
        rows, columns = np.nonzero((canvas[..., 0] > 127) & (canvas[..., 1] == 0))
        if len(boxes) and len(rows):
            drawn = [columns.min(), rows.min(), columns.max() + 1, rows.max() + 1]
            np.testing.assert_allclose(boxes[0], drawn, atol=0.8)
        elif not augmentation.iou_crop:  # which drops a box whose centre it cuts off
            assert len(rows) < 100
        seen += len(boxes)
    assert 100 < seen < 200


@pytest.mark.parametrize("mosaic", [0, 0.5])
def test_boxes_follow_photographs_that_are_not_kept_decoded(mosaic, tmp_path, monkeypatch):
    pixels = np.zeros((480, 640, 3), np.uint8)
    pixels[96:320, 64:400] = 255
    Image.fromarray(pixels).save(tmp_path / "a.jpg")
    example = replace(
        example_of(640, 480, [64, 96, 400, 320]), image=ImageFile.probe(tmp_path / "a.jpg")
    )
    augmentation = replace(PLAIN, scale=(0.25, 2.0), flip=0.5, mosaic=mosaic, min_visible=0)
    monkeypatch.setattr(pipeline, "_CACHE_BYTES", 0)
    batch = TrainingBatches([example], 32, [Framing(Canvas(128, 128))], augmentation, 0).batch(0)
    for image, boxes, valid in zip(batch.images, batch.boxes, batch.valid, strict=True):
        inner, outer = np.zeros((2, 128, 128), bool)
        for x1, y1, x2, y2 in boxes[valid].round().astype(int):
            inner[y1 + 1 : max(y2 - 1, 0), x1 + 1 : max(x2 - 1, 0)] = True
            outer[max(y1 - 1, 0) : y2 + 1, max(x1 - 1, 0) : x2 + 1] = True
        white = image[..., 0] > 192
        assert white[inner].all()
        assert not white[~outer].any()
    assert batch.valid.any(axis=1).sum() > 24


def test_colour_jitter_stays_in_its_range():
    pixels, jitter = np.full((8, 8, 3), (120, 60, 60), np.uint8), replace(PLAIN, hue=0.1, value=1.5)
    colours = np.array([jitter.recolour(pixels, np.random.default_rng(s))[0, 0] for s in range(99)])
    assert (colours.argmax(axis=1) == 0).all()
    assert 79 <= colours[:, 0].min() < 90
    assert 165 < colours[:, 0].max() <= 181
    assert {-1, 1} <= set(np.sign(colours[:, 1].astype(int) - colours[:, 2]))


def test_recolouring_equals_tables_for_hue_saturation_and_value():
    pixels = np.random.default_rng(0).integers(0, 256, (1, 800, 3), np.uint8)
    # OpenCV finds a hue to 0.16 of a step, so one that is about halfway may round either way.
    steps = cv2.cvtColor(np.float32(pixels), cv2.COLOR_RGB2HSV)[..., 0] / 2
    pixels = pixels[abs(steps % 1 - 0.5) > 0.16][: 9 * 37].reshape(9, 37, 3)
    hsv = cv2.cvtColor(pixels, cv2.COLOR_RGB2HSV).astype(float)
    for seed in range(60):
        draws = np.random.default_rng(seed)
        turn, gains = round(180 * draws.uniform(-0.5, 0.5)), draws.uniform(1, (1.5, 2.0))
        gains **= np.where(draws.random(2) < 0.5, 1, -1)
        changed = np.dstack(
            [(hsv[..., 0] + turn) % 180, (hsv[..., 1:] * gains).round().clip(0, 255)]
        )
        actual = replace(PLAIN, hue=0.5, saturation=1.5, value=2.0).recolour(
            pixels, np.random.default_rng(seed)
        )
        expected = cv2.cvtColor(changed.astype(np.uint8), cv2.COLOR_HSV2RGB)
        np.testing.assert_allclose(actual, expected, atol=2)


def test_the_visible_part_is_a_crop_of_the_whole_resized_image():
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (31, 47, 3), np.uint8)
    for number in range(200):
        size, (x, y) = tuple(rng.integers(1, 99, 2).tolist()), rng.integers(-60, 40, 2).tolist()
        placement = Placement(Canvas(32, 24), (47, 31), size, (x, y), flipped=number % 2 == 0)
        whole = cv2.resize(pixels, size)[:, :: -1 if placement.flipped else 1]
        wide = np.full((300, 300, 3), GREY, np.uint8)
        wide[60 + y : 60 + y + size[1], 60 + x : 60 + x + size[0]] = whole
        actual = placement.on_canvas(placement.visible_part(pixels))
        np.testing.assert_allclose(actual, wide[60:84, 60:92], atol=2)


def test_the_visible_part_is_recoloured_once_at_any_scale():
    rng = np.random.default_rng(0)
    pixels = rng.integers(0, 256, (31, 47, 3), np.uint8)
    for _ in range(100):
        size, corner = (tuple(rng.integers(*ends, 2).tolist()) for ends in ((12, 150), (-9, 9)))
        placement = Placement(Canvas(32, 24), (47, 31), size, corner)
        expected = 255 - placement.visible_part(pixels)
        np.testing.assert_allclose(placement.visible_part(pixels, np.invert), expected, atol=1)


def test_a_batch_depends_on_seed_and_step_alone(shapes):
    def batches(seed):
        return TrainingBatches(
            read_dataset(shapes).splits["train"],
            3,
            SMALL[0].rescaled((1, 3)),
            MOVING,
            seed,
        )

    whole, later = (
        list(batches(0).stream(0, 60, workers=3)),
        list(batches(0).stream(17, 60, workers=1)),
    )
    np.testing.assert_equal(later, whole[17:])
    assert not np.array_equal(batches(1).batch(0).boxes, whole[0].boxes)
    sides = np.array([batch.images.shape[1] for batch in whole]).reshape(6, 10)
    assert (sides == sides[:, :1]).all()
    assert len(np.unique(sides)) > 1


def test_an_epoch_shows_every_image_once(shapes):
    batches = TrainingBatches(read_dataset(shapes).splits["train"], 4, SMALL, PLAIN, 0)
    first, second = (
        [e.file_name for step in steps for e in batches.examples(step)]
        for steps in ((0, 1, 2), (3, 4, 5))
    )
    assert first != second
    assert sorted(first) == sorted(set(second))


def test_no_object_is_dropped_to_fit_and_difficult_ones_are_left_out(tmp_path):
    write_voc(tmp_path, "a", voc_object() * 300 + voc_object(extra="<difficult>1</difficult>"))
    batch = TrainingBatches(read_dataset(tmp_path).splits["all"], 1, SMALL, PLAIN, 0).batch(0)
    assert (batch.valid.shape, batch.valid.sum()) == ((1, 512), 300)


def test_the_papers_canvases():
    canvases = [f.canvas for f in Framing(Canvas(416, 416)).rescaled((320 / 416, 608 / 416))]
    assert canvases == [(side, side) for side in range(320, 609, 32)]


@pytest.mark.parametrize(
    ("field", "most"),
    [
        ("brightness", 0.2),
        ("contrast", 1.5),
        ("blur", 2),
        ("sharpen", 1),
        ("noise", 0.1),
        ("pixel_dropout", 0.1),
    ],
)
def test_each_distortion_acts_half_the_time_and_keeps_the_picture(field, most):
    pixels = (
        np.random.default_rng(0).integers(60, 200, (4, 4, 3), np.uint8).repeat(8, 0).repeat(8, 1)
    )
    results = [
        replace(PLAIN, **{field: most}).distort(pixels, np.random.default_rng(s)) for s in range(60)
    ]
    assert 15 < sum(not np.array_equal(result, pixels) for result in results) < 45
    for result in results:
        assert result.dtype == np.uint8
        assert np.corrcoef(result.ravel(), pixels.ravel())[0, 1] > 0.6


@pytest.mark.parametrize("mixing", [{}, {"mosaic": 1.0}, {"mixup": 1.0}])
def test_boxes_and_proposals_follow_their_pixels_through_mixing(tmp_path, mixing):
    examples = []
    for label, colour in enumerate(np.eye(3, dtype=np.uint8) * 255):
        pixels = np.zeros((60, 80, 3), np.uint8)
        pixels[15:45, 20:60] = colour
        Image.fromarray(pixels).save(tmp_path / f"{label}.png")
        example = example_of(80, 60, [20, 15, 60, 45])
        image = ImageFile.probe(tmp_path / f"{label}.png")
        examples.append(
            replace(example, image=image, labels=np.array([label]), proposals=example.boxes)
        )
    augmentation = Augmentation(scale=(0.5, 1), flip=0.5, unmixed_end=0.5, **mixing)
    batches = TrainingBatches(examples, 8, [Framing(Canvas(96, 96))], augmentation, 0, None, 4, 2)
    batch = batches.batch(0)
    assert (batch.valid.sum() > 8, batches.batch(1).valid.sum()) == (bool(mixing), 8)
    for image, boxes, labels, valid, _, _, proposals in zip(*batch, strict=True):
        assert sorted(proposals[: valid.sum()].tolist()) == sorted(boxes[valid].tolist())
        for (x1, y1, x2, y2), label in zip(boxes[valid].astype(int), labels[valid], strict=True):
            assert np.all(image[y1 + 2 : max(y2 - 1, 0), x1 + 2 : max(x2 - 1, 0), label] > 60)


@pytest.mark.parametrize("flipped", [False, True])
def test_a_mostly_hidden_image_is_drawn_as_a_whole_one_is(flipped):
    pixels = np.random.default_rng(0).integers(0, 256, (40, 50, 3), np.uint8)
    whole = Placement(Canvas(90, 70), (50, 40), (90, 70), (0, 0), flipped).visible_part(pixels)
    part = Placement(Canvas(30, 20), (50, 40), (90, 70), (-65, 3), flipped).visible_part(pixels)
    np.testing.assert_allclose(part.astype(int), whole[:17, 65:], atol=6)
