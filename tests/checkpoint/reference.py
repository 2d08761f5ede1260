"""Writes each configuration's checkpoint, with inputs and spandrel's outputs. It runs in tools/setup/torch's Python."""

import importlib
import re
import sys
import warnings
from pathlib import Path

import numpy as np
import spandrel
import torch
from configurations import CONFIGURATIONS, FORMS
from safetensors.torch import save_file

LATER_NAMES = {"first": "conv_first", "last": "conv_last"}
RENAMINGS = {
    "later_names": dict(LATER_NAMES, block="RRDB_trunk.{}.RDB{}", trunk="trunk_conv", up="upconv{}", high="HRconv"),
    "basicsr": dict(LATER_NAMES, block="body.{}.rdb{}", trunk="conv_body", up="conv_up{}", high="conv_hr"),
}


def network(kind, arguments):
    family = importlib.import_module(f"spandrel.architectures.{kind.removeprefix('Real')}")
    return getattr(family, kind)(**arguments).eval()


def randomize(net, picture):
    """Gives every layer an output of about unit size, and the picture one between 0 and 1. PyTorch's own initial
    weights would leave most layers with no effect on the result."""
    for name, weight in [*net.named_parameters(), *net.named_buffers()]:
        if name.endswith(("running_var", "temperature")):
            weight.uniform_(0.5, 2)
        elif name.endswith(("bias", "running_mean")):
            weight.normal_(0, 0.2)
        elif name.endswith("weight") and weight.dim() == 1:
            weight.uniform_(0.3, 1.2)
        elif name.endswith(("bias_table", "rel_pos_bias.weight", "pos_embed")):
            weight.normal_(0, 1)
        elif name.endswith("weight") and weight.numel():
            weight.normal_(0, weight[0].numel() ** -0.5)
    layers = [layer for name, layer in net.named_modules() if not name.endswith(("offset", "scope"))]
    convolutions = [layer for layer in layers if isinstance(layer, torch.nn.Conv2d)]
    span = hasattr(net, "conv_1")
    for layer in (net.conv_1.sk, net.conv_1.conv[0]) if span else convolutions[:1]:
        layer.weight *= 3 / (255 if span and net.is_norm else 1 if span else getattr(net, "img_range", 1))

    called = []
    hooks = [layer.register_forward_hook(lambda layer, _, y: called.append((layer, y))) for layer in convolutions]
    net(picture)
    for hook in hooks:
        hook.remove()
    last, y = called[-1]
    factor = 0.15 * (1 if span else getattr(net, "img_range", 1)) / y.std()
    last.weight *= factor
    if last.bias is not None:
        last.bias *= factor
        last.bias += (0.5 - net(picture).mean()).clamp(-1, 1)


def renamed(state, names):
    """An ESRGAN's weights under later names."""
    last = max(int(name.split(".")[1]) for name in state)
    plain = {0: names["first"], 1: names["trunk"], last - 2: names["high"], last: names["last"]}
    result = {}
    for name, weight in state.items():
        number, kind = int(name.split(".")[1]), name.rsplit(".", 1)[1]
        if dense := re.match(r"model\.1\.sub\.(\d+)\.RDB(\d)\.(conv\d)", name):
            result[f"{names['block'].format(dense[1], dense[2])}.{dense[3]}.{kind}"] = weight
        else:
            result[f"{plain.get(number) or names['up'].format(number // 3)}.{kind}"] = weight
    return result


def write_results(path, sizes):
    model = spandrel.ModelLoader().load_from_file(path).eval()
    for index, size in enumerate(sizes):
        batch = 2 if size == (32, 16) else 1
        picture = torch.rand(batch, model.input_channels, *size)
        np.savez(f"{path}.{index}.npz", input=picture.numpy(), output=model(picture).numpy())


def write_configuration(folder, name):
    kind, arguments, sizes = CONFIGURATIONS[name]
    torch.manual_seed(0)
    net = network(kind, arguments)
    channels = next((arguments[key] for key in ("in_nc", "num_in_ch", "in_chans") if key in arguments), 3)
    randomize(net, torch.rand(1, channels // arguments.get("shuffle_factor", 1) ** 2, 16, 16))
    state = net.state_dict()
    for renaming, names in RENAMINGS.items():
        if renaming in name:
            state = renamed(state, names)
    if "start_unshuffle" in arguments:
        state = {key.replace("conv_first.", "conv_first.1."): weight for key, weight in state.items()}
    torch.save(state, folder / f"{name}.pth")
    write_results(folder / f"{name}.pth", sizes)


def in_one_storage(state):
    parts = torch.cat([weight.flatten() for weight in state.values()]).split([w.numel() for w in state.values()])
    return {name: part.view(state[name].shape) for name, part in zip(state, parts, strict=True)}


def write_form(folder, form, state):
    kind = {"half": torch.half, "bfloat16": torch.bfloat16, "double": torch.double}.get(re.split("[._]", form)[0])
    state = {name: weight.to(kind or torch.float) for name, weight in state.items()}
    zeros = {name: torch.zeros_like(weight) for name, weight in state.items()}
    saved = {
        "params": {"params": state},
        "params_ema": {"params": zeros, "params_ema": state},
        "state_dict": {"epoch": 3, "loss": 0.1, "sizes": [(1, 2**40), None, True], "state_dict": state},
        "parallel": {f"module.{name}": weight for name, weight in state.items()},
        "parameters": {name: torch.nn.Parameter(weight) for name, weight in state.items()},
        "channels_last": {name: w.transpose(0, -1).contiguous().transpose(0, -1) for name, w in state.items()},
        "one_storage": in_one_storage(state),
    }.get(form.split(".")[0], state)
    if form.endswith(".safetensors"):
        save_file(saved, folder / form, metadata={"format": "pt"})
    else:
        protocol, older = 4 if "protocol_4" in form else 2, "older" in form
        torch.save(saved, folder / form, pickle_protocol=protocol, _use_new_zipfile_serialization=not older)
    picture = torch.rand(1, 3, 5, 6)
    model = spandrel.ModelLoader().load_from_state_dict({name: weight.float() for name, weight in state.items()})
    np.savez(f"{folder / form}.0.npz", input=picture.numpy(), output=model(picture).numpy())


def main(folder):
    for name in CONFIGURATIONS:
        write_configuration(folder, name)
    for form in FORMS:
        write_form(folder, form, torch.load(folder / "compact.pth"))
    compact = network(*CONFIGURATIONS["compact"][:2])
    torch.save(compact, folder / "whole_module.pth")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    torch.set_num_threads(1)
    with torch.no_grad():
        main(Path(sys.argv[1]))
