"""MNN models give what the MNN package gives."""

import json
import random
import re
import struct

import numpy as np
import onnx
import pytest
from onnx import helper, numpy_helper
from PIL import Image

pytest.importorskip("MNN", reason="for want of the MNN package")
import mnn_peer
from MNN import expr
from mnn_compare import agrees, compare, picture, run_kiln

SAMPLE = 40
BENCHMARK_MODELS = [
    "compact", "rrdb", "mobilenetv2", "mobilenetv3", "squeezenet", "shufflenetv2", "efficientnet_b0", "resnet18",
    "resnet50", "vit", "minilm",
]  # fmt: skip
# kiln says what it lacks, or names the node that it cannot plan.
REFUSAL = re.compile(r'unsupported operators: mnn\.|node "|operator "|no operator gives the output "')
# The converter drops an attribute of these, or changes an operator or a constant, and MNN does not run them as written.
MISCONVERTED = re.compile(r"pool_3d_dilations|cubic_A_n0p5_exclude_outside|mean_two_inputs|onehot_without_axis")


@pytest.mark.parametrize(
    ("name", "port", "shape"),
    [
        ("mnn/ultraface_slim320", "input", (1, 3, 240, 320)),
        ("mnn/mediapipe_face_landmarks_w8", "input_12", (1, 256, 256, 3)),
        ("upscalers/realesr-animevideov3-x4", "input", (1, 3, 21, 34)),
    ],
)
def test_real_model(kiln, data, tmp_path, name, port, shape):
    compare(kiln, data(f"models/{name}.mnn"), {port: picture(*shape)}, tmp_path)


def test_old_int8_model_finds_the_same_faces(kiln, data, tmp_path):
    """MNN itself no longer runs this file, so it is compared with the float network of the same family."""
    feeds = {"input": read_tensors(data("models/onnx/ultraface_slim320"), "input")[0]}
    models = (data(f"models/mnn/ultraface_{name}.mnn") for name in ("rfb320_int8", "slim320"))
    got, wanted = (min(run_kiln(kiln, model, feeds, tmp_path), key=np.size)[0, :, 1] for model in models)
    assert got[wanted.argmax()] > 0.9
    assert np.corrcoef(got, wanted)[0, 1] > 0.8


@pytest.mark.parametrize(
    ("forms", "shape"),
    [
        (
            ["onnx/ultraface_slim320/model.onnx", "ncnn/ultraface_slim320.param", "mnn/ultraface_slim320.mnn"],
            (240, 320),
        ),
        ([f"upscalers/realesr-animevideov3-x4.{ending}" for ending in ("onnx", "param", "mnn")], (9, 14)),
    ],
    ids=["ultraface", "animevideo"],
)
def test_three_forms_agree(kiln, data, device, everything, tmp_path, forms, shape):
    if device == "cuda" and not everything:
        pytest.skip("slow: set KILN_TEST_ALL=1")
    models, feeds = [data(f"models/{form}") for form in forms], {"": picture(1, 3, *shape)}
    first = run_kiln(kiln, models[0], feeds, tmp_path, "cpu")
    for other in (run_kiln(kiln, model, feeds, tmp_path, device) for model in models):
        for got, wanted in zip(sorted(other, key=np.size), sorted(first, key=np.size), strict=True):
            assert agrees(got, wanted, 1e-3)


def write_model(folder, nodes, weights, *options):
    graph = helper.make_graph(
        nodes,
        "test",
        [helper.make_tensor_value_info("x", onnx.TensorProto.FLOAT, [1, 64, 7, 9])],
        [helper.make_tensor_value_info("y", onnx.TensorProto.FLOAT, None)],
        [numpy_helper.from_array(array, name) for name, array in weights.items()],
    )
    onnx.save(helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8), folder / "m.onnx")
    assert mnn_peer.convert(folder / "m.onnx", folder / "m.mnn", *options)
    return folder / "m.mnn"


def convolutions(folder, *options, density=1):
    weights = {"a": picture(8, 64, 1, 1) - 0.3, "b": picture(8), "c": picture(8, 3, 3, 3) - 0.5}
    weights["a"] *= picture(512).reshape(8, 64, 1, 1) < density
    nodes = [
        helper.make_node("Conv", ["x", "a", "b"], ["t"]),
        helper.make_node("ConvTranspose", ["t", "c"], ["y"], strides=[2, 2]),
    ]
    return write_model(folder, nodes, weights, *options)


