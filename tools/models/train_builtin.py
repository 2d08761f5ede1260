"""Train the built-in x4 upscaler and write it as ONNX. See docs/built-in-model.md."""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from pictures import SCALE
from torch import Tensor, nn
from torch.nn import functional
from training_data import make_pairs

SEED = 1
CHANNELS = 32
HIDDEN_LAYERS = 12
PAIRS = 4000
BATCH, PATCH = 6, 36  # in small pixels
STEPS = 15000
POLISH_STEPS = 300
WARM_UP_STEPS = 100

Pairs = tuple[NDArray[np.uint8], NDArray[np.uint8]]


class Upscaler(nn.Module):
    """Convolutions at the input's size predict what a linear enlargement lacks."""

    def __init__(self) -> None:
        super().__init__()
        widths = [3] + [CHANNELS] * (HIDDEN_LAYERS + 1) + [3 * SCALE**2]
        convs = [nn.Conv2d(a, b, 3, padding=1) for a, b in itertools.pairwise(widths)]
        self.first, *hidden, self.last = convs
        self.body = nn.Sequential(nn.PReLU(CHANNELS))
        with torch.no_grad():
            # Start from edge detectors, layers that pass them on, and no correction at all.
            self.first.weight.sub_(self.first.weight.mean((2, 3), keepdim=True)).mul_(4)
            for conv in hidden:
                conv.weight.mul_(0.5).add_(nn.init.dirac_(torch.empty_like(conv.weight)))
                self.body.extend([conv, nn.PReLU(CHANNELS, init=0.5)])
            self.last.weight.zero_()
            for conv in convs:
                assert conv.bias is not None
                conv.bias.zero_()

    def forward(self, picture: Tensor) -> Tensor:
        detail = self.last(self.body(self.first(picture)))
        base = functional.interpolate(picture, scale_factor=SCALE, mode="bilinear")
        return functional.pixel_shuffle(detail, SCALE) + base


def start_from(model: Upscaler, path: Path) -> None:
    """Take the weights of an earlier model. Layers that it lacks are spread among its own, and pass their input on."""
    graph = onnx.load(path).graph
    stored = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    convs = [[stored[name] for name in node.input[1:]] for node in graph.node if node.op_type == "Conv"]
    slopes = [stored[node.input[1]].flatten() for node in graph.node if node.op_type == "PRelu"]
    for added in range(HIDDEN_LAYERS + 2 - len(convs)):
        convs.insert(2 + 3 * added, [nn.init.dirac_(torch.empty(CHANNELS, CHANNELS, 3, 3)), torch.zeros(CHANNELS)])
        slopes.insert(2 + 3 * added, torch.full((CHANNELS,), 0.8))
    own_convs = [model.first, *model.body[1::2], model.last]
    for conv, (weight, bias) in zip(own_convs, convs, strict=True):
        conv.load_state_dict({"weight": weight, "bias": bias})
    for activation, slope in zip(model.body[::2], slopes, strict=True):
        activation.load_state_dict({"weight": slope})


class Muon(torch.optim.Optimizer):
    """Orthogonalised momentum, which suits so short a run. PyTorch's own is in bfloat16, which is slow on most CPUs."""

    def __init__(self, kernels: list[nn.Parameter], lr: float) -> None:
        super().__init__(kernels, {"lr": lr})
        self.momentum = torch.zeros(len(kernels), CHANNELS, CHANNELS * 9)

    def step(self, closure: None = None) -> None:
        (group,) = self.param_groups
        gradient = torch.stack([kernel.grad.flatten(1) for kernel in group["params"]])
        update = gradient.lerp(self.momentum.lerp_(gradient, 0.05), 0.95)
        update /= update.norm(dim=(1, 2), keepdim=True) + 1e-12
        for _ in range(5):  # Newton-Schulz iterations, with the coefficients of Muon's authors
            gram = update @ update.mT
            update = 3.4445 * update + (2.0315 * gram @ gram - 4.775 * gram) @ update
        for kernel, change in zip(group["params"], update, strict=True):
            kernel.data.mul_(1 - 0.02 * group["lr"]).sub_(change.view(kernel.shape), alpha=group["lr"])


