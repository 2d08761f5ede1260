"""Times one peer on one case, or judges a file of kiln's, and prints the figures as JSON.

gpu_peers.py WORK MODEL SIZE (eager | compile) SECONDS
gpu_peers.py WORK MODEL SIZE ncnn SECONDS DEVICE_NAME
gpu_peers.py WORK MODEL SIZE compare FILE.npy
"""

import json
import math
import statistics
import sys
import time
import timeit
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from gpu_cases import UPSCALERS, Case
from gpu_process import Result
from numpy.typing import NDArray

Array = NDArray[Any]
WARM_UP = 3  # torch.compile compiles, records its graph, and only then replays it
MIN_RUNS, MAX_RUNS = 3, 1000  # as in `kiln bench`


def difference(found: Array, case: Case, work: Path) -> Result:
    """From the CPU's fp32 result: the largest error as a share of the largest value, and for a picture the PSNR."""
    wanted = np.load(case.folder(work) / "output_0.npy", mmap_mode="r")
    if found.shape != wanted.shape:
        return {"error": f"the output's shape is {found.shape}, not {wanted.shape}"}
    errors = np.abs(found - wanted)
    if not np.isfinite(errors).all():
        return {"error": "the output is not finite"}
    figures = {"max_error": float(errors.max() / np.abs(wanted).max())}
    if case.model in UPSCALERS:
        figures["psnr"] = -10 * math.log10(max(float(np.square(errors).mean(dtype=np.float64)), 1e-20))
    return figures


def report_absence(measure: Callable[[], Result]) -> Result:
    """A peer that the host lacks is no failure."""
    try:
        return measure()
    except ModuleNotFoundError as error:
        return {"absent": f"{error.name} is not installed"}


def time_series(run: Callable[[], Any], seconds: float) -> Result:
    warm_up_ms = 1e3 * timeit.timeit(run, number=WARM_UP)
    times: list[float] = []
    end = time.monotonic() + seconds
    while len(times) < MIN_RUNS or (len(times) < MAX_RUNS and time.monotonic() < end):
        times.append(1e3 * timeit.timeit(run, number=1))
    return {"median_ms": statistics.median(times), "runs": len(times), "warm_up_ms": warm_up_ms}


def read_weights(case: Case, work: Path) -> list[Array]:
    return list(np.load(case.model_folder(work) / "weights.npz").values())


def load_torch(case: Case, work: Path) -> tuple[Any, Callable[[Array], Any]]:
    """The network, and a function that puts an array on its device."""
    import gpu_networks
    import torch

    on_gpu = torch.cuda.is_available()
    device, dtype = ("cuda", torch.float16) if on_gpu else ("cpu", torch.float32)
    torch.backends.cudnn.benchmark = True

    def place(array: Array) -> torch.Tensor:
        tensor = torch.from_numpy(array).to(device, dtype if array.dtype.kind == "f" else None)
        return tensor.to(memory_format=torch.channels_last) if tensor.dim() == 4 else tensor

    return gpu_networks.load(case.model, [place(array) for array in read_weights(case, work)]), place


def time_torch(case: Case, work: Path, compiled: bool, seconds: float) -> Result:
    import torch

    on_gpu = torch.cuda.is_available()
    network, place = load_torch(case, work)
    inputs = [place(np.load(case.folder(work) / f"{name}.npy")) for name in case.inputs]
    if compiled:
        for tensor in inputs:
            torch._dynamo.mark_static_address(tensor)  # else each replay would copy it
        network = torch.compile(network, mode="reduce-overhead", fullgraph=True, dynamic=False)

    def run() -> torch.Tensor:
        output: torch.Tensor = network(*inputs)
        if on_gpu:
            torch.cuda.synchronize()
        return output

    with torch.inference_mode():
        figures = time_series(run, seconds) | difference(run().float().cpu().numpy(), case, work)
    name = f"{torch.cuda.get_device_name()}, cuDNN {torch.backends.cudnn.version()}" if on_gpu else "the CPU, in fp32"
    return figures | {"peer": f"PyTorch {torch.__version__} on {name}", "software": not on_gpu}


def write_ncnn_compact(weights: list[Array], folder: Path) -> None:
    """Each convolution has a weight and a bias, and all but the last a PReLU's slopes."""
    layers = ["Input in 0 1 in", "Split split 1 2 in skip x0"]
    with (folder / "ncnn.bin").open("wb") as file:
        for index, at in enumerate(range(0, len(weights), 3)):
            weight, *vectors = weights[at : at + 3]
            file.write(bytes(4) + b"".join(array.tobytes() for array in (weight, *vectors)))  # the zeros mean fp32
            layers.append(f"Convolution c{index} 1 1 x{index} y{index} 0={len(weight)} 1=3 4=1 5=1 6={weight.size}")
            if len(vectors) == 2:
                layers.append(f"PReLU p{index} 1 1 y{index} x{index + 1} 0={len(weight)}")
    layers.append(f"PixelShuffle shuffle 1 1 y{index} detail 0=4")
    layers += ["Interp enlarge 1 1 skip base 0=1 1=4.0 2=4.0", "BinaryOp add 2 1 detail base out 0=0"]
    (folder / "ncnn.param").write_text("\n".join(["7767517", f"{len(layers)} {len(layers) + 1}", *layers, ""]))


def load_ncnn(case: Case, work: Path, device_name: str) -> Callable[[Any], Any]:
    """A function from host memory to host memory, with ncnn's default fp16 options."""
    import ncnn

    names = [ncnn.get_gpu_info(index).device_name() for index in range(ncnn.get_gpu_count())]
    if device_name not in names:
        raise RuntimeError(f"ncnn does not list {device_name}, only {names}")
    folder = case.model_folder(work)
    write_ncnn_compact(read_weights(case, work), folder)
    net = ncnn.Net()
    net.opt.use_vulkan_compute = True
    net.set_vulkan_device(names.index(device_name))
    if net.load_param(str(folder / "ncnn.param")) or net.load_model(str(folder / "ncnn.bin")):
        raise RuntimeError("ncnn cannot load the model")

    def run(picture: Any) -> Any:  # noqa: ANN401
        extractor = net.create_extractor()
        extractor.input("in", picture)
        status, output = extractor.extract("out")
        if status:
            raise RuntimeError(f"ncnn returned {status}")
        return output

    return run


def time_ncnn(case: Case, work: Path, seconds: float, device_name: str) -> Result:
    import ncnn

    run = load_ncnn(case, work, device_name)
    array = np.load(case.folder(work) / "input.npy")[0]
    picture = ncnn.Mat(array).clone()
    figures = time_series(lambda: run(picture), seconds) | difference(np.array(run(picture))[None], case, work)
    return figures | {"peer": f"ncnn {ncnn.__version__} on {device_name}"}


def main() -> None:
    folder, model, size, task, *rest = sys.argv[1:]
    work, case = Path(folder), Case(model, size)
    if task == "compare":
        figures = difference(np.load(rest[0], mmap_mode="r"), case, work)
    elif task == "ncnn":
        figures = report_absence(lambda: time_ncnn(case, work, float(rest[0]), rest[1]))
    else:
        figures = report_absence(lambda: time_torch(case, work, task == "compile", float(rest[0])))
    print("\n" + json.dumps(figures), flush=True)


if __name__ == "__main__":
    main()
