"""Train the built-in x4 upscaler and write it as ONNX. See docs/built-in-model.md."""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray
from pictures import SCALE
from torch import Tensor, nn
from torch.nn import functional
from training_data import make_pairs

SEED = 1
CHANNELS = 32
HIDDEN_LAYERS = 8
PAIRS = 8000
BATCH = 8
STEPS = 16000
POLISH_STEPS = 800
WARM_UP_STEPS = 100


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
        features = self.first(picture)  # bfloat16 would round the picture's own levels
        with torch.autocast("cpu", torch.bfloat16, enabled=self.training):
            detail = self.last(self.body(features))
        base = functional.interpolate(picture, scale_factor=SCALE, mode="bilinear")
        return functional.pixel_shuffle(detail, SCALE) + base


def as_matrix(kernel: Tensor) -> Tensor:
    """A view of a channels-last kernel with one row per output channel."""
    return kernel.detach().permute(0, 2, 3, 1).view(len(kernel), -1)


def draw_batch(rng: np.random.Generator, pairs: tuple[NDArray[np.uint8], ...]) -> list[Tensor]:
    """Random pairs, mirrored, transposed and with their colours swapped at random."""
    chosen = rng.integers(len(pairs[0]), size=BATCH)
    flips = [axis for axis in (2, 3) if rng.random() < 0.5]
    axes = (0, 3, 1, 2) if rng.random() < 0.5 else (0, 3, 2, 1)
    colours = rng.permutation(3).tolist()
    batch = [torch.from_numpy(side[chosen]).permute(axes)[:, colours].flip(flips) for side in pairs]
    return [side.contiguous(memory_format=torch.channels_last) / 255 for side in batch]


def linear_schedule(optimizer: torch.optim.Optimizer, steps: int) -> torch.optim.lr_scheduler.LRScheduler:
    return torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: min((step + 1) / WARM_UP_STEPS, 1 - step / steps))


def patch_loss(error: Tensor) -> Tensor:
    """Each patch's RMS error, so that drawings with hard edges do not drown out the photos."""
    return (error.square().mean((1, 2, 3)) + 1e-5).sqrt().mean()


def train(model: Upscaler, steps: int) -> None:
    rng = np.random.default_rng(SEED)
    pairs = make_pairs(rng, PAIRS)
    # Muon suits so short a run, but takes only matrices: it updates the kernels through views.
    kernels = [weight for weight in model.body.parameters() if weight.ndim == 4]
    matrices = [as_matrix(kernel) for kernel in kernels]
    others = [p for p in model.parameters() if all(p is not kernel for kernel in kernels)]
    optimizers = [
        torch.optim.Muon(matrices, lr=0.006, weight_decay=0.02),
        torch.optim.Adam(others, lr=1e-3, betas=(0.9, 0.99), fused=True),
    ]
    schedules = [linear_schedule(optimizer, steps) for optimizer in optimizers]
    started, losses = time.monotonic(), []
    for step in range(1, steps + 1):
        small, large = draw_batch(rng, pairs)
        loss = patch_loss(model(small) - large)
        model.zero_grad()
        loss.backward()
        for matrix, kernel in zip(matrices, kernels, strict=True):
            assert kernel.grad is not None
            matrix.grad = as_matrix(kernel.grad)
        for optimizer, schedule in zip(optimizers, schedules, strict=True):
            optimizer.step()
            schedule.step()
        losses.append(loss.item())
        if step % 500 == 0:
            elapsed = time.monotonic() - started
            print(f"step {step}: loss {np.mean(losses[-500:]):.5f}, {elapsed:.0f} s", flush=True)


def polish_corners(model: Upscaler) -> None:
    """Penalise the worst pixel on plain colours: corners are too few pixels for a mean to notice."""
    torch.set_num_threads(1)
    rng = np.random.default_rng([SEED, 1])
    pairs = make_pairs(rng, 2 * POLISH_STEPS)
    optimizer = torch.optim.Adam(model.parameters(), lr=1.5e-4, fused=True)
    schedule = linear_schedule(optimizer, POLISH_STEPS)
    for _ in range(POLISH_STEPS):
        small, large = draw_batch(rng, pairs)
        colours = torch.from_numpy(rng.uniform(-0.5, 1.5, (6, 3, 1, 1)).clip(0, 1)).float()
        plain = colours.expand(-1, -1, 14, 14).contiguous(memory_format=torch.channels_last)
        worst = (model(plain) - colours).abs().amax((1, 2, 3)).mean()
        model.zero_grad()
        (patch_loss(model(small) - large) + 0.1 * worst).backward()
        optimizer.step()
        schedule.step()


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the ONNX file to write")
    parser.add_argument("--steps", type=int, default=STEPS)
    arguments = parser.parse_args()
    torch.manual_seed(SEED)
    torch.set_num_threads(2)  # the order of sums, and so the result, depends on the count
    model = Upscaler()
    for parameter in model.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    train(model, arguments.steps)
    polish_corners(model)
    export(model, arguments.output)


if __name__ == "__main__":
    main()
