"""A font that has all the letters of a label."""

from functools import cache, lru_cache
from pathlib import Path

from anyascii import anyascii
from PIL import ImageFont

from detectors.console import say

Font = ImageFont.FreeTypeFont | ImageFont.ImageFont

_UNREADABLE = ("lastresort", "emoji")  # placeholders for every letter; bitmaps of one size


@lru_cache(4096)
def legible(name: str, size: int) -> tuple[str, Font]:
    """Where no installed font has its letters, the name is spelt in Latin ones."""
    if not name.isascii() and (path := _font_with(name)):
        return name, ImageFont.truetype(path, size)
    return " ".join(anyascii(name).split()), ImageFont.load_default(size)


@cache
def _font_with(name: str) -> str | None:
    from matplotlib import ft2font  # slow to import, and seldom needed

    for path in _installed():
        try:
            font = ft2font.FT2Font(path)
        except OSError, RuntimeError:
            continue
        if font.scalable and all(font.get_char_index(ord(letter)) for letter in name):
            return path
    say(f"No installed font has the letters of {name}, so it is drawn as {anyascii(name)}")
    return None


@cache
def _installed() -> list[str]:
    """matplotlib's DejaVu, then the system's, with plain sans-serif ones first."""
    from matplotlib import font_manager, get_data_path

    def plainness(path: str) -> tuple[bool, bool, str]:
        return "sans" not in path.lower(), "regular" not in path.lower(), path

    paths = [
        p for p in font_manager.findSystemFonts() if not any(w in p.lower() for w in _UNREADABLE)
    ]
    return [str(Path(get_data_path(), "fonts/ttf/DejaVuSans.ttf")), *sorted(paths, key=plainness)]
