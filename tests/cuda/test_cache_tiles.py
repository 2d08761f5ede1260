"""Convolutions that go through a picture a tile at a time give what they do layer by layer."""

import os
import subprocess

import numpy as np
import onnx
import onnxruntime
import pytest
from onnx import numpy_helper

# A residual within the first group, a tensor that a later step also reads, a dilated window and a pixel shuffle.
GRAPH = """<ir_version: 8, opset_import: ["": 17]>
g(float[1,32,107,149] x) => (float[1,8,214,298] y, float[1,32,107,149] z) {
    a = Conv<pads=[1,1,1,1]>(x, k0)
    b = Conv<pads=[1,1,1,1]>(a, k1)
    c = Relu(b)
    d = Conv<pads=[2,2,2,2], dilations=[2,2]>(c, k2)
    e = Add(d, a)
    f = Conv<pads=[0,2,2,0]>(e, k3)
    y = DepthToSpace<blocksize=2, mode="CRD">(f)
    z = Softmax<axis=1>(c)
}"""


def test_tiles_match_the_whole(kiln, program, tmp_path):
    stand_in = program.parent / "tests/cuda_stand_in"
    if not (stand_in / "libcuda.so.1").exists():
        pytest.skip("the CUDA stand-in is not built")
    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(GRAPH)
    for index in range(4):
        weights = rng.standard_normal((32, 32, 3, 3), np.float32) / 17
        model.graph.initializer.append(numpy_helper.from_array(weights, f"k{index}"))
    onnx.save(model, tmp_path / "model.onnx")
    x = rng.standard_normal((1, 32, 107, 149), np.float32)
    np.save(tmp_path / "x.npy", x)
    expected = onnxruntime.InferenceSession(model.SerializeToString()).run(None, {"x": x})

    env = {
        "KILN_BACKEND_PATH": str(stand_in),
        "CUDA_STAND_IN_ARCHITECTURE": "89",
        "CUDA_STAND_IN_MULTIPROCESSORS": "1",
        "CUDA_STAND_IN_L2_BYTES": str(2 << 20),
        "KILN_TRUST_KERNELS": "1",
    }
    options = "--device", "cuda", "--precision", "fp16", "--tune", "off", "-i", tmp_path / "x.npy"
    kiln("run", tmp_path / "model.onnx", *options, "-o", tmp_path / "out", env=env)
    for index, wanted in enumerate(expected):
        np.testing.assert_allclose(np.load(tmp_path / f"out/output_{index}.npy"), wanted, atol=0.02)

    # The same model on a card with the same figures, to see that it was cut.
    card = program.with_name("default_kernels"), "cuda", tmp_path / "model.onnx", "fp16"
    listing = subprocess.run(card, env=os.environ | env, capture_output=True, text=True, check=True).stdout
    assert listing.count("conv_") >= 4 * 4