@pytest.mark.parametrize("density", [1, 0.1])
@pytest.mark.parametrize(
    "options",
    [
        "",
        "--fp16",
        "--saveExternalData",
        "--weightQuantBits 8",
        "--weightQuantBits 8 --weightQuantAsymmetric=0",
        "--weightQuantBits 8 --saveExternalData",
        "--weightQuantBits 4 --weightQuantBlock 32",
        "--weightQuantBits 3 --weightQuantAsymmetric=1",
    ],
)
def test_stored_weights(kiln, tmp_path, options, density):
    compare(kiln, convolutions(tmp_path, *options.split(), density=density), {"x": picture(1, 64, 7, 9)}, tmp_path)


@pytest.mark.parametrize("alpha", [[0.01] * 8, [-0.02, 0.01] * 8], ids=["symmetric", "asymmetric"])
def test_sparse_weights(kiln, tmp_path, alpha):
    """Today's converter does not write this form, so the test packs it: 5-bit steps, then 2-bit places in a palette."""
    chance = np.random.default_rng(1)
    steps, places = chance.integers(1, 25, (20, 1), np.uint8), chance.integers(0, 3, (20, 1), np.uint8)
    steps, places = (np.packbits(np.unpackbits(x, 1)[:, -bits:]).tobytes() for x, bits in ((steps, 5), (places, 2)))
    packed = struct.pack("<BHHIB", 2, 8, 64, 20, 5) + steps + struct.pack("<B3b", 3, -70, 9, 100) + places
    text, model = tmp_path / "m.json", tmp_path / "sparse.mnn"
    mnn_peer.to_json(convolutions(tmp_path), text)
    net = json.loads(text.read_text())
    first = next(op["main"] for op in net["oplists"] if op["type"] == "Convolution")
    del first["weight"]
    first["quanParameter"] = {
        "buffer": np.frombuffer(packed, np.int8).tolist(),
        "alpha": alpha,
        "type": 2,
        "quantScale": 1,
    }
    first["quanParameter"] |= {"aMin": -2, "readType": 8} if len(alpha) > 8 else {}
    text.write_text(json.dumps(net))
    assert mnn_peer.convert(text, model, kind="JSON")
    compare(kiln, model, {"x": picture(1, 64, 7, 9)}, tmp_path)


def test_calibrated_int8_model(kiln, data, tmp_path):
    """Rounding differs here and there, so kiln must be nearer to MNN's int8 result than the float model is."""
    source, x = (
        data("models/mnn/ultraface_slim320.mnn"),
        read_tensors(data("models/onnx/ultraface_slim320"), "input")[0],
    )
    (pictures := tmp_path / "pictures").mkdir()
    Image.fromarray((x[0].transpose(1, 2, 0) * 128 + 127).clip(0, 255).astype(np.uint8)).save(pictures / "0.png")
    settings = {"format": "RGB", "mean": [127] * 3, "normal": [1 / 128] * 3, "width": 320, "height": 240}
    model = mnn_peer.calibrate(source, tmp_path / "int8.mnn", {**settings, "path": f"{pictures}/", "used_image_num": 1})
    wanted, unquantised = (mnn_peer.run(path, {"input": x})["boxes"] for path in (model, source))
    got = max(run_kiln(kiln, model, {"input": x}, tmp_path), key=np.size)
    assert np.abs(got - wanted).mean() < np.abs(unquantised - wanted).mean()


def ints(*values):
    return expr.const(list(values), [len(values)], expr.NHWC, expr.int)


