"""The fastest folder upscaler that we could write on ncnn's Python package and Pillow.

    python bench/upscale/upscale_peer.py MODEL.param IN OUT PROCESSES THREADS

The package holds the interpreter's lock while it computes, so only processes make it overlap with encoding.
"""

import multiprocessing
import sys
from pathlib import Path

import ncnn
import numpy as np
from PIL import Image

net = ncnn.Net()


def load(model: Path, threads: int) -> None:
    net.opt.use_vulkan_compute = False
    net.opt.num_threads = threads
    net.load_param(str(model))
    net.load_model(str(model.with_suffix(".bin")))


def upscale(source: Path, target: Path) -> None:
    pixels = np.asarray(Image.open(source).convert("RGB"))
    planes = ncnn.Mat.from_pixels(pixels, ncnn.Mat.PixelType.PIXEL_RGB, pixels.shape[1], pixels.shape[0])
    planes.substract_mean_normalize([], [1 / 255] * 3)
    with net.create_extractor() as extractor:
        extractor.input(net.input_names()[0], planes)
        _, result = extractor.extract(net.output_names()[0])
    result.substract_mean_normalize([-0.5 / 255] * 3, [255.0] * 3)
    levels = np.asarray(result)
    bands = [Image.fromarray(band) for band in np.clip(levels, 0, 255, out=levels).astype(np.uint8)]
    Image.merge("RGB", bands).save(target, compress_level=1)


def main() -> None:
    model, source, target = map(Path, sys.argv[1:4])
    target.mkdir(exist_ok=True)
    largest_first = sorted(source.iterdir(), key=lambda path: -path.stat().st_size)
    with multiprocessing.Pool(int(sys.argv[4]), load, (model, int(sys.argv[5]))) as pool:
        pool.starmap(upscale, [(path, target / f"{path.stem}.png") for path in largest_first], chunksize=1)


if __name__ == "__main__":
    main()
