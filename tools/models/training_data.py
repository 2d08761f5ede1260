"""Pairs of small and large pictures for the built-in upscaler."""

import re
from pathlib import Path

import numpy as np
import pictures
from numpy.typing import NDArray
from PIL import Image, ImageFilter, ImageOps
from skimage import data

SIDE = 224  # of a large picture; training cuts its patches from these
# Credited in docs/built-in-model.md. Values are shares of the photos' pictures.
SCIKIT_PHOTOS = {"astronaut": 4, "camera": 2, "brick": 0.3, "grass": 0.2, "gravel": 0.3, "text": 0.3}
PHOTOS_OF_JXL = {  # in Debian's libjxl-testdata
    "external/wesaturate/500px/cvo9xd_keong_macan_srgb8.png": 1,
    "external/wesaturate/500px/tmshre_riaphotographs_srgb8.png": 1.5,
    "external/wesaturate/500px/u76c0g_bliznaca_srgb8.png": 1.5,
    "jxl/flower/flower.png": 2,
}
# Debian's endless-sky-data has landscapes and towns. All are in the public domain but these, which are CC BY-SA.
SHARE_ALIKE = re.compile("-|bwerner|dmottl|mfield|myrabella|lava5")
BUILT_SCENES = re.compile("city|loc|nasa|station")  # have the long edges that there is most to learn from
BUILT_SHARE, LANDSCAPE_SHARE = 0.5, 0.1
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
LARGE_SIDE, SCENE_SIDE = 900, 560  # reduced to these, photos are sharp and have lost their own JPEG artefacts
FILTER_SHARES = {"bicubic": 0.6, "box": 0.2, "lanczos": 0.15, "bilinear": 0.05}
BLUR_SHARE, NOISE_SHARE, JPEG_SHARE = 0.05, 0.08, 0.5


def load(path: Path, longest: int) -> Image.Image:
    with Image.open(path) as photo:
        photo.thumbnail((longest, longest), Image.Resampling.LANCZOS)
        return photo.convert("RGB")


def load_photos(share: Path) -> list[tuple[Image.Image, float]]:
    """Each with its weight. `share` is where Debian's packages put their data."""
    photos = [(Image.fromarray(getattr(data, name)()), weight) for name, weight in SCIKIT_PHOTOS.items()]
    photos += [(load(share / f"backgrounds/{name}.jpg", LARGE_SIDE), weight) for name, weight in WALLPAPERS.items()]
    photos += [(load(share / "libjxl-testdata" / name, LARGE_SIDE), weight) for name, weight in PHOTOS_OF_JXL.items()]
    for path in sorted((share / "games/endless-sky/images/land").iterdir()):
        if not SHARE_ALIKE.search(path.name):
            photos.append((load(path, SCENE_SIDE), BUILT_SHARE if BUILT_SCENES.match(path.name) else LANDSCAPE_SHARE))
    return photos


def edge_strength(picture: Image.Image) -> float:
    small = np.asarray(picture.convert("L").reduce(pictures.SCALE), np.float32)
    return float(np.diff(small, axis=0).var() + np.diff(small, axis=1).var())


class Originals:
    """A seeded source of large pictures."""

    def __init__(self, rng: np.random.Generator, share: Path) -> None:
        self.rng = rng
        self.photos, weights = zip(*load_photos(share), strict=True)
        self.shares = np.array(weights) / sum(weights)

    def crop(self, photo: Image.Image) -> Image.Image:
        """A random part of a photo at a random zoom and angle."""
        rng = self.rng
        angle = rng.uniform(0, 90) if min(photo.size) >= SIDE * 3 // 2 and rng.random() < 0.4 else 0
        # A turned picture is cut from the middle of a larger crop, clear of its empty corners.
        margin = SIDE // 4 if angle else 0
        size = SIDE + 2 * margin
        side = min(int(size * np.exp(max(0, rng.uniform(-0.3, 0.7)))), *photo.size)
        left, top = (int(rng.integers(extent - side + 1)) for extent in photo.size)
        crop = photo.resize((size, size), Image.Resampling.LANCZOS, (left, top, left + side, top + side))
        return crop.rotate(angle, Image.Resampling.BICUBIC).crop((margin, margin, margin + SIDE, margin + SIDE))

    def photo(self) -> Image.Image:
        """Grey photos are tinted, and some of the others have their colours swapped."""
        photo = self.photos[self.rng.choice(len(self.photos), p=self.shares)]
        crop = max(self.crop(photo), self.crop(photo), key=edge_strength)  # an empty sky teaches little
        if crop.mode == "L":
            return ImageOps.colorize(crop, "black", "white", pictures.colour(self.rng))
        if self.rng.random() < 0.5:
            return crop
        bands = crop.split()
        return Image.merge("RGB", [bands[i] for i in self.rng.permutation(3)])

    def next(self) -> Image.Image:
        kind = self.rng.random()
        if kind < 0.78:
            return self.photo()
        if kind < 0.88:  # drawn edges over natural texture
            drawn = pictures.shapes(self.rng, SIDE)
            return Image.blend(self.photo(), drawn, self.rng.uniform(0.2, 0.7))
        if kind < 0.90:  # without these, zero padding leaves a frame around vivid backgrounds
            return pictures.plain(self.rng, SIDE)
        return (pictures.shapes if kind < 0.96 else pictures.text)(self.rng, SIDE)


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


def make_pairs(rng: np.random.Generator, count: int, share: Path) -> tuple[NDArray[np.uint8], NDArray[np.uint8]]:
    """Small and large pictures, each count x height x width x 3."""
    originals = Originals(rng, share)
    large = [originals.next() for _ in range(count)]
    return np.stack([np.asarray(degrade(rng, one)) for one in large]), np.stack([np.asarray(one) for one in large])