NHWC_GRAPHS = {
    "masks": lambda x: expr.strided_slice(x, ints(0, 1, 4), ints(0, 2, 0), ints(1, 1, -2), 1, 5, 0, 0, 2),
    "ellipsis": lambda x: expr.strided_slice(x, ints(0, 1), ints(0, 3), ints(1, 1), 0, 0, 1, 0, 0),
    "slice": lambda x: expr.slice(x, ints(0, 1, 2, 0), ints(1, 3, -1, 4)),
    "pad": lambda x: expr.pad(x, expr.reshape(ints(0, 0, 1, 2, 0, 3, 0, 0), [4, 2])),
    "pool": lambda x: expr.avg_pool(x, [3, 2], [2, 2], expr.SAME),
    "stack": lambda x: expr.stack(expr.unstack(x, 3)[::-1], 1),
    "split": lambda x: expr.negative(expr.split(x, [3, 5], 3)[1]),
    "depth": lambda x: expr.depth_to_space(x, 2),
    "packed": lambda x: expr.convert(expr.softmax(expr.convert(x, expr.NC4HW4), 1), expr.NHWC),
}


@pytest.mark.parametrize("name", NHWC_GRAPHS)
def test_tensorflows_operators(kiln, tmp_path, name):
    def write():
        x = expr.placeholder([1, 5, 7, 8], expr.NHWC)
        y = NHWC_GRAPHS[name](x)
        x.name, y.name = "x", "y"
        expr.save([y], str(tmp_path / "m.mnn"))

    mnn_peer.apart(write)
    compare(kiln, tmp_path / "m.mnn", {"x": picture(1, 5, 7, 8)}, tmp_path)


def test_unknown_operators_are_all_named(kiln, tmp_path):
    nodes = [helper.make_node("Det", ["x"], ["t"]), helper.make_node("Unique", ["t"], ["y"])]
    result = kiln("info", write_model(tmp_path, nodes, {}), status=1)
    assert all(name in result.stdout + result.stderr for name in ("Det", "Unique"))


def test_converting_leaves_no_file_behind(suite, tmp_path, monkeypatch):
    """The converter fails on this model before it has removed its scratch file."""
    monkeypatch.chdir(tmp_path)
    mnn_peer.convert(next(suite.glob("*/test_quantizelinear_uint4/model.onnx")), tmp_path / "m.mnn")
    assert {path.name for path in tmp_path.iterdir()} <= {"m.mnn"}


def test_model_in_memory(data):
    package = pytest.importorskip("kiln", reason="for want of the Python package")
    model, feeds = data("models/upscalers/realesr-animevideov3-x4.mnn"), {"input": picture(1, 3, 9, 14)}
    ((name, got),) = package.Session(model.read_bytes(), device="cpu", cache="none", tune="off").run(feeds).items()
    assert agrees(got, mnn_peer.run(model, feeds)[name], 1e-3)


def test_missing_weights_are_named(kiln, tmp_path):
    model = convolutions(tmp_path, "--saveExternalData")
    weights = tmp_path / "m.mnn.weight"
    weights.write_bytes(weights.read_bytes()[:100])
    assert "truncated" in kiln("info", model, status=1).stderr
    weights.unlink()
    assert "m.mnn.weight" in kiln("info", model, status=1).stderr


