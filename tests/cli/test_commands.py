"""Each command, and the errors that they share."""

import json
import os
import resource

import cases
import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper

CPU = ("--device", "cpu")
X, Y = cases.floats(2, 3), cases.floats(2, 3, seed=1)


def declared(name, *shape, kind=TensorProto.FLOAT):
    return helper.make_tensor_value_info(name, kind, shape)


def save_model(path, nodes, inputs, outputs, constants=None):
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("example", 3)]
    onnx.save(helper.make_model(cases.graph(nodes, inputs, outputs, constants), opset_imports=opsets), path)
    return path


@pytest.fixture
def work(tmp_path, monkeypatch):
    """A folder with a model that gives a - b and a @ w, and inputs for it."""
    folder = tmp_path / "прогон 実行"
    folder.mkdir()
    monkeypatch.chdir(folder)
    nodes = [helper.make_node("Sub", ["a", "b"], ["difference"]), helper.make_node("MatMul", ["a", "w"], ["product"])]
    inputs = [declared("a", "rows", 3), declared("b", "rows", 3)]
    outputs = [declared("difference", "rows", 3), declared("product", "rows", 900)]
    save_model("model.onnx", nodes, inputs, outputs, {"w": cases.floats(3, 900)})
    strange = [helper.make_node(op, ["a"], [op], name=f"the {op}", domain="example") for op in ("Frob", "Twiddle")]
    save_model("unsupported.onnx", strange, inputs, ["Frob", "Twiddle"])
    (folder / "truncated.onnx").write_bytes((folder / "model.onnx").read_bytes()[:-500])
    np.save("x.npy", X)
    np.save("y.npy", Y)
    return folder


def test_every_command_has_help(kiln):
    commands = [line.split()[0] for line in kiln("--help").stdout.splitlines() if line.startswith("  ")]
    assert {"devices", "info", "run", "check", "bench"} <= set(commands)
    for command in commands:
        assert kiln(command, "--help").stdout.startswith(f"Usage: kiln {command}")
    assert kiln("--version").stdout.startswith("kiln 0.")


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("", "Usage"),
        ("fly", '"fly"'),
        ("info", "MODEL"),
        ("info a b", '"b"'),
        ("run m", "-o"),
        ("run m -o", "-o needs a value"),
        ("run m -o d --colour", "--colour"),
        ("run m -o d --precision fp8", "fp32|fp16"),
        ("bench m --runs 0", "--runs"),
        ("bench m --threads many", "--threads"),
        ("check d --rtol -1", "--rtol"),
        ("check d --shard 3/2", "--shard"),
    ],
)
def test_wrong_usage(kiln, line, words):
    result = kiln(*line.split(), status=2)
    assert words in result.stderr
    assert not result.stdout


def test_devices(kiln):
    listed = json.loads(kiln("devices", "--json").stdout)
    assert [entry["software"] for entry in listed if entry["id"] == "cpu"] == [False]
    text = kiln("devices").stdout
    assert all(entry["id"] in text and entry["name"] in text for entry in listed)


def test_info(kiln, work):
    assert "a: float32 [rows, 3]" in kiln("info", "model.onnx").stdout
    info = json.loads(kiln("info", "model.onnx", "--json").stdout)
    assert [port["shape"] for port in info["outputs"]] == [["rows", 3], ["rows", 900]]
    assert [(entry["name"], entry["count"]) for entry in info["operators"]] == [("MatMul", 1), ("Sub", 1)]
    assert (info["parameters"], info["unsupported"]) == (2700, [])


def test_info_lists_every_unsupported_operator(kiln, work):
    result = kiln("info", "unsupported.onnx", "--json", status=1)
    assert [entry["node"] for entry in json.loads(result.stdout)["unsupported"]] == ["the Frob", "the Twiddle"]
    assert 'Twiddle (example, opset 3) in node "the Twiddle"' in result.stderr


