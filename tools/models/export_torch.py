"""Export well-known networks through both of PyTorch's ONNX exporters, with test data at two shapes.

Trained weights come from Hugging Face. Needs the packages in requirements-torch.txt.
"""

import functools
import sys
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx_cases
import torch
import torch_upscalers
import transformers
from onnx_cases import Array
from torch import Tensor, nn

SEED = 1
LEGACY_OPSET = 17  # the new exporter keeps its own default
TOLERANCE = 1e-3  # of an output's largest magnitude
PICTURE_AXES = {0: "batch", 2: "height", 3: "width"}
BATCH_AXIS = {0: "batch"}
SENTENCES = [
    "A kiln is an oven that turns soft clay into hard pottery.",
    "The glaze cracked as it cooled.",
    "Bricks dry for a week first.",
]
Feeds = dict[str, Array]


@dataclass(frozen=True)
class Subject:
    """A network to export. The last data set is traced: the new exporter fixes any axis of size 1."""

    module: nn.Module
    data_sets: list[Feeds]
    input_axes: dict[int, str]
    outputs: dict[str, dict[int, str]]


class Positional(nn.Module):
    """Gives a Transformers model tensors in and a tuple out."""

    def __init__(self, model: nn.Module, inputs: list[str], outputs: list[str]) -> None:
        super().__init__()
        self.model, self.inputs, self.outputs = model, inputs, outputs

    def forward(self, *tensors: Tensor) -> tuple[Tensor, ...]:
        result = self.model(**dict(zip(self.inputs, tensors, strict=True)))
        return tuple(result[name] for name in self.outputs)


def pretrained(
    model: nn.Module, data_sets: list[Feeds], input_axes: dict[int, str], **outputs: dict[int, str]
) -> Subject:
    return Subject(Positional(model, list(data_sets[0]), list(outputs)), data_sets, input_axes, outputs)


def picture_sets(name: str, *shapes: tuple[int, int, int], centred: bool = True) -> list[Feeds]:
    rng = np.random.default_rng(SEED)
    batches = [onnx_cases.random_pictures(rng, *shape) for shape in shapes]
    return [{name: (batch - 0.5) * 4 if centred else batch} for batch in batches]


def resnet50() -> Subject:
    model = transformers.AutoModelForImageClassification.from_pretrained("microsoft/resnet-50")
    return pretrained(model, picture_sets("pixel_values", (1, 224, 224), (2, 97, 131)), PICTURE_AXES, logits=BATCH_AXIS)


def vit() -> Subject:
    model = transformers.AutoModelForImageClassification.from_pretrained("google/vit-base-patch16-224")
    return pretrained(model, picture_sets("pixel_values", (1, 224, 224), (2, 224, 224)), BATCH_AXIS, logits=BATCH_AXIS)


def detr() -> Subject:
    model = transformers.AutoModelForObjectDetection.from_pretrained("facebook/detr-resnet-50")
    data_sets = picture_sets("pixel_values", (1, 160, 224), (2, 97, 131))
    return pretrained(model, data_sets, PICTURE_AXES, logits=BATCH_AXIS, pred_boxes=BATCH_AXIS)


def whisper_encoder() -> Subject:
    """Only the batch can vary: the encoder takes exactly 30 seconds."""
    model = transformers.AutoModel.from_pretrained("openai/whisper-tiny").get_encoder()
    rng = np.random.default_rng(SEED)
    data_sets: list[Feeds] = [
        {"input_features": onnx_cases.random_pictures(rng, batch, 80, 3000)[:, 0] * 2 - 1} for batch in (1, 2)
    ]
    return pretrained(model, data_sets, BATCH_AXIS, last_hidden_state=BATCH_AXIS)


