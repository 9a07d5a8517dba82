import numpy as np
import pytest
from PIL import Image, ImageOps

from detectors.data.images import ImageFile

ORANGE = (250, 120, 20)


def corner_picture():
    picture = Image.new("RGB", (64, 32), "navy")
    picture.paste(ORANGE, (0, 0, 32, 16))
    return picture


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp", ".tif"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_as_pillow_applies_it(tmp_path, suffix, orientation):
    path, exif = tmp_path / f"a{suffix}", Image.Exif()
    exif[0x0112] = orientation
    corner_picture().save(path, exif=exif)
    upright = corner_picture()
    upright.getexif()[0x0112] = orientation
    expected = np.asarray(ImageOps.exif_transpose(upright), float)
    assert np.abs(ImageFile.probe(path).read() - expected).mean() < 5


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [
        ("L", ".jpg"),
        ("P", ".png"),
        ("RGBA", ".png"),
        ("LA", ".png"),
        ("CMYK", ".jpg"),
        ("RGB", ".bmp"),
    ],
)
def test_colour_modes(tmp_path, mode, suffix):
    picture = Image.new("RGB", (16, 16), ORANGE).convert(mode, palette=Image.Palette.ADAPTIVE)
    picture.save(tmp_path / f"a{suffix}")
    pixel = ImageFile.probe(tmp_path / f"a{suffix}").read()[8, 8]
    np.testing.assert_allclose(pixel, picture.convert("RGB").getpixel((8, 8)), atol=3)


def test_sixteen_bits_are_scaled(tmp_path):
    Image.fromarray(np.full((4, 4), 0x8000, np.uint16)).save(tmp_path / "a.png")
    assert ImageFile.probe(tmp_path / "a.png").read()[0, 0].tolist() == [128] * 3


@pytest.mark.parametrize("damage", [lambda data: data[:-6], lambda data: data + b"trailer"])
def test_a_jpeg_with_a_rough_end_is_used(tmp_path, damage):
    path = tmp_path / "a.jpg"
    corner_picture().save(path)
    path.write_bytes(damage(path.read_bytes()))
    np.testing.assert_allclose(ImageFile.probe(path).read()[4, 4], ORANGE, atol=5)


@pytest.mark.parametrize(
    ("size", "suffix"), [((800, 640), ".jpg"), ((802, 641), ".jpg"), ((800, 640), ".png")]
)
def test_a_large_image_is_averaged_down_over_its_whole_extent(tmp_path, size, suffix):
    pixels = np.zeros(size[::-1], np.uint8)
    pixels[:, size[0] // 2 :: 2] = 200  # stripes, which plain sampling would turn black or white
    Image.fromarray(pixels).save(tmp_path / f"a{suffix}", quality=98)
    small = ImageFile.probe(tmp_path / f"a{suffix}").read(scale=0.1, rough=True)
    assert small.shape == (80, 100, 3)
    np.testing.assert_allclose(small[40, :, 0], np.repeat([0, 100], 50), atol=5)
