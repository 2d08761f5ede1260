"""The models of gpu_models.py in PyTorch, with batch norms folded as for deployment.

Each module registers its parameters in the order of the ONNX file's weights.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional


def conv(inputs: int, outputs: int, kernel: int = 3, stride: int = 1, groups: int = 1) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, groups=groups)


def leaky() -> nn.Module:
    return nn.LeakyReLU(0.2, inplace=True)


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module, scale: float = 1, skip: nn.Module | None = None) -> None:
        super().__init__()
        self.branch, self.skip, self.scale = nn.Sequential(*layers), skip or nn.Identity(), scale

    def forward(self, x: Tensor) -> Tensor:
        return torch.add(self.skip(x), self.branch(x), alpha=self.scale)


class Dense(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.growth = nn.ModuleList(nn.Sequential(conv(64 + 32 * index, 32), leaky()) for index in range(4))
        self.merge = conv(192, 64)

    def forward(self, x: Tensor) -> Tensor:
        for layer in self.growth:
            x = torch.cat([x, layer(x)], 1)
        merged: Tensor = self.merge(x)
        return merged


def compact() -> nn.Module:
    body = [layer for inputs in [3] + 16 * [64] for layer in (conv(inputs, 64), nn.PReLU(64))]
    return Residual(*body, conv(64, 48), nn.PixelShuffle(4), skip=nn.Upsample(scale_factor=4))


def rrdb() -> nn.Module:
    blocks = [Residual(*(Residual(Dense(), scale=0.2) for _ in range(3)), scale=0.2) for _ in range(23)]
    enlarge = [layer for _ in range(2) for layer in (nn.Upsample(scale_factor=2), conv(64, 64), leaky())]
    return nn.Sequential(conv(3, 64), Residual(*blocks, conv(64, 64)), *enlarge, conv(64, 64), leaky(), conv(64, 3))


def classifier(layers: list[nn.Module], channels: int) -> nn.Module:
    return nn.Sequential(*layers, nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(channels, 1000))


def resnet50() -> nn.Module:
    relu, channels = nn.ReLU(inplace=True), 64
    layers: list[nn.Module] = [conv(3, 64, 7, 2), relu, nn.MaxPool2d(3, 2, 1)]
    for width, blocks, first_stride in [(64, 3, 1), (128, 4, 2), (256, 6, 2), (512, 3, 2)]:
        for stride in [first_stride] + (blocks - 1) * [1]:
            branch = conv(channels, width, 1), relu, conv(width, width, 3, stride), relu, conv(width, 4 * width, 1)
            skip = conv(channels, 4 * width, 1, stride) if channels != 4 * width else None
            layers += [Residual(*branch, skip=skip), relu]
            channels = 4 * width
    return classifier(layers, channels)


def mobilenetv2() -> nn.Module:
    relu6, channels = nn.ReLU6(inplace=True), 16
    layers: list[nn.Module] = [conv(3, 32, 3, 2), relu6, conv(32, 32, groups=32), relu6, conv(32, 16, 1)]
    for outputs, blocks, first_stride in [(24, 2, 2), (32, 3, 2), (64, 4, 2), (96, 3, 1), (160, 3, 2), (320, 1, 1)]:
        for stride in [first_stride] + (blocks - 1) * [1]:
            wide = 6 * channels
            branch = conv(channels, wide, 1), relu6, conv(wide, wide, 3, stride, wide), relu6, conv(wide, outputs, 1)
            layers += [Residual(*branch)] if stride == 1 and channels == outputs else branch
            channels = outputs
    return classifier([*layers, conv(channels, 1280, 1), relu6], 1280)


class Attention(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.qkv, self.project = nn.Linear(width, 3 * width), nn.Linear(width, width)

    def forward(self, x: Tensor, mask: Tensor | None = None) -> Tensor:
        query, key, value = self.qkv(x).unflatten(2, (3, 12, -1)).permute(2, 0, 3, 1, 4)
        mixed = functional.scaled_dot_product_attention(query, key, value, mask)
        projected: Tensor = self.project(mixed.transpose(1, 2).flatten(2))
        return projected


def perceptron(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(width, 4 * width), nn.GELU(), nn.Linear(4 * width, width))


class ViT(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.token, self.positions = nn.Parameter(torch.empty(1, 1, 768)), nn.Parameter(torch.empty(1, 197, 768))
        self.patches = nn.Conv2d(3, 768, 16, 16)
        halves = [half for _ in range(12) for half in (Attention(768), perceptron(768))]
        self.blocks = nn.Sequential(*(Residual(nn.LayerNorm(768, 1e-6), half) for half in halves))
        self.head = nn.Sequential(nn.LayerNorm(768, 1e-6), nn.Linear(768, 1000))

    def forward(self, picture: Tensor) -> Tensor:
        x = self.patches(picture).flatten(2).transpose(1, 2)
        x = torch.cat([self.token.expand(x.shape[0], -1, -1), x], 1) + self.positions
        scores: Tensor = self.head(self.blocks(x)[:, 0])
        return scores


class BertLayer(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention, self.norm = Attention(384), nn.LayerNorm(384, 1e-12)
        self.rest = nn.Sequential(Residual(perceptron(384)), nn.LayerNorm(384, 1e-12))

    def forward(self, x: Tensor, mask: Tensor) -> Tensor:
        result: Tensor = self.rest(self.norm(x + self.attention(x, mask)))
        return result


class MiniLM(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.positions = nn.Parameter(torch.empty(128, 384))
        self.words, self.norm = nn.Embedding(30522, 384), nn.LayerNorm(384, 1e-12)
        self.layers = nn.ModuleList(BertLayer() for _ in range(6))

    def forward(self, input_ids: Tensor, attention_mask: Tensor) -> Tensor:
        x: Tensor = self.norm(self.words(input_ids) + self.positions)
        mask = (1 - attention_mask[:, None, None].to(x.dtype)) * -10000
        for layer in self.layers:
            x = layer(x, mask)
        return x


def load(name: str, weights: list[Tensor]) -> nn.Module:
    makers = {"compact": compact, "rrdb": rrdb, "resnet50": resnet50, "mobilenetv2": mobilenetv2}
    with torch.device("meta"):
        network = {**makers, "vit": ViT, "minilm": MiniLM}[name]()
    pairs = zip(network.named_parameters(), weights, strict=True)
    network.load_state_dict({key: weight.reshape(slot.shape) for (key, slot), weight in pairs}, assign=True)
    return network.eval().requires_grad_(False)