def text_model(repository: str, load: Callable[..., nn.Module], output: str) -> Subject:
    """One sentence, then a padded batch of two."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    tokenizer.pad_token = tokenizer.pad_token or tokenizer.eos_token
    data_sets = [dict(tokenizer(batch, padding=True, return_tensors="np")) for batch in (SENTENCES[:1], SENTENCES[1:])]
    axes = {0: "batch", 1: "sequence"}
    return pretrained(load(repository, use_cache=False), data_sets, axes, **{output: axes})


def minilm() -> Subject:
    load = transformers.AutoModel.from_pretrained
    return text_model("sentence-transformers/all-MiniLM-L6-v2", load, "last_hidden_state")


def gpt2() -> Subject:
    return text_model("openai-community/gpt2", transformers.AutoModelForCausalLM.from_pretrained, "logits")


def upscaler(network: Callable[[], nn.Module], spread: float) -> Subject:
    torch.manual_seed(SEED)
    data_sets = picture_sets("input", (1, 16, 32), (2, 19, 29), centred=False)
    module = torch_upscalers.calibrate(network(), torch.from_numpy(data_sets[-1]["input"]), spread)
    return Subject(module, data_sets, PICTURE_AXES, {"output": {0: "batch", 2: "output_height", 3: "output_width"}})


SUBJECTS: dict[str, Callable[[], Subject]] = {
    "resnet50": resnet50,
    "vit": vit,
    "minilm": minilm,
    "detr": detr,
    "whisper_encoder": whisper_encoder,
    "gpt2": gpt2,
    # Lower for SwinIR, where twelve branches in a row add to the same features.
    "swinir": functools.partial(upscaler, torch_upscalers.SwinIR, 0.5),
    "span": functools.partial(upscaler, torch_upscalers.Span, 1.0),
}


def tensors_of(feeds: Feeds) -> tuple[Tensor, ...]:
    return tuple(torch.from_numpy(array) for array in feeds.values())


def export(subject: Subject, path: Path, dynamo: bool) -> None:
    inputs, example = list(subject.data_sets[-1]), tensors_of(subject.data_sets[-1])
    shapes = torch.export.ShapesCollection()
    for tensor in example:
        shapes[tensor] = subject.input_axes
    torch.onnx.export(
        subject.module.eval(),
        example,
        path,
        input_names=inputs,
        output_names=list(subject.outputs),
        verbose=False,
        dynamo=dynamo,
        opset_version=None if dynamo else LEGACY_OPSET,
        dynamic_shapes=shapes.dynamic_shapes(subject.module, example) if dynamo else None,
        dynamic_axes=None if dynamo else dict.fromkeys(inputs, subject.input_axes) | subject.outputs,
    )


def require_agreement(subject: Subject, feeds: Feeds, outputs: list[Array]) -> None:
    """An exporter may silently keep the sizes that it traced with."""
    with torch.no_grad():
        result = subject.module(*tensors_of(feeds))
    expected = [tensor.numpy() for tensor in (result if isinstance(result, tuple) else [result])]
    for name, got, wanted in zip(subject.outputs, outputs, expected, strict=True):
        if got.shape != wanted.shape or np.abs(got - wanted).max() > TOLERANCE * np.abs(wanted).max():
            raise onnx_cases.CaseError(f'ONNX Runtime and PyTorch disagree on "{name}" of shape {wanted.shape}')


def build(name: str, folder: Path) -> None:
    network, _, exporter = name.rpartition("_")
    subject = SUBJECTS[network]()
    export(subject, folder / onnx_cases.MODEL, exporter == "dynamo")
    session = onnx_cases.open_session(folder / onnx_cases.MODEL)
    for index, feeds in enumerate(subject.data_sets):
        require_agreement(subject, feeds, onnx_cases.write_data_set(folder, index, session, feeds))


if __name__ == "__main__":
    names = [f"{network}_{exporter}" for network in SUBJECTS for exporter in ("legacy", "dynamo")]
    sys.exit(onnx_cases.run_command(__doc__, names, [__file__, torch_upscalers.__file__], build))
