"""Generated pictures, and the ways a picture gets small, for training and evaluation."""

import io
import string

import numpy as np
from PIL import Image, ImageDraw, ImageFont

SCALE = 4
FILTERS = {
    "bicubic": Image.Resampling.BICUBIC,
    "box": Image.Resampling.BOX,
    "lanczos": Image.Resampling.LANCZOS,
    "bilinear": Image.Resampling.BILINEAR,
}
SUPERSAMPLE = 3  # Pillow draws shapes without anti-aliasing


def compress(picture: Image.Image, quality: int, *, full_chroma: bool = False) -> Image.Image:
    """Pass through JPEG."""
    encoded = io.BytesIO()
    picture.save(encoded, "JPEG", quality=quality, subsampling="4:4:4" if full_chroma else "4:2:0")
    return Image.open(encoded).convert("RGB")


def reduce(picture: Image.Image, filter_name: str, jpeg_quality: int | None = None) -> Image.Image:
    """Shrink by SCALE, then pass through JPEG if a quality is given."""
    small = picture.resize((picture.width // SCALE, picture.height // SCALE), FILTERS[filter_name])
    return small if jpeg_quality is None else compress(small, jpeg_quality)


def colour(rng: np.random.Generator) -> tuple[int, ...]:
    """Mostly muted, as in photos, and clipped so that pure black and white occur."""
    rgb = rng.uniform(-20, 275) + rng.normal(0, rng.choice([8, 30, 80]), 3)
    return tuple(int(value) for value in rgb.clip(0, 255))


def plain(rng: np.random.Generator, size: int) -> Image.Image:
    """One colour, often a saturated one."""
    return Image.new("RGB", (size, size), tuple(rng.integers(-80, 336, 3).clip(0, 255)))


def shapes(rng: np.random.Generator, size: int) -> Image.Image:
    """Overlapping ellipses, triangles, rectangles and lines."""
    side = size * SUPERSAMPLE
    picture = Image.new("RGB", (side, side), colour(rng))
    draw = ImageDraw.Draw(picture)
    for _ in range(rng.integers(4, 30)):
        radius = side * np.exp(rng.uniform(-3.5, -0.3))
        points = rng.uniform(0, side, 2) + rng.uniform(-radius, radius, (3, 2))
        corners = points.ravel().tolist()
        box = [*points.min(axis=0), *points.max(axis=0)]
        stroke = int(rng.integers(2, 6 * SUPERSAMPLE))
        match rng.integers(5):
            case 0:
                draw.ellipse(box, fill=colour(rng))
            case 1:
                draw.ellipse(box, outline=colour(rng), width=stroke)
            case 2:
                draw.polygon(corners, fill=colour(rng))
            case 3:
                draw.rectangle(box, fill=colour(rng))
            case _:
                draw.line(corners, fill=colour(rng), width=stroke)
    return picture.resize((size, size), Image.Resampling.LANCZOS)


def text(rng: np.random.Generator, size: int) -> Image.Image:
    """Lines of random characters in Pillow's built-in font."""
    picture = Image.new("RGB", (size, size), colour(rng))
    draw = ImageDraw.Draw(picture)
    alphabet = list(string.ascii_letters + string.digits + " " * 10 + ".,-()")
    top = int(rng.integers(-20, 5))
    while top < size:
        height = int(rng.integers(20, 72))
        line = "".join(rng.choice(alphabet, 2 * size // height + 2))
        draw.text(
            (rng.uniform(-20, 10), top),
            line,
            fill=colour(rng),
            font=ImageFont.load_default(height),
            stroke_width=int(rng.random() < 0.25),
        )
        top += height + 4
    return picture
