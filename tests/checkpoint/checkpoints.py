"""The checkpoints that reference.py writes, and checkpoints written without PyTorch."""

import fcntl
import hashlib
import io
import json
import os
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest

HERE = Path(__file__).resolve().parent
TORCH_PYTHON = Path(os.environ.get("KILN_TEST_TORCH") or HERE.parent.parent / ".torch/bin/python")


def references(store):
    """The folder of reference.py's results, which last between runs."""
    if not TORCH_PYTHON.exists():
        pytest.skip("for want of PyTorch, which tools/setup/torch installs")
    sources = b"".join((HERE / name).read_bytes() for name in ("reference.py", "configurations.py"))
    folder = store / f"checkpoints-{hashlib.sha256(sources).hexdigest()[:12]}"
    folder.mkdir(exist_ok=True)
    with open(folder / "state", "a+") as state:
        fcntl.flock(state, fcntl.LOCK_EX)  # tests may run in parallel
        state.seek(0)
        if not state.read():
            subprocess.run([TORCH_PYTHON, HERE / "reference.py", folder], check=True)
            state.write("written")
    return folder


def assert_matches(kiln, checkpoint, index, folder, *options):
    wanted = np.load(f"{checkpoint}.{index}.npz")
    if wanted["output"].size > 100:
        assert wanted["output"].std() > 0.04
        assert np.mean((wanted["output"] > 0) & (wanted["output"] < 1)) > 0.4
    np.save(folder / "x.npy", wanted["input"])
    kiln("run", checkpoint, "-i", folder / "x.npy", "-o", folder, "--tune", "off", "--threads", 1, *options)
    result = np.load(folder / "output_0.npy")
    assert result.shape == wanted["output"].shape
    assert np.abs(result - wanted["output"]).max() < 1e-4


def compact(channels=3, scale=2, features=2, seed=0):
    """A Compact network's state dict, which adds a little detail to the enlarged picture."""
    random = np.random.default_rng(seed)
    shapes = {"0.weight": (features, channels, 3, 3), "0.bias": (features,), "1.weight": (features,)}
    shapes |= {"2.weight": (channels * scale**2, features, 3, 3), "2.bias": (channels * scale**2,)}
    return {f"body.{name}": random.normal(0, 0.08, shape).astype(np.float32) for name, shape in shapes.items()}


def layers(*rows):
    """A state dict from rows of a name and a weight's shape. Normalisations, with one dimension, have a bias too."""
    weights = {f"{name}.weight": np.ones(shape, np.float32) for name, *shape in rows}
    return weights | {f"{name}.bias": np.zeros(shape, np.float32) for name, *shape in rows if len(shape) == 1}


def smallest_networks():
    """State dicts that are small enough for a fuzzer to begin with."""
    dense = [(f"body.0.rdb{i}.conv{j}", 1, j, 1, 1) for i in (1, 2, 3) for j in range(1, 6)]
    yield layers(*dense, *[(f"conv_{name}", 1, 1, 1, 1) for name in ("first", "body", "up1", "hr", "last")])
    block = "layers.0.residual_group.blocks.0"
    linear = [(f"{block}.{name}", 2, 2) for name in ("attn.proj", "mlp.fc1", "mlp.fc2")]
    norms = [(f"{block}.norm1", 2), (f"{block}.norm2", 2), ("norm", 2)]
    swin = layers(("conv_first", 2, 1, 3, 3), (f"{block}.attn.qkv", 6, 2), *linear, *norms, ("upsample.0", 4, 2, 1, 1))
    yield swin | {f"{block}.attn.relative_position_bias_table": np.ones((9, 1), np.float32)}
    mixer = [(f"feats.1.{name}", 4, 4, 1, 1) for name in ("channel_mixer.0", "channel_mixer.2", "refine")]
    ends = [("feats.0", 4, 3, 1, 1), ("feats.3", 3, 4, 1, 1), ("to_img.offset", 6, 3), ("to_img.scope", 6, 3)]
    plksr = layers(*mixer, *ends, ("feats.1.lk.conv", 1, 1, 3, 3), ("feats.1.norm", 4))
    yield plksr | {"to_img.init_pos": np.zeros(6, np.float32)}


def safetensors(state):
    header, offset = {}, 0
    for name, array in state.items():
        header[name] = {"dtype": "F32", "shape": array.shape, "data_offsets": [offset, offset + array.nbytes]}
        offset += array.nbytes
    text = json.dumps(header).encode()
    return len(text).to_bytes(8, "little") + text + b"".join(array.tobytes() for array in state.values())


def pickled(value):
    """The opcodes for a string, a number or a tuple of them. Bytes stand for themselves."""
    if isinstance(value, str):
        return b"X" + len(value).to_bytes(4, "little") + value.encode()
    if isinstance(value, int):
        return b"J" + value.to_bytes(4, "little", signed=True)
    return b"(" + b"".join(map(pickled, value)) + b"t" if isinstance(value, tuple) else value


def state_pickle(state, layout=lambda array: (0, array.shape, tuple(step // 4 for step in array.strides))):
    items = b""
    for key, (name, array) in enumerate(state.items()):
        storage = pickled(("storage", b"ctorch\nFloatStorage\n", str(key), "cuda:0", array.size, b"N")) + b"Q"
        items += pickled(name) + b"ctorch._utils\n_rebuild_tensor_v2\n" + pickled((storage, *layout(array))) + b"R"
    return b"\x80\x02ccollections\nOrderedDict\nq\x00)R(" + items + b"u."


def zipped(state, pickle=None, compression=zipfile.ZIP_STORED):
    with zipfile.ZipFile(file := io.BytesIO(), "w", compression) as archive:
        archive.writestr("model/data.pkl", pickle or state_pickle(state))
        for key, array in enumerate(state.values()):
            archive.writestr(f"model/data/{key}", array.tobytes())
    return file.getvalue()


def older_format(state):
    start = b"\x80\x02\x8a\x0a" + 0x1950A86A20F9469CFC6C.to_bytes(10, "little") + b".\x80\x02M\xe9\x03.\x80\x02}."
    keys = b"\x80\x02](" + b"".join(pickled(str(key)) for key in range(len(state))) + b"e."
    data = b"".join(array.size.to_bytes(8, "little") + array.tobytes() for array in state.values())
    return start + state_pickle(state) + keys + data