def draw_batch(rng: np.random.Generator, pairs: Pairs) -> list[Tensor]:
    """Patches from anywhere in JPEG's grid of blocks, mirrored and transposed at random."""
    chosen = rng.integers(len(pairs[0]), size=BATCH)
    corners = rng.integers(pairs[0].shape[1] - PATCH + 1, size=(BATCH, 2))
    flips = [axis for axis in (2, 3) if rng.random() < 0.5]
    axes = (0, 3, 1, 2) if rng.random() < 0.5 else (0, 3, 2, 1)
    batch = []
    for side, scale in zip(pairs, (1, SCALE), strict=True):
        size = PATCH * scale
        patches = [side[i, y : y + size, x : x + size] for i, (y, x) in zip(chosen, corners * scale, strict=True)]
        turned = torch.from_numpy(np.stack(patches)).permute(axes).flip(flips)
        batch.append(turned.contiguous(memory_format=torch.channels_last) / 255)
    return batch


def set_rate(optimizer: torch.optim.Optimizer, step: int, progress: float) -> None:
    """A short warm-up, and then a straight line to zero."""
    for group in optimizer.param_groups:
        group["lr"] = optimizer.defaults["lr"] * min(step / WARM_UP_STEPS, 1 - progress)


def patch_loss(error: Tensor) -> Tensor:
    """Each patch's RMS error, so that drawings with hard edges do not drown out the photos."""
    return (error.square().mean((1, 2, 3)) + 1e-5).sqrt().mean()


def train(model: Upscaler, rng: np.random.Generator, pairs: Pairs, steps: int, seconds: float) -> None:
    kernels = [weight for weight in model.body.parameters() if weight.ndim == 4]
    others = [p for p in model.parameters() if all(p is not kernel for kernel in kernels)]
    optimizers = [Muon(kernels, lr=0.005), torch.optim.Adam(others, lr=1e-3, betas=(0.9, 0.99), fused=True)]
    started, losses = time.monotonic(), []
    for step in range(1, steps + 1):
        progress = max(step / steps, (time.monotonic() - started) / seconds)
        if progress >= 1:
            break
        small, large = draw_batch(rng, pairs)
        loss = patch_loss(model(small) - large)
        model.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            set_rate(optimizer, step, progress)
            optimizer.step()
        losses.append(loss.item())
        if step % 200 == 0:
            print(f"step {step}: loss {np.mean(losses[-200:]):.5f}, {time.process_time():.0f} s of CPU", flush=True)
    print(f"{len(losses)} steps", flush=True)


def polish_corners(model: Upscaler, rng: np.random.Generator, pairs: Pairs) -> None:
    """Penalise the worst pixel on plain colours: corners are too few pixels for a mean to notice."""
    optimizer = torch.optim.Adam(model.parameters(), lr=1.5e-4, fused=True)
    for step in range(1, POLISH_STEPS):
        small, large = draw_batch(rng, pairs)
        colours = torch.from_numpy(rng.uniform(-0.5, 1.5, (6, 3, 1, 1)).clip(0, 1)).float()
        plain = colours.expand(-1, -1, 16, 16).contiguous(memory_format=torch.channels_last)
        worst = (model(plain) - colours).abs().amax((1, 2, 3)).mean()
        model.zero_grad()
        (patch_loss(model(small) - large) + 0.1 * worst).backward()
        set_rate(optimizer, step, step / POLISH_STEPS)
        optimizer.step()


def export(model: Upscaler, path: Path) -> None:
    torch.onnx.export(
        model.eval(),
        (torch.zeros(1, 3, 16, 16),),
        path,
        dynamo=False,
        opset_version=17,
        input_names=["input"],
        output_names=["output"],
        dynamic_axes={
            "input": {0: "batch", 2: "height", 3: "width"},
            "output": {0: "batch", 2: "output_height", 3: "output_width"},
        },
    )
    exported = onnx.load(path)
    onnx.helper.set_model_props(exported, {"value_range": "0,1"})  # spares kiln a test run at every start
    onnx.save(exported, path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    parser.add_argument("--steps", type=int, default=STEPS)
    parser.add_argument("--minutes", type=float, default=float("inf"), help="takes fewer steps if time runs short")
    parser.add_argument("--start", type=Path, help="an earlier model to go on from")
    parser.add_argument("--wallpapers", type=Path, default=Path("/usr/share/backgrounds"))
    arguments = parser.parse_args()
    torch.manual_seed(SEED)
    torch.set_num_threads(1)  # the order of sums, and so the result, depends on the count
    model = Upscaler()
    if arguments.start:
        start_from(model, arguments.start)
    for parameter in model.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    rng = np.random.default_rng(SEED)
    pairs = make_pairs(rng, PAIRS, arguments.wallpapers)
    train(model, rng, pairs, arguments.steps, 60 * arguments.minutes)
    polish_corners(model, rng, pairs)
    export(model, arguments.output)


if __name__ == "__main__":
    main()