def test_info_keeps_odd_names_as_text(kiln, work):
    odd = (work / "model.onnx").read_bytes().replace(b"product", b'"\\%n\n\xff!')
    (work / "odd.onnx").write_bytes(odd)
    assert json.loads(kiln("info", "odd.onnx", "--json").stdout)["outputs"][1]["name"] == '"\\%n\n?!'


@pytest.mark.parametrize("inputs", ["x.npy y.npy", "b=y.npy a=x.npy", "y.npy a=x.npy"])
def test_run(kiln, work, device, inputs):
    arguments = [word for name in inputs.split() for word in ("-i", name)]
    result = kiln("run", work / "model.onnx", *arguments, "-o", "new/out", "--device", device)
    assert result.stdout == "output_0  difference  float32 2x3\noutput_1  product  float32 2x900\n"
    assert sorted(os.listdir("new/out")) == ["output_0.npy", "output_1.npy"]
    np.testing.assert_array_equal(np.load("new/out/output_0.npy"), X - Y)
    np.testing.assert_allclose(np.load("new/out/output_1.npy"), X @ cases.floats(3, 900), atol=1e-5)


@pytest.mark.parametrize(
    ("line", "words"),
    [
        ("gone.onnx -i x.npy -i y.npy", ["gone.onnx", "No such file"]),
        ("truncated.onnx -i x.npy -i y.npy", ["truncated.onnx", "is truncated"]),
        ("x.npy -i x.npy -i y.npy", ["NumPy"]),
        ("unsupported.onnx -i x.npy -i y.npy", ["the Frob", "the Twiddle", "opset 3"]),
        ("model.onnx -i x.npy -i wide.npy", ['"b"', "2x4"]),
        ("model.onnx -i x.npy -i double.npy", ['"b"', "float64", "float32"]),
        ("model.onnx -i x.npy -i gone.npy", ["gone.npy", "No such file"]),
        ("model.onnx -i x.npy", ['"b" is missing']),
        ("model.onnx -i x.npy -i c=y.npy", ['no input "c"', '"a", "b"']),
        ("model.onnx -i a=x.npy -i a=y.npy", ["twice"]),
        ("model.onnx -i x.npy -i y.npy -i y.npy", ["too many"]),
        ("model.onnx -i x.npy -i y.npy --device vulkan:99", ["vulkan"]),
        ("model.onnx -i x.npy -i y.npy --device abacus", ["abacus"]),
    ],
)
def test_a_failed_run_names_the_cause_and_leaves_nothing(kiln, work, line, words):
    np.save("wide.npy", cases.floats(2, 4))
    np.save("double.npy", Y.astype(np.float64))
    result = kiln("run", *CPU, *line.split(), "-o", "out", status=1)
    assert all(word in result.stderr for word in words), result.stderr
    assert not result.stdout
    assert not os.path.exists("out")


@pytest.mark.posix
def test_a_failed_write_keeps_the_old_outputs(kiln, work):
    def allow_only_the_first_output():
        resource.setrlimit(resource.RLIMIT_FSIZE, (1000, 1000))

    (work / "old").mkdir()
    (work / "old/output_0.npy").write_text("earlier")
    for folder in ("old", "new/out"):
        line = f"run model.onnx -i x.npy -i y.npy -o {folder} --cache none".split()
        assert "output_1.npy" in kiln(*line, *CPU, status=1, preexec_fn=allow_only_the_first_output).stderr
    assert [path.read_text() for path in (work / "old").iterdir()] == ["earlier"]
    assert not os.path.exists("new")


def test_run_takes_and_gives_sequences(kiln, work):
    sequence = helper.make_tensor_sequence_value_info("items", TensorProto.FLOAT, None)
    save_model("sequence.onnx", [helper.make_node("Identity", ["items"], ["same"])], [sequence], ["same"])
    kiln("run", "sequence.onnx", "-i", "items=x.npy", "-i", "items=y.npy", "-o", "out", *CPU)
    np.testing.assert_array_equal([np.load("out/output_0_0.npy"), np.load("out/output_0_1.npy")], [X, Y])


def floats(*values):
    return np.array(values, np.float32)


