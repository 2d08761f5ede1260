"""Two x4 upscalers in their lightweight forms, with random weights, as material for exporters.

SwinIR: Liang et al., 2021. SPAN (swift parameter-free attention network): Wan et al., 2024.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

SCALE = 4
WINDOW = 8
HEADS = 6


def conv3(inputs: int, outputs: int) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, padding=1)


def upsampler(channels: int) -> nn.Module:
    return nn.Sequential(conv3(channels, 3 * SCALE**2), nn.PixelShuffle(SCALE))


def to_windows(x: Tensor) -> Tensor:
    """batch x height x width x channels to batch x windows x pixels x channels."""
    batch, height, width, channels = x.shape
    x = x.reshape(batch, height // WINDOW, WINDOW, width // WINDOW, WINDOW, channels)
    return x.transpose(2, 3).reshape(batch, -1, WINDOW**2, channels)


def from_windows(x: Tensor, like: Tensor) -> Tensor:
    batch, height, width, channels = like.shape
    x = x.reshape(batch, height // WINDOW, width // WINDOW, WINDOW, WINDOW, channels)
    return x.transpose(2, 3).reshape(batch, height, width, channels)


def seam_mask(x: Tensor) -> Tensor:
    """Keeps pixels that a cyclic shift brought from opposite edges from attending to each other."""
    rows, columns = ((torch.arange(size) >= size - WINDOW // 2).float() for size in x.shape[1:3])
    region = to_windows((2 * rows[:, None] + columns)[None, :, :, None])
    return ((region != region.transpose(2, 3)).float() * -100).unsqueeze(2)


class SwinLayer(nn.Module):
    """Attention inside windows, with a learnt bias for each relative position, then a perceptron."""

    offsets: Tensor

    def __init__(self, channels: int, shift: int) -> None:
        super().__init__()
        self.shift = shift
        self.norm = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.project = nn.Linear(channels, channels)
        self.mlp = nn.Sequential(
            nn.LayerNorm(channels), nn.Linear(channels, 2 * channels), nn.GELU(), nn.Linear(2 * channels, channels)
        )
        span = 2 * WINDOW - 1
        position = (torch.arange(WINDOW)[:, None] * span + torch.arange(WINDOW)).flatten()
        self.register_buffer("offsets", position[:, None] - position + span**2 // 2)
        self.position_bias = nn.Parameter(torch.randn(span**2, HEADS))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        y = self.norm(x)
        if self.shift:
            y = y.roll((-self.shift, -self.shift), (1, 2))
        qkv = self.qkv(to_windows(y))
        head_size = self.qkv.in_features // HEADS
        query, key, value = qkv.reshape(x.shape[0], -1, WINDOW**2, 3, HEADS, head_size).permute(3, 0, 1, 4, 2, 5)
        scores = (query * head_size**-0.5) @ key.transpose(-2, -1) + self.position_bias[self.offsets].permute(2, 0, 1)
        if self.shift:
            scores = scores + mask
        y = from_windows(self.project((scores.softmax(-1) @ value).transpose(2, 3).flatten(3)), x)
        if self.shift:
            y = y.roll((self.shift, self.shift), (1, 2))
        x = x + y
        return torch.add(x, self.mlp(x))


class SwinGroup(nn.Module):
    def __init__(self, channels: int, depth: int) -> None:
        super().__init__()
        self.layers = nn.ModuleList(SwinLayer(channels, index % 2 * WINDOW // 2) for index in range(depth))
        self.conv = conv3(channels, channels)

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        y = x
        for layer in self.layers:
            y = layer(y, mask)
        return torch.add(x, self.conv(y.permute(0, 3, 1, 2)).permute(0, 2, 3, 1))


class SwinIR(nn.Module):
    def __init__(self, channels: int = 60, groups: int = 4, depth: int = 6) -> None:
        super().__init__()
        self.first = conv3(3, channels)
        self.norm_in, self.norm_out = nn.LayerNorm(channels), nn.LayerNorm(channels)
        self.groups = nn.ModuleList(SwinGroup(channels, depth) for _ in range(groups))
        self.after_body = conv3(channels, channels)
        self.upsample = upsampler(channels)

    def forward(self, picture: Tensor) -> Tensor:
        height, width = picture.shape[2:]
        extra_rows, extra_columns = ((size + WINDOW - 1) // WINDOW * WINDOW - size for size in (height, width))
        shallow = self.first(functional.pad(picture, (0, extra_columns, 0, extra_rows), "reflect") - 0.5)
        x = self.norm_in(shallow.permute(0, 2, 3, 1))
        mask = seam_mask(x)
        for group in self.groups:
            x = group(x, mask)
        output: Tensor = self.upsample(self.after_body(self.norm_out(x).permute(0, 3, 1, 2)) + shallow) + 0.5
        return output[:, :, : height * SCALE, : width * SCALE]


class SpanBlock(nn.Module):
    """The features gate themselves through an odd function, so attention costs no weights."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.body = nn.Sequential(
            conv3(channels, channels), nn.SiLU(), conv3(channels, channels), nn.SiLU(), conv3(channels, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        features: Tensor = self.body(x)
        return (features + x) * (features.sigmoid() - 0.5)


class Span(nn.Module):
    """The form for inference, in which each re-parameterised branch is one convolution."""

    def __init__(self, channels: int = 48, blocks: int = 6) -> None:
        super().__init__()
        self.first = conv3(3, channels)
        self.blocks = nn.ModuleList(SpanBlock(channels) for _ in range(blocks))
        self.after_body = conv3(channels, channels)
        self.merge = nn.Conv2d(4 * channels, channels, 1)
        self.upsample = upsampler(channels)

    def forward(self, picture: Tensor) -> Tensor:
        stages = [self.first(picture - 0.5)]
        for block in self.blocks:
            stages.append(block(stages[-1]))
        joined = torch.cat([stages[0], self.after_body(stages[-1]), stages[1], stages[-2]], 1)
        return torch.add(self.upsample(self.merge(joined)), 0.5)


def calibrate(model: nn.Module, samples: Tensor, spread: float) -> nn.Module:
    """Scale each layer, in running order, to give outputs of this standard deviation."""

    def rescale(layer: nn.Module, _inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
        gain = spread / output.std()
        for parameter in layer.parameters():
            parameter.mul_(gain)
        return output * gain

    with torch.no_grad():
        for norm in model.modules():
            if isinstance(norm, nn.LayerNorm):  # the defaults would hide a dropped scale or bias
                norm.weight.normal_(1, 0.1)
                norm.bias.normal_(0, 0.1)
        layers = [layer for layer in model.modules() if isinstance(layer, nn.Conv2d | nn.Linear)]
        hooks = [layer.register_forward_hook(rescale) for layer in layers]
        model(samples)
    for hook in hooks:
        hook.remove()
    return model
