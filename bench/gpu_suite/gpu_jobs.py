"""Whole upscaling jobs with Compact: makes their pictures, does them as a peer's user would, or judges a result.

gpu_jobs.py WORK JOB (make | compare | eager)
gpu_jobs.py WORK JOB ncnn DEVICE_NAME

A video is raw RGB frames, from standard input to standard output.
"""

import json
import math
import os
import sys
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import numpy as np
from gpu_cases import FULL_JOBS, SCALE, SMALL_JOBS, Case, Job
from gpu_peers import Array, load_ncnn, load_torch, report_absence
from gpu_process import Result

Upscale = Callable[[Array], Array]  # of height x width x 3 bytes


def pictures(job: Job) -> Iterator[Array]:
    """A smooth scene with some grain, which pans from one picture to the next."""
    from PIL import Image

    width, height = job.dimensions
    rng = np.random.default_rng(0)
    coarse = Image.fromarray(rng.integers(0, 240, (height // 16 + 2, width // 16 + 2, 3), np.uint8))
    scene = np.asarray(coarse.resize((width, height), Image.Resampling.BILINEAR))
    scene = scene + rng.integers(0, 8, scene.shape, np.uint8)
    return (np.roll(scene, 3 * number, axis=1) for number in range(job.count))


def make(job: Job, work: Path) -> Result:
    from PIL import Image

    job.first_picture(work).parent.mkdir(parents=True, exist_ok=True)
    if job.is_video:
        with job.input(work).open("wb") as file:
            file.writelines(frame.tobytes() for frame in pictures(job))
    for number, picture in zip(range(1 if job.is_video else job.count), pictures(job), strict=False):
        Image.fromarray(picture).save(job.first_picture(work).with_name(f"{number:03}.png"), compress_level=1)
    return {}


def compare(job: Job, work: Path) -> Result:
    from PIL import Image

    wanted = np.asarray(Image.open(job.reference(work)))
    if job.is_video:
        found = np.fromfile(job.output(work) / "first.rgb", np.uint8)
        count = (found.size + int((job.output(work) / "rest").read_text())) / wanted.size
    else:
        found = np.asarray(Image.open(job.output(work) / job.first_picture(work).name))
        count = len(list(job.output(work).glob("*.png")))
    if count != job.count:
        return {"error": f"{count:g} of {job.count} pictures were written"}
    errors = np.abs(found.reshape(wanted.shape).astype(np.float32) - wanted) / 255
    psnr = -10 * math.log10(max(float(np.square(errors).mean(dtype=np.float64)), 1e-20))
    return {"max_error": float(errors.max()), "psnr": psnr}


def with_torch(work: Path) -> Upscale:
    import torch

    network, place = load_torch(Case("compact", ""), work)

    def upscale(pixels: Array) -> Array:
        with torch.inference_mode():
            bytes_in = place(pixels).permute(2, 0, 1)[None]
            result = network(bytes_in.to(next(network.parameters()).dtype) / 255)
            bytes_out: Array = (
                result[0].clamp_(0, 1).mul_(255).round_().byte().permute(1, 2, 0).contiguous().cpu().numpy()
            )
            return bytes_out

    return upscale


def with_ncnn(work: Path, device_name: str) -> Upscale:
    import ncnn

    run = load_ncnn(Case("compact", ""), work, device_name)

    def upscale(pixels: Array) -> Array:
        picture = ncnn.Mat.from_pixels(pixels, ncnn.Mat.PixelType.PIXEL_RGB, pixels.shape[1], pixels.shape[0])
        picture.substract_mean_normalize([], [1 / 255] * 3)
        output = run(picture)
        planes = np.array(output, copy=False)
        planes *= 255
        planes += 0.5
        return np.stack(list(planes.clip(0, 255, out=planes).astype(np.uint8)), axis=-1)

    return upscale


def do_job(job: Job, work: Path, upscale: Upscale) -> None:
    """Results are encoded and written on other threads while the GPU goes on."""
    from PIL import Image

    width, height = job.dimensions
    threads = 1 if job.is_video else len(os.sched_getaffinity(0))
    writing: deque[Future[object]] = deque()
    with ThreadPoolExecutor(threads) as pool:
        for number in range(job.count):
            name = f"{number:03}.png"
            if job.is_video:
                frame = np.frombuffer(bytearray(sys.stdin.buffer.read(3 * width * height)), np.uint8)
                writing.append(pool.submit(sys.stdout.buffer.write, upscale(frame.reshape(height, width, 3)).data))
            else:
                result = Image.fromarray(upscale(np.array(Image.open(job.input(work) / name))))
                assert result.width == SCALE * width
                writing.append(pool.submit(result.save, job.output(work) / name, compress_level=1))
            if len(writing) > threads:
                writing.popleft().result()
    for write in writing:
        write.result()


def perform(work: Path, job: Job, task: str, *rest: str) -> Result:
    if task in ("make", "compare"):
        return (make if task == "make" else compare)(job, work)
    do_job(job, work, with_ncnn(work, *rest) if task == "ncnn" else with_torch(work))
    return {}


def main() -> None:
    folder, name, task, *rest = sys.argv[1:]
    job = next(job for job in FULL_JOBS + SMALL_JOBS if job.name == name)
    figures = report_absence(lambda: perform(Path(folder), job, task, *rest))
    sys.stdout.flush()
    # While frames go to standard output, Job.piped() keeps the real one as descriptor 3.
    os.write(3 if job.is_video and task in ("eager", "ncnn") else 1, f"\n{json.dumps(figures)}\n".encode())
    os._exit(0)  # ncnn's teardown is no part of the job, and may crash


if __name__ == "__main__":
    main()