@pytest.mark.parametrize(
    ("actual", "expected", "options", "reason"),
    [
        (floats(1, np.nan, np.inf, 0), floats(1.0009, np.nan, np.inf, 9e-6), "", None),
        (floats(1, 1), floats(1, 1.002), "", "element 1 is 1, expected 1.001"),
        (floats(1, 1), floats(1, 1.002), "--rtol 0.01", None),
        (floats(np.nan), floats(1), "--atol 9", "nan"),
        (floats(1), floats(np.inf), "", "inf"),
        (floats(100, 0), floats(100, 0.09), "--max-error 1e-3", None),
        (floats(100, 0), floats(100, 0.11), "--max-error 1e-3", "element 1"),
        (floats(1), np.array([1.0]), "", "float32 1, expected float64 1"),
        (floats(1), floats([1]), "", "expected float32 1x1"),
        (cases.i64(2**60), cases.i64(2**60 + 1), "", "differ"),
        (cases.i64(7), cases.i64(8), "--atol 1", None),
        (np.array(["a"], object), np.array(["b"], object), "", '"a", expected "b"'),
    ],
)
def test_check_compares(kiln, tmp_path, actual, expected, options, reason):
    cases.save(tmp_path, cases.single("Identity", actual), [expected])
    lines = kiln("check", tmp_path, *CPU, *options.split(), status=int(bool(reason))).stdout.splitlines()
    assert lines[-1] == ("0 passed, 1 failed" if reason else "1 passed, 0 failed")
    assert not reason or reason in lines[0]


def test_check_finds_counts_and_shards(kiln, work):
    for name in ("a/deep/one", "a/two", "b/unsupported", "b/no_data"):
        cases.save(work / name, cases.single("Neg", X), [-X])
    (work / "unsupported.onnx").replace("b/unsupported/model.onnx")
    (work / "b/no_data/test_data_set_0").rename("moved")
    assert kiln("check", "a", "b", *CPU, status=1).stdout.endswith("\n2 passed, 2 failed\n")
    shards = [json.loads(kiln("check", "a", "--shard", f"{i}/2", "--json", *CPU).stdout) for i in (1, 2)]
    assert [[case["path"] for case in shard["cases"]] for shard in shards] == [["a/deep/one"], ["a/two"]]
    assert "no folder with a model" in kiln("check", "moved", *CPU, status=1).stderr
    assert "No such file" in kiln("check", "gone", *CPU, status=1).stderr


def test_bench(kiln, work, device):
    line = f"bench model.onnx --shape a=8x3 --runs 3 --tune off --profile --device {device}".split()
    figures = json.loads(kiln(*line, "--json").stdout)
    assert figures["device"].startswith(device)
    assert [entry["array"] for entry in figures["inputs"]] == ["float32 8x3"] * 2
    positive = [
        "load_ms",
        "first_result_ms",
        "median_ms",
        "device_median_ms",
        "memory_bytes",
        "peak_resident_bytes",
        "steps",
    ]
    assert all(figures[name] > 0 for name in positive)
    assert {"session_ms", "kernels_compiled", "cache_hits"} <= set(figures)
    assert (figures["runs"], figures["host_steps"], figures["tuning_trials"]) == (3, 0, 0)
    assert figures["flops"] >= 2 * 8 * 3 * 900
    assert {step["op"] for step in figures["profile"]} >= {"Sub", "MatMul"}
    assert "GFLOP/s" in kiln(*line).stdout


def test_bench_asks_for_open_sizes_and_makes_valid_indices(kiln, work):
    ids = declared("ids", "batch", "length", kind=TensorProto.INT64)
    save_model("embed.onnx", [helper.make_node("Gather", ["table", "ids"], ["y"])], [ids], ["y"], {"table": X})
    assert "--shape ids=1x<length>" in kiln("bench", "embed.onnx", *CPU, status=1).stderr
    assert "not a shape" in kiln("bench", "embed.onnx", "--shape", "ids=2xx", *CPU, status=1).stderr
    assert "int64 2x500" in kiln("bench", "embed.onnx", "--shape", "2x500", "--runs", 1, *CPU).stdout
