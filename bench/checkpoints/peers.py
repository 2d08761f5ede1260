"""Times published sizes of each architecture on the CPU, beside PyTorch and ONNX Runtime.

    .torch/bin/python -m pip install onnx onnxruntime
    PYTHONPATH=build/python .torch/bin/python bench/checkpoints/peers.py FOLDER [NAME...] [--side N] [--threads N]

FOLDER keeps the checkpoints, whose weights are random, and their ONNX exports. The engines take turns, and each one's
best time counts. "kiln onnx" is kiln on the export that ONNX Runtime runs. With one thread the clock is the
process's own, which other programs disturb less.
"""

import argparse
import importlib
import time
import warnings
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import kiln
import onnxruntime
import torch

SWIN = {"embed_dim": 180, "num_heads": [6] * 6, "upscale": 4, "upsampler": "pixelshuffle"}
HAT = {**SWIN, "depths": [6] * 6, "window_size": 16, "mlp_ratio": 2.0}
NETWORKS: dict[str, tuple[str, dict[str, Any]]] = {
    "esrgan": ("ESRGAN", {}),
    "compact": ("Compact", {}),
    "span": ("SPAN", {"num_in_ch": 3, "num_out_ch": 3}),
    "realplksr": ("RealPLKSR", {}),
    "realplksr-dysample": ("RealPLKSR", {"dysample": True}),
    "swinir-m": ("SwinIR", {**SWIN, "depths": [6] * 6, "window_size": 8, "mlp_ratio": 2.0}),
    "hat-s": ("HAT", {**HAT, "embed_dim": 144, "compress_ratio": 24, "squeeze_factor": 24}),
    "hat": ("HAT", HAT),
    "dat-2": ("DAT", {**SWIN, "depth": [6] * 6, "split_size": [8, 32], "expansion_factor": 2.0}),
    "omnisr": ("OmniSR", {"res_num": 5}),
}


def prepare(folder: Path, name: str, picture: torch.Tensor) -> tuple[Any, Path, Path]:
    kind, arguments = NETWORKS[name]
    torch.manual_seed(0)
    family = importlib.import_module(f"spandrel.architectures.{kind.removeprefix('Real')}")
    net = getattr(family, kind)(**arguments).eval()
    checkpoint, export = folder / f"{name}.pth", folder / f"{name}-{picture.shape[-1]}.onnx"
    if not checkpoint.exists():
        torch.save(net.state_dict(), checkpoint)
    if kind == "SPAN":  # it folds its branches on every call, which those who care for speed turn off
        net(picture)
        for layer in net.modules():
            layer.update_params = lambda: None
    if not export.exists():
        torch.onnx.export(net, (picture,), export, input_names=["input"], opset_version=17, dynamo=False)
    return net, checkpoint, export


def best_times(engines: Mapping[str, Callable[[], object]], rounds: int, threads: int) -> dict[str, float]:
    clock = time.process_time if threads == 1 else time.perf_counter
    best = dict.fromkeys(engines, float("inf"))
    for _ in range(rounds):
        for name, run in engines.items():
            time.sleep(0.05)  # lets the previous engine's threads stop spinning
            start = clock()
            run()
            best[name] = min(best[name], 1000 * (clock() - start))
    return best


def compare(folder: Path, name: str, side: int, threads: int, rounds: int) -> None:
    picture = torch.rand(1, 3, side, side)
    net, checkpoint, export = prepare(folder, name, picture)
    if not rounds:
        return
    feed, options = {"input": picture.numpy()}, onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    peer = onnxruntime.InferenceSession(export, options)
    own, exported = (kiln.Session(path, device="cpu", threads=threads) for path in (checkpoint, export))
    engines = {"kiln": lambda: own.run(feed), "kiln onnx": lambda: exported.run(feed)}
    engines |= {"PyTorch": lambda: net(picture), "ONNX Runtime": lambda: peer.run(None, feed)}
    best = best_times(engines, rounds, threads)
    ratio = min(best["PyTorch"], best["ONNX Runtime"]) / best["kiln"]
    print(f"{name:19}", *(f"{engine} {ms:.1f} ms," for engine, ms in best.items()), f"{ratio:.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*", default=list(NETWORKS))
    parser.add_argument("--side", type=int, default=128, help="of the input, in pixels")
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--rounds", type=int, default=4, help="0 only writes the files")
    arguments = parser.parse_args()
    arguments.folder.mkdir(parents=True, exist_ok=True)
    warnings.simplefilter("ignore")
    torch.set_num_threads(arguments.threads)
    with torch.no_grad():
        for name in arguments.names:
            compare(arguments.folder, name, arguments.side, arguments.threads, arguments.rounds)


if __name__ == "__main__":
    main()
