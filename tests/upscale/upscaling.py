"""Small picture models, their results by ONNX Runtime, and pictures, for the upscaler's tests."""

import shutil
import struct
import subprocess
import zlib

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import helper, numpy_helper
from PIL import Image


class Net:
    """Builds an ONNX model on the input "x". Arguments that are not names become constants."""

    def __init__(self, shape=("n", 3, "h", "w"), kind=onnx.TensorProto.FLOAT):
        self.nodes, self.constants, self.shape, self.kind = [], [], shape, kind
        self.random = np.random.default_rng(0)

    def constant(self, value):
        array = np.asarray(value)
        name = f"c{len(self.constants)}"
        self.constants.append(
            numpy_helper.from_array(array.astype(np.float32) if array.dtype == float else array, name)
        )
        return name

    def op(self, kind, *inputs, **attributes):
        names = [item if isinstance(item, str) else self.constant(item) for item in inputs]
        self.nodes.append(helper.make_node(kind, names, [f"v{len(self.nodes)}"], **attributes))
        return self.nodes[-1].output[0]

    def conv(self, x, inputs, outputs, size=3, dilation=1, pad=None, stride=1):
        weights = self.random.normal(0, 1 / (size * inputs**0.5), (outputs, inputs, size, size))
        pad = dilation * (size // 2) if pad is None else pad
        return self.op("Conv", x, weights, pads=[pad] * 4, dilations=[dilation] * 2, strides=[stride] * 2)

    def enlarge(self, x="x", scale=2, mode="nearest"):
        return self.op("Resize", x, "", [1.0, 1.0, scale, scale], mode=mode)

    def detail(self, features, inputs, base="x", channels=3, scale=2):
        """The enlarged base, plus a little of the features."""
        shuffled = self.op("DepthToSpace", self.conv(features, inputs, channels * scale**2, 1), blocksize=scale)
        return self.op("Add", self.enlarge(base, scale), self.op("Mul", shuffled, 0.1))

    def save(self, output, path):
        ports = [helper.make_tensor_value_info("x", self.kind, self.shape)]
        results = [helper.make_tensor_value_info(output, self.kind, None)]
        graph = helper.make_graph(self.nodes, "net", ports, results, self.constants)
        onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), path)
        return path


def nearest_model(folder, scale=2):
    net = Net()
    return net.save(net.enlarge(scale=scale), folder / f"nearest{scale}.onnx")


def run_floats(model, planes):
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    options.log_severity_level = 3
    return onnxruntime.InferenceSession(model, options).run(None, {"x": planes[None].astype(np.float32)})[0][0]


def reference(model, pixels):
    """The model on the whole picture, from 0 to 255, clipped but not rounded."""
    return np.clip(run_floats(model, pixels.transpose(2, 0, 1) / 255).transpose(1, 2, 0) * 255, 0, 255)


def noise(height, width, channels=3, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (height, width, channels), np.uint8)


def repeat(pixels, scale=2):
    return pixels.repeat(scale, 0).repeat(scale, 1)


def save(pixels, path, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    Image.fromarray(pixels.squeeze(2) if pixels.shape[2:] == (1,) else pixels).save(path, **options)
    return path


def load(path, mode=None):
    with Image.open(path) as image:
        return np.asarray(image.convert(mode) if mode else image)


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(float) - b).max()


def psnr(a, b):
    assert a.shape == b.shape
    return 10 * np.log10(255**2 / max(((a.astype(float) - b) ** 2).mean(), 1e-9))


def upscale(kiln, source, target, *options, device="cpu", **settings):
    return kiln("upscale", "-i", source, "-o", target, "--device", device, *options, **settings)


def upscaled(kiln, folder, pixels, *options, **settings):
    """The result for pixels in memory, and what was said on the way."""
    said = upscale(kiln, save(pixels, folder / "in.png"), folder / "out.png", "-v", *options, **settings).stderr
    return load(folder / "out.png"), said


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())


def tool(name, *arguments, **options):
    """The output of another program. Skips the test if that is not installed."""
    if not shutil.which(name):
        pytest.skip(f"for want of {name}")
    return subprocess.run([name, *map(str, arguments)], stdout=subprocess.PIPE, check=True, **options).stdout


def smooth(height=32, width=48):
    """A picture that lossy formats keep well, and that no flip or turn maps to itself."""
    y, x = np.mgrid[:height, :width]
    return np.dstack([40 + 160 * x // width, 200 - 150 * y // height, 60 + 2 * (x + y) % 256]).astype(np.uint8)


def png_chunk(kind, body):
    return struct.pack(">I", len(body)) + kind + body + struct.pack(">I", zlib.crc32(kind + body))


def add_chunk(path, kind, body):
    """Puts it after a PNG file's header."""
    whole = path.read_bytes()
    path.write_bytes(whole[:33] + png_chunk(kind, body) + whole[33:])
    return path
