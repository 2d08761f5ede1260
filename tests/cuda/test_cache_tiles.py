"""Convolutions that go through a picture a tile at a time give what they do layer by layer."""

import os
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

HEIGHT, WIDTH = 131, 173
# A residual, a tensor that a later step also reads, a dilated window, a concatenation and a pixel shuffle.
GRAPH = f"""<ir_version: 8, opset_import: ["": 17]>
g(float[1,16,{HEIGHT},{WIDTH}] x) => (y, z) {{
    a = Conv<pads=[1,1,1,1]>(x, k0)
    b = Conv<pads=[1,1,1,1]>(a, k1)
    c = Relu(b)
    d = Conv<pads=[2,2,2,2], dilations=[2,2]>(c, k2)
    e = Add(d, a)
    f = Conv<pads=[1,1,1,1]>(e, k3)
    both = Concat<axis=1>(e, f)
    h = Conv<pads=[0,2,2,0]>(both, k4)
    y = DepthToSpace<blocksize=2, mode="CRD">(h)
    z = Softmax<axis=1>(c)
}}"""


def test_tiles_match_the_whole(kiln, program, tmp_path):
    stand_in = program.parent / "tests/cuda_stand_in"
    if not (stand_in / "libcuda.so.1").exists():
        pytest.skip("the CUDA stand-in is not built")
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(GRAPH)
    for index, channels in enumerate([16, 16, 16, 16, 32]):
        weights = rng.standard_normal((16, channels, 3, 3), np.float32) / np.float32(3 * channels**0.5)
        model.graph.initializer.append(numpy_helper.from_array(weights, f"k{index}"))
    onnx.save(model, tmp_path / "model.onnx")
    x = rng.standard_normal((1, 16, HEIGHT, WIDTH), np.float32)
    data = tmp_path / "test_data_set_0"
    data.mkdir()
    onnx.save_tensor(numpy_helper.from_array(x), data / "input_0.pb")
    for index, wanted in enumerate(onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})):
        onnx.save_tensor(numpy_helper.from_array(wanted), data / f"output_{index}.pb")

    env = {
        "KILN_BACKEND_PATH": str(stand_in),
        "CUDA_STAND_IN_ARCHITECTURE": "89",
        "CUDA_STAND_IN_MULTIPROCESSORS": "1",
        "CUDA_STAND_IN_L2_BYTES": str(1 << 20),
        "KILN_TRUST_KERNELS": "1",
    }
    # `kiln run` would not tile: its one run does not pay for planning the tiles.
    options = "--device", "cuda", "--precision", "fp16", "--tune", "off", "--atol", "0.02", "--rtol", "0"
    kiln("check", tmp_path, *options, env=env)

    # The same model on a card with the same figures, to see that every layer was cut both ways.
    card = program.with_name("default_kernels"), "cuda", tmp_path / "model.onnx", "fp16"
    listing = subprocess.run(card, env=os.environ | env, capture_output=True, text=True, check=True).stdout
    shapes = [line.split("\t")[1].split("x") for line in listing.splitlines() if line.startswith("conv_")]
    assert len(shapes) >= 5 * 4
    assert all(int(shape[2]) < HEIGHT and int(shape[3]) < WIDTH for shape in shapes)
