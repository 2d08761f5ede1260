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
from soap import Soap
from torch import Tensor, nn
from torch.nn import functional
from training_data import make_pairs

SEED = 1
CHANNELS = 32
HIDDEN_LAYERS = 12
PAIRS = 8000
BATCH, PATCH = 6, 48  # in small pixels
STEPS = 34000
WARM_UP_STEPS = 200
POLISH_SHARE = 0.1  # of the steps, at the end

Pairs = tuple[NDArray[np.uint8], NDArray[np.uint8]]


class FastPrelu(torch.autograd.Function):
    """PyTorch's own gradient of PReLU is not vectorised, and takes as long as the convolutions'."""

    @staticmethod
    def forward(context: torch.autograd.function.FunctionCtx, x: Tensor, slope: Tensor) -> Tensor:
        context.save_for_backward(x, slope)
        return functional.prelu(x, slope)

    @staticmethod
    def backward(context: torch.autograd.function.FunctionCtx, gradient: Tensor) -> tuple[Tensor, Tensor]:
        x, slope = context.saved_tensors
        positive = torch.ops.aten.threshold_backward(gradient, x, 0)
        negative = gradient - positive
        rows = [tensor.permute(0, 2, 3, 1).flatten(0, 2) for tensor in (negative, x)]
        return positive.addcmul_(negative, slope[:, None, None]), (rows[0].T @ rows[1]).diagonal()


class Prelu(nn.PReLU):
    def forward(self, x: Tensor) -> Tensor:
        return FastPrelu.apply(x, self.weight.to(x.dtype)) if self.training else super().forward(x)


def enlarge(picture: Tensor) -> Tensor:
    return functional.interpolate(picture, scale_factor=SCALE, mode="bilinear")


class Upscaler(nn.Module):
    """Convolutions at the input's size predict what a linear enlargement lacks."""

    def __init__(self) -> None:
        super().__init__()
        widths = [3] + [CHANNELS] * (HIDDEN_LAYERS + 1) + [3 * SCALE**2]
        convs = [nn.Conv2d(a, b, 3, padding=1) for a, b in itertools.pairwise(widths)]
        self.first, *hidden, self.last = convs
        self.body = nn.Sequential(Prelu(CHANNELS))
        with torch.no_grad():
            # Start from edge detectors, layers that pass them on, and no correction at all.
            self.first.weight.sub_(self.first.weight.mean((2, 3), keepdim=True)).mul_(4)
            for conv in hidden:
                conv.weight.mul_(0.5).add_(nn.init.dirac_(torch.empty_like(conv.weight)))
                self.body.extend([conv, Prelu(CHANNELS, init=0.5)])
            self.last.weight.zero_()
            for conv in convs:
                assert conv.bias is not None
                conv.bias.zero_()

    def detail(self, picture: Tensor, dtype: torch.dtype) -> Tensor:
        """The correction, before its pixel shuffle. The first layer is in fp32, as bfloat16 would round the pixels."""
        features = self.first(picture).to(dtype)
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            return self.last(self.body(features)).float()

    def forward(self, picture: Tensor) -> Tensor:
        detail = self.detail(picture, torch.float32)
        return functional.pixel_shuffle(detail, SCALE) + enlarge(picture)


def start_from(model: Upscaler, path: Path) -> None:
    """Take the weights of an earlier model of the same shape."""
    graph = onnx.load(path).graph
    stored = {tensor.name: torch.tensor(onnx.numpy_helper.to_array(tensor)) for tensor in graph.initializer}
    weights = [stored[name] for node in graph.node if node.op_type in ("Conv", "PRelu") for name in node.input[1:]]
    parameters = [p for part in (model.first, model.body, model.last) for p in part.parameters()]
    for parameter, weight in zip(parameters, weights, strict=True):
        parameter.data.copy_(weight.view(parameter.shape))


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


def patch_loss(model: Upscaler, small: Tensor, large: Tensor, dtype: torch.dtype) -> Tensor:
    """Each patch's RMS error, so that drawings with hard edges do not drown out the photos."""
    error = model.detail(small, dtype) - functional.pixel_unshuffle(large - enlarge(small), SCALE)
    return ((error * error).mean((1, 2, 3)) + 1e-4).sqrt().mean()


def plain_loss(model: Upscaler, rng: np.random.Generator) -> Tensor:
    """The worst pixel on plain colours: what zero padding leaves in corners is too little for a mean to notice."""
    colours = torch.from_numpy(rng.uniform(-0.5, 1.5, (6, 3, 1, 1)).clip(0, 1)).float()
    plain = colours.expand(-1, -1, 16, 16).contiguous(memory_format=torch.channels_last)
    return model.detail(plain, torch.float32).abs().amax((1, 2, 3)).mean()


def train(model: Upscaler, pairs: Pairs, steps: int, seconds: float, dtype: torch.dtype) -> None:
    optimizers = [
        Soap([p for p in model.parameters() if p.ndim == 4], lr=1.6e-3),
        torch.optim.Adam([p for p in model.parameters() if p.ndim != 4], lr=5e-4, betas=(0.9, 0.99), fused=True),
    ]
    rng, started, losses = np.random.default_rng(SEED), time.monotonic(), []
    for step in range(1, steps + 1):
        progress = max(step / steps, (time.monotonic() - started) / seconds)
        if progress >= 1:
            break
        small, large = draw_batch(rng, pairs)
        loss = patch_loss(model, small, large, dtype)
        losses.append(loss.item())
        if progress > 1 - POLISH_SHARE:
            loss = loss + 0.05 * plain_loss(model, rng)
        model.zero_grad()
        loss.backward()
        for optimizer in optimizers:
            set_rate(optimizer, step, progress)
            optimizer.step()
        if step % 1000 == 0:
            print(f"step {step}: loss {np.mean(losses[-1000:]):.5f}, {time.process_time():.0f} s of CPU", flush=True)
    print(f"{len(losses)} steps", flush=True)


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
    parser.add_argument("--share", type=Path, default=Path("/usr/share"), help="where the photos' packages are")
    parser.add_argument("--fp32", action="store_true", help="for a processor on which bfloat16 is slow")
    arguments = parser.parse_args()
    torch.manual_seed(SEED)
    torch.set_num_threads(1)  # the order of sums, and so the result, depends on the count
    model = Upscaler()
    if arguments.start:
        start_from(model, arguments.start)
    for parameter in model.parameters():
        if parameter.ndim == 4:
            parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)
    pairs = make_pairs(np.random.default_rng(SEED), PAIRS, arguments.share)
    train(model, pairs, arguments.steps, 60 * arguments.minutes, torch.float32 if arguments.fp32 else torch.bfloat16)
    export(model, arguments.output)


if __name__ == "__main__":
    main()
