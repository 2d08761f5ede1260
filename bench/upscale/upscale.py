"""Measures the upscaler on the CPU, beside its peers.

    apt-get install time ffmpeg; pip install numpy pillow ncnn
    python bench/upscale/upscale.py [folder] [png] [large] [many] [film] [long] [mixed]

folder  50 photos of mixed sizes through Real-ESRGAN's Compact, against upscale_peer.py, in alternating rounds
png     the whole pipeline with a trivial model, against libpng's defaults on the same outputs, in processor time
large   peak memory for a 24-megapixel photo to x4 PNG, with the built-in model
many    peak memory for 500 files and for 5,000
film    a film with the built-in model, against the model's time plus FFmpeg's
long    peak memory for a film, and for ten times the frames
mixed   a folder of many formats, against the model's time plus that of a run with a trivial model
"""

import argparse
import ctypes
import ctypes.util
import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
DATA = Path(os.environ.get("KILN_TEST_DATA", ROOT.parent / "shared"))
PROGRAM = Path(os.environ.get("KILN_PROGRAM", ROOT / "build/kiln"))
COMPACT = DATA / "models/upscalers/realesr-animevideov3-x4.param"
BUILT_IN = ROOT / "models/builtin-x4.onnx"
FFMPEG = ("ffmpeg", "-v", "error", "-y")
CORES = len(os.sched_getaffinity(0))
ROUNDS, FILM_ROUNDS = 2, 3


@dataclass
class Cost:
    seconds: float
    processor_seconds: float
    megabytes: float


def measure(*command: object) -> Cost:
    """GNU time is the parent, because a child's peak memory starts from its parent's."""
    start = time.perf_counter()
    timed = ["/usr/bin/time", "-f", "%U %S %M", *map(str, command)]
    done = subprocess.run(timed, capture_output=True, text=True, check=False)
    if done.returncode:
        sys.exit(done.stderr)
    user, system, kibibytes = map(float, done.stderr.splitlines()[-1].split())
    return Cost(time.perf_counter() - start, user + system, kibibytes * 1024 / 1e6)


def kiln(source: Path, target: Path, *options: object) -> Cost:
    settings = ("--device", "cpu", "--overwrite", "--cache", target.parent / "cache")
    if target.is_dir():
        shutil.rmtree(target)
    return measure(PROGRAM, "upscale", "-i", source, "-o", target, *settings, *options)


def photos() -> list[Image.Image]:
    return [Image.open(path).convert("RGB") for path in sorted((DATA / "images/photos").iterdir())]


def write_crops(folder: Path, count: int, least: int, most: int) -> Path:
    folder.mkdir()
    random, sources = np.random.default_rng(0), photos()
    for i in range(count):
        photo = sources[i % len(sources)]
        width, height = (int(random.integers(least, min(most, side))) for side in photo.size)
        left, top = int(random.integers(photo.width - width)), int(random.integers(photo.height - height))
        photo.crop((left, top, left + width, top + height)).save(folder / f"{i:04}.jpg", quality=92)
    return folder


def bytes_in(folder: Path) -> int:
    return sum(path.stat().st_size for path in folder.iterdir())


def folder_to_folder(work: Path) -> None:
    source = write_crops(work / "in", 50, 120, 400)
    peer = (sys.executable, Path(__file__).with_name("upscale_peer.py"), COMPACT, source, work / "theirs")
    costs: dict[str, list[Cost]] = {}
    for _ in range(ROUNDS):
        (work / "cache").unlink(missing_ok=True)
        costs.setdefault("kiln, with no cache", []).append(kiln(source, work / "ours", "-m", COMPACT))
        for processes, threads in {(CORES, 1), (1, CORES)}:
            name = f"ncnn, {processes} processes of {threads} threads"
            costs.setdefault(name, []).append(measure(*peer, processes, threads))
    for path in (work / "ours").iterdir():
        ours, theirs = (np.asarray(Image.open(work / side / path.name), int) for side in ("ours", "theirs"))
        if np.abs(ours - theirs).max() > 1:
            sys.exit(f"{path.name} differs from ncnn's")
    medians = [statistics.median(cost.seconds for cost in rounds) for rounds in costs.values()]
    for (name, rounds), seconds in zip(costs.items(), medians, strict=True):
        print(f"folder: {name}: {seconds:.2f} s ({rounds[-1].processor_seconds:.2f} s of processor time)")
    sizes = bytes_in(work / "ours") / bytes_in(work / "theirs")
    print(f"folder: kiln is {min(medians[1:]) / medians[0]:.2f}x as fast as the best, in {sizes:.2f}x the bytes")


class PngImage(ctypes.Structure):
    """libpng's png_image."""

    _fields_ = (
        ("opaque", ctypes.c_void_p),
        *((name, ctypes.c_uint32) for name in ("version", "width", "height", "format", "flags", "colours", "status")),
        ("message", ctypes.c_char * 64),
    )


def write_with_libpng(picture: Image.Image, path: Path) -> float:
    """Gives the processor time."""
    libpng = ctypes.CDLL(ctypes.util.find_library("png16"))
    pixels, image = picture.tobytes(), PngImage(None, 1, picture.width, picture.height, format=2)
    start = time.process_time()
    if not libpng.png_image_write_to_file(ctypes.byref(image), bytes(path), 0, pixels, 0, None):
        sys.exit(image.message)
    return time.process_time() - start


