"""Pairs of small and large patches for the built-in upscaler."""

import numpy as np
import pictures
from numpy.typing import NDArray
from PIL import Image, ImageOps
from skimage import data

PATCH = 128
# Public domain or CC0, credited in docs/built-in-model.md. Values are shares of the patches.
PHOTOS = {
    "astronaut": 10,
    "camera": 6,
    "brick": 1,
    "grass": 1,
    "gravel": 1.5,
    "hubble_deep_field": 0.5,
    "retina": 0.5,
    "text": 0.5,
}
FILTER_SHARES = {"bicubic": 0.5, "box": 0.25, "lanczos": 0.2, "bilinear": 0.05}
JPEG_SHARE = 0.25


class Patches:
    """A seeded source of large patches."""

    def __init__(self, rng: np.random.Generator) -> None:
        self.rng = rng
        self.photos = [Image.fromarray(getattr(data, name)()) for name in PHOTOS]
        self.shares = np.array(list(PHOTOS.values())) / sum(PHOTOS.values())

    def photo(self) -> Image.Image:
        """A random crop at a random zoom and angle; grey photos are tinted."""
        rng = self.rng
        photo = self.photos[rng.choice(len(self.photos), p=self.shares)]
        angle = rng.uniform(0, 90) if rng.random() < 0.5 else 0
        # A turned patch is cut from the middle of a larger crop, clear of its empty corners.
        margin = PATCH // 4 if angle else 0
        size = PATCH + 2 * margin
        side = min(int(size * np.exp(rng.uniform(-0.1, 0.7))), *photo.size)
        left, top = (int(rng.integers(extent - side + 1)) for extent in photo.size)
        crop = photo.resize((size, size), Image.Resampling.LANCZOS, (left, top, left + side, top + side))
        crop = crop.rotate(angle, Image.Resampling.BICUBIC)
        crop = crop.crop((margin, margin, margin + PATCH, margin + PATCH))
        if crop.mode == "L":
            crop = ImageOps.colorize(crop, "black", "white", pictures.colour(rng))
        return crop

    def next(self) -> Image.Image:
        kind = self.rng.random()
        if kind < 0.55:
            return self.photo()
        if kind < 0.75:  # drawn edges over natural texture
            drawn = pictures.shapes(self.rng, PATCH)
            return Image.blend(self.photo(), drawn, self.rng.uniform(0.3, 0.8))
        if kind < 0.81:  # without these, zero padding leaves a frame around vivid backgrounds
            return pictures.plain(self.rng, PATCH)
        return (pictures.shapes if kind < 0.93 else pictures.text)(self.rng, PATCH)


def make_pairs(rng: np.random.Generator, count: int) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Small and large patches, each count x height x width x 3."""
    patches = Patches(rng)
    small, large = [], []
    for _ in range(count):
        patch = patches.next()
        filter_name = rng.choice(list(FILTER_SHARES), p=list(FILTER_SHARES.values()))
        quality = int(rng.integers(55, 96)) if rng.random() < JPEG_SHARE else None
        small.append(np.asarray(pictures.reduce(patch, filter_name, quality)))
        large.append(np.asarray(patch))
    return np.stack(small), np.stack(large)