def test_damaged_file_never_crashes(kiln, everything, tmp_path):
    model = convolutions(tmp_path, "--weightQuantBits", "2")
    whole, chance = model.read_bytes(), random.Random(1)
    for size in (1, 6, 40, len(whole) // 2):
        model.write_bytes(whole[:size])
        assert "truncated" in kiln("info", model, status=1).stderr
    for _ in range(1000 if everything else 30):
        model.write_bytes(bytes(chance.randrange(256) if chance.random() < 0.002 else byte for byte in whole))
        result = kiln("info", model, status=None)
        assert result.returncode == 0 or result.stderr


def read_tensors(case, kind):
    paths = (case / f"test_data_set_0/{kind}_{i}.pb" for i in range(len(list(case.glob(f"test_data_set_0/{kind}_*")))))
    return [numpy_helper.to_array(onnx.load_tensor(str(path))) for path in paths]


def outcome(kiln, case, model, folder):
    """A result is right if it is ONNX's or MNN's: both MNN's converter and its runtime have faults."""
    info = kiln("info", model, "--json", status=None)
    if info.returncode:
        named = REFUSAL.search(info.stderr) or (info.stdout and json.loads(info.stdout)["unsupported"])
        return "refused" if named else f"failed: {info.stderr}"
    ports, graph = json.loads(info.stdout), onnx.load(case / "model.onnx", load_external_data=False).graph
    if any(port.type.tensor_type.elem_type in (0, onnx.TensorProto.STRING) for port in [*graph.input, *graph.output]):
        return "not numbers"
    constants = {tensor.name for tensor in graph.initializer}
    given = dict(
        zip((x.name for x in graph.input if x.name not in constants), read_tensors(case, "input"), strict=False)
    )
    types = {"f32": np.float32, "i32": np.int32, "i8": np.int8, "u8": np.uint8, "i16": np.int16}
    feeds = {x["name"]: given[x["name"]].astype(types.get(x["type"], x["type"])) for x in ports["inputs"]}
    results = run_kiln(kiln, model, feeds, folder, status=None)
    if isinstance(results, str):
        return "refused while planning" if REFUSAL.search(results) else f"failed: {results}"
    got = dict(zip((y["name"] for y in ports["outputs"]), results, strict=True))

    def matches(wanted):
        return wanted and all(name in wanted and agrees(y, wanted[name], 1e-3) for name, y in got.items())

    if matches(dict(zip((y.name for y in graph.output), read_tensors(case, "output"), strict=False))):
        return "as ONNX"
    theirs = mnn_peer.run(model, feeds)
    return "as MNN" if matches(theirs) else "failed: differs" if theirs else "failed: differs, and MNN cannot run it"


def with_fill_values(source, folder):
    """Where ConstantOfShape leaves its value to the default of 0, the converter now and then writes another."""
    model = onnx.load(source)
    fills = [node for node in model.graph.node if node.op_type == "ConstantOfShape" and not node.attribute]
    if not fills:
        return source
    for node in fills:
        node.attribute.append(helper.make_attribute("value", numpy_helper.from_array(np.zeros(1, np.float32))))
    onnx.save(model, folder / "filled.onnx")
    return folder / "filled.onnx"


def check_converted(kiln, cases, tmp_path):
    outcomes = {}
    for i, case in enumerate(cases):
        (folder := tmp_path / str(i)).mkdir()
        source = with_fill_values(case / "model.onnx", folder)
        if not MISCONVERTED.search(case.name) and mnn_peer.convert(source, folder / "m.mnn"):
            outcomes[case.name] = outcome(kiln, case, folder / "m.mnn", folder)
    assert not {name: result for name, result in outcomes.items() if result.startswith("failed")}
    return list(outcomes.values())


def test_converted_suite(kiln, suite, everything, tmp_path):
    cases = sorted(path.parent for path in suite.rglob("model.onnx"))
    outcomes = check_converted(kiln, cases if everything else random.Random(1).sample(cases, SAMPLE), tmp_path)
    assert outcomes.count("as ONNX") > len(outcomes) / 2


@pytest.mark.parametrize("name", ["espcn_x3", "mnist_cntk", "ppocr_v3_det", "yunet_n", "silero_vad", "swift_f0"])
def test_converted_model(kiln, data, tmp_path, name):
    assert check_converted(kiln, [data(f"models/onnx/{name}")], tmp_path) == ["as ONNX"]


@pytest.mark.slow
def test_all_converted_models(kiln, data, tmp_path):
    """The converter gives up on sklearn_linear, and makes of stdc_int8_qdq a file that MNN cannot run."""
    cases = [case for case in data("models/onnx").iterdir() if case.name not in ("sklearn_linear", "stdc_int8_qdq")]
    outcomes = check_converted(kiln, cases, tmp_path)
    assert len(outcomes) == len(cases)
    assert set(outcomes) <= {"as ONNX", "as MNN"}


@pytest.mark.slow
@pytest.mark.parametrize("name", BENCHMARK_MODELS)
def test_converted_benchmark_model(kiln, built_model, tmp_path, name):
    case = built_model(name)
    assert mnn_peer.convert(case / "model.onnx", tmp_path / "m.mnn")
    names = [port.name for port in onnx.load(case / "model.onnx").graph.input]
    inputs = [x.astype(np.int32) if x.dtype == np.int64 else x for x in read_tensors(case, "input")]
    compare(kiln, tmp_path / "m.mnn", dict(zip(names, inputs, strict=True)), tmp_path)