def png_rate(work: Path) -> None:
    copies, sources = 8, photos()
    for name in ("in", "libpng"):
        (work / name).mkdir()
    for i in range(copies * len(sources)):
        sources[i % len(sources)].save(work / f"in/{i}.png")
    for kind, name in enumerate(("nearest", "bilinear", "bicubic"), 1):
        (work / "trivial.param").write_text(f"7767517\n2 2\nInput x 0 1 x\nInterp y 1 1 x y 0={kind} 1=4.0 2=4.0\n")
        ours, theirs = [], []
        for _ in range(ROUNDS):
            ours.append(kiln(work / "in", work / "out", "-m", work / "trivial.param").processor_seconds / copies)
            results = [Image.open(work / f"out/{i}.png") for i in range(len(sources))]
            theirs.append(sum(write_with_libpng(result, work / f"libpng/{i}.png") for i, result in enumerate(results)))
        megapixels = sum(result.width * result.height for result in results) / 1e6
        own, peer = (megapixels / statistics.median(seconds) for seconds in (ours, theirs))
        size = bytes_in(work / "out") / copies / bytes_in(work / "libpng")
        print(f"png: {name}: {own:.1f} Mpixel/s a core, libpng {peer:.1f}: {own / peer:.1f}x, {size:.2f}x the bytes")


def large_photo(work: Path) -> None:
    tile = np.asarray(photos()[1])
    pixels = np.pad(tile, ((0, 4000 - tile.shape[0]), (0, 6000 - tile.shape[1]), (0, 0)), "symmetric")
    Image.fromarray(pixels).save(work / "in.jpg", quality=92)
    cost = kiln(work / "in.jpg", work / "out.png")
    print(f"large: 6000x4000 to 24000x16000 in {cost.megabytes:.0f} MB and {cost.seconds:.1f} s")


def many_files(work: Path) -> None:
    for count in (500, 5000):
        cost = kiln(write_crops(work / f"in{count}", count, 16, 64), work / "out")
        print(f"many: {count} files in {cost.megabytes:.1f} MB and {cost.seconds:.1f} s")


def model_seconds(work: Path, width: int, height: int) -> float:
    """Of the built-in model's graph alone, in the precision that the upscaler takes."""
    options = ("--shape", f"1x3x{height}x{width}", "--device", "cpu", "--cache", work / "cache", "--runs", 20, "--json")
    report = subprocess.check_output(
        [str(word) for word in (PROGRAM, "bench", BUILT_IN, "--precision", "fp16", *options)]
    )
    return float(json.loads(report)["median_ms"]) / 1000


def write_film(path: Path, width: int, height: int, frames: int) -> Path:
    """A pan across a photo, with sound."""
    photo = ("-i", DATA / "images/photos/coffee.png", "-f", "lavfi", "-i", f"sine=duration={frames / 25}")
    measure(
        *FFMPEG,
        *photo,
        "-vf",
        f"loop={frames - 1}:1,crop={width}:{height}:mod(n\\,200):n/9,format=yuv420p",
        "-preset",
        "veryfast",
        path,
    )
    return path


def film(work: Path) -> None:
    width, height, frames = 320, 180, 100
    source = write_film(work / "in.mkv", width, height, frames)
    encode = (*FFMPEG, "-i", work / "out.y4m", "-crf", 17, "-preset", "fast", work / "again.mkv")
    rounds: list[tuple[float, float, float]] = []
    for _ in range(FILM_ROUNDS):
        (work / "cache").unlink(missing_ok=True)
        first_run = kiln(source, work / "out.mkv").seconds
        if not rounds:
            measure(*FFMPEG, "-i", work / "out.mkv", work / "out.y4m")
        both_ways = measure(*FFMPEG, "-i", source, "-f", "null", "-").seconds + measure(*encode).seconds
        rounds.append((first_run, frames * model_seconds(work, width, height), both_ways))
    whole, model, codec = map(statistics.median, zip(*rounds, strict=True))
    print(f"film: {whole:.2f} s; the model {model:.2f} s and the codec {codec:.2f} s: {whole / (model + codec):.2f}x")


def long_film(work: Path) -> None:
    for count in (200, 2000):
        cost = kiln(write_film(work / "small.mkv", 64, 48, count), work / "out.mkv")
        print(f"long: {count} frames of 64x48 in {cost.megabytes:.1f} MB, the most of any one process")


def mixed_folder(work: Path) -> None:
    width, height, endings = 400, 300, ("png", "jpg", "webp", "tiff", "avif", "bmp", "gif", "tga", "dds", "ppm", "qoi")
    (work / "in").mkdir()
    for i, photo in enumerate(photos()):
        for ending in endings:
            photo.crop((0, 0, width, height)).save(work / f"in/{i}-{ending}.{ending}")
    sources = list((work / "in").iterdir())
    model = len(sources) * model_seconds(work, width, height)
    whole = kiln(work / "in", work / "out").seconds
    (work / "trivial.param").write_text("7767517\n2 2\nInput x 0 1 x\nInterp y 1 1 x y 0=2 1=4.0 2=4.0\n")
    codec = kiln(work / "in", work / "out", "-m", work / "trivial.param").seconds
    print(f"mixed: {whole:.2f} s; the model {model:.2f} s and the codecs {codec:.2f} s: {whole / (model + codec):.2f}x")


def main() -> None:
    parts = {"folder": folder_to_folder, "png": png_rate, "large": large_photo, "many": many_files}
    parts |= {"film": film, "long": long_film, "mixed": mixed_folder}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help="by default, all")
    chosen = parser.parse_args().parts or list(parts)
    if unknown := set(chosen) - set(parts):
        parser.error(f"there is no part {unknown.pop()}")
    for name in chosen:
        with tempfile.TemporaryDirectory() as work:
            parts[name](Path(work))


if __name__ == "__main__":
    main()
