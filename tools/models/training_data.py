"""Pairs of small and large pictures for the built-in upscaler."""

from pathlib import Path

import numpy as np
import pictures
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageOps
from skimage import data

SIDE = 224  # of a large picture; training cuts its patches from these
# Credited in docs/built-in-model.md. Values are shares of the photos' pictures.
SCIKIT_PHOTOS = {"astronaut": 5, "camera": 2.5, "brick": 0.4, "grass": 0.3, "gravel": 0.5, "text": 0.3}
WALLPAPERS = {  # in Debian's lomiri-wallpapers-16.04
    "aitzgorri_by_Aitzol_Berasategi": 1,
    "friends_by_Aitzol_Berasategi": 1,
    "life_by_Aitzol_Berasategi": 1.5,
    "picosdeeuropa_by_Aitzol_Berasategi": 1,
    "sunset_by_Aitzol_Berasategi": 0.5,
    "Picture_0B_by_freespace": 1,
    "Picture_1A_by_freespace": 1,
    "seeding_by_Clements_Engelhardt": 1,
    "Wine_by_Jakkub_Mede": 1.5,
}
WALLPAPER_SIDE = 900  # reduced to this, they are sharp and have lost their own JPEG artefacts
FILTER_SHARES = {"bicubic": 0.6, "box": 0.2, "lanczos": 0.15, "bilinear": 0.05}
BLUR_SHARE, NOISE_SHARE, JPEG_SHARE = 0.05, 0.08, 0.5


def load_wallpaper(path: Path) -> Image.Image:
    with Image.open(path) as photo:
        return ImageOps.contain(photo.convert("RGB"), (WALLPAPER_SIDE, WALLPAPER_SIDE), Image.Resampling.LANCZOS)


class Originals:
    """A seeded source of large pictures."""

    def __init__(self, rng: np.random.Generator, wallpapers: Path) -> None:
        self.rng = rng
        self.photos = [Image.fromarray(getattr(data, name)()) for name in SCIKIT_PHOTOS]
        self.photos += [load_wallpaper(wallpapers / f"{name}.jpg") for name in WALLPAPERS]
        shares = np.array([*SCIKIT_PHOTOS.values(), *WALLPAPERS.values()])
        self.shares = shares / shares.sum()

    def crop(self) -> Image.Image:
        """A random part of a photo at a random zoom and angle."""
        rng = self.rng
        photo = self.photos[rng.choice(len(self.photos), p=self.shares)]
        angle = rng.uniform(0, 90) if rng.random() < 0.3 else 0
        # A turned picture is cut from the middle of a larger crop, clear of its empty corners.
        margin = SIDE // 4 if angle else 0
        size = SIDE + 2 * margin
        side = min(int(size * np.exp(rng.uniform(0, 0.7))), *photo.size)
        left, top = (int(rng.integers(extent - side + 1)) for extent in photo.size)
        crop = photo.resize((size, size), Image.Resampling.LANCZOS, (left, top, left + side, top + side))
        return crop.rotate(angle, Image.Resampling.BICUBIC).crop((margin, margin, margin + SIDE, margin + SIDE))

    def photo(self) -> Image.Image:
        """Grey photos are tinted, and some of the others have their colours swapped."""
        crop = self.crop()
        if crop.mode == "L":
            return ImageOps.colorize(crop, "black", "white", pictures.colour(self.rng))
        if self.rng.random() < 0.5:
            return crop
        bands = crop.split()
        return Image.merge("RGB", [bands[i] for i in self.rng.permutation(3)])

    def next(self) -> Image.Image:
        kind = self.rng.random()
        if kind < 0.68:
            return self.photo()
        if kind < 0.84:  # drawn edges over natural texture
            drawn = pictures.shapes(self.rng, SIDE)
            return Image.blend(self.photo(), drawn, self.rng.uniform(0.2, 0.7))
        if kind < 0.87:  # without these, zero padding leaves a frame around vivid backgrounds
            return pictures.plain(self.rng, SIDE)
        return (pictures.shapes if kind < 0.95 else pictures.text)(self.rng, SIDE)


def degrade(rng: np.random.Generator, large: Image.Image) -> Image.Image:
    """In a camera's order: blur, reduction, noise and compression."""
    if rng.random() < BLUR_SHARE:
        large = large.filter(ImageFilter.GaussianBlur(rng.uniform(0.5, 1.6)))
    small = pictures.reduce(large, rng.choice(list(FILTER_SHARES), p=list(FILTER_SHARES.values())))
    if rng.random() < NOISE_SHARE:
        noise = rng.normal(0, rng.uniform(1, 8), (small.height, small.width, rng.choice([1, 3])))
        small = Image.fromarray(np.rint(np.asarray(small) + noise).clip(0, 255).astype(np.uint8))
    if rng.random() < JPEG_SHARE:
        small = pictures.compress(small, int(rng.integers(25, 96)), full_chroma=rng.random() < 0.1)
    return small


def make_pairs(rng: np.random.Generator, count: int, wallpapers: Path) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Small and large pictures, each count x height x width x 3."""
    originals = Originals(rng, wallpapers)
    large = [originals.next() for _ in range(count)]
    return np.stack([np.asarray(degrade(rng, one)) for one in large]), np.stack([np.asarray(one) for one in large])
