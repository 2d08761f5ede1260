"""ONNX Runtime's Python API. Where a test takes `runtime`, ONNX Runtime itself must pass it too."""

import json
import os
import pickle
import queue
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")
CPU = ["CPUExecutionProvider"]


def model(graph):
    header = """<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1], producer_name: "a test", model_version: 7,
                 domain: "org.example", doc_string: "It adds.", metadata_props: ["rate": "16000"]>"""
    parsed = onnx.parser.parse_model(header + graph)
    parsed.graph.doc_string = "Its graph."
    for axis in parsed.graph.input[0].type.tensor_type.shape.dim[:1]:
        axis.denotation = "DATA_BATCH"
    return parsed.SerializeToString()


SUMS = model("""sums (float[rows, 2] a, float[rows, 2] b) => (float[rows, columns] y, float[rows, 2] sum)
                { sum = Add(a, b) y = Relu(sum) }""")
# It counts up to its input, with a large matrix product in each iteration.
LOOP = model("""g (float[1] times) => (float[1] count) <float[1] zero = {0}, bool yes = {1}, int64[2] size = {256, 256}>
    { count = Loop("", yes, zero) <body = body (int64 i, bool go, float[1] n) => (bool[1] on, float[1] next) {
        square = Expand(n, size) product = MatMul(square, square) top = ReduceMax<keepdims = 0>(product)
        nothing = Mul(top, zero) one = Exp(nothing) next = Add(n, one) on = Less(next, times) }> }""")
A, B = np.float32([[1, -5]]), np.float32([[2, 3]])


@pytest.fixture(autouse=True)
def own_settings(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE", str(tmp_path / "default.cache"))
    monkeypatch.delenv("KILN_DEVICE", raising=False)


@pytest.fixture(params=[kiln, onnxruntime], ids=["kiln", "onnxruntime"])
def runtime(request):
    return request.param


@pytest.fixture
def session(runtime):
    return runtime.InferenceSession(SUMS, providers=CPU)


def lists(arrays):
    return [array.tolist() for array in arrays]


def test_runs_the_named_outputs(session):
    runs = [lists(session.run(names, {"a": A, "b": B})) for names in (None, [], ["sum", "y"], ["y", "y"])]
    y, total = [[3, 0]], [[3, -2]]
    assert runs == [[y, total], [y, total], [total, y], [y, y]]


def test_describes_the_model(session):
    ports = [(port.name, port.type, port.shape) for port in session.get_inputs() + session.get_outputs()]
    assert ports == [(name, "tensor(float)", ["rows", 2]) for name in ("a", "b", "y", "sum")]
    meta = session.get_modelmeta()
    assert (meta.producer_name, meta.domain, meta.description, meta.version) == ("a test", "org.example", "It adds.", 7)
    assert (meta.graph_name, meta.graph_description) == ("sums", "Its graph.")
    assert meta.custom_metadata_map == {"rate": "16000"}


def test_takes_one_element_for_a_scalar(runtime):
    session = runtime.InferenceSession(
        model("g (float[1, 2] a, float k) => (float[1, 2] y) { y = Mul(a, k) }"), None, CPU
    )
    assert lists(session.run(None, {"a": A, "k": np.float32([3])})) == [[[3, -15]]]


def test_changes_providers(session):
    session.disable_fallback()
    session.set_providers(CPU, [{}])
    assert session.get_providers() == CPU and session.get_provider_options() == {CPU[0]: {}}
    assert lists(session.run(["y"], {"a": A, "b": B})) == [[[3, 0]]]


@pytest.mark.parametrize("labels", ['classlabels_strings = ["dog", "ant"]', "classlabels_int64s = [9, 4]"])
def test_zipmap_gives_dictionaries(runtime, labels):
    key, (first, second) = ("string", ("dog", "ant")) if "dog" in labels else ("int64", (9, 4))
    graph = f"g (float[n, 2] x) => (seq(map({key}, float[])) maps) {{ maps = ai.onnx.ml.ZipMap<{labels}>(x) }}"
    session = runtime.InferenceSession(model(graph), providers=CPU)
    assert session.get_outputs()[0].type == f"seq(map({key},tensor(float)))"
    assert session.run(None, {"x": np.vstack([A, B])}) == [[{first: 1, second: -5}, {first: 2, second: 3}]]


def test_values_share_memory(runtime, session):
    array = A.copy()
    value = runtime.OrtValue.ortvalue_from_numpy(array)
    assert value.data_ptr() == array.ctypes.data and value.is_tensor() and value.device_name() == "cpu"
    assert (value.shape(), value.data_type(), value.element_type()) == ([1, 2], "tensor(float)", 1)
    value.update_inplace(B)
    (total,) = session.run_with_ort_values(["sum"], {"a": value, "b": value})
    assert total.numpy().tolist() == [[4, 6]] and lists(session.run(["y"], {"a": total, "b": A})) == [[[5, 1]]]


def test_binds_arrays_and_addresses(runtime, session):
    a, b, y = A.copy(), B.copy(), np.full((1, 2), np.nan, np.float32)
    binding = session.io_binding()
    binding.bind_cpu_input("a", a)
    binding.bind_input("b", "cpu", 0, np.float32, b.shape, b.ctypes.data)
    binding.bind_output("sum")
    binding.bind_output("y", "cpu", 0, np.float32, y.shape, y.ctypes.data)
    b[0, 1] = 9
    session.run_with_iobinding(binding)
    assert y.tolist() == [[3, 4]] and lists(binding.copy_outputs_to_cpu()) == [[[3, 4]], [[3, 4]]]

    state = runtime.OrtValue.ortvalue_from_numpy(np.zeros((1, 2), np.float32))
    binding.clear_binding_outputs()
    binding.bind_ortvalue_input("a", state)
    binding.bind_ortvalue_output("sum", state)
    for _ in range(3):
        session.run_with_iobinding(binding)
    assert binding.get_outputs()[0].numpy().tolist() == [[6, 27]]


def test_raises_its_exceptions(runtime, session, tmp_path):
    errors = runtime.capi.onnxruntime_pybind11_state
    with pytest.raises(errors.InvalidArgument):
        session.run(None, {"a": A, "b": B.astype(np.float64)})
    with pytest.raises(ValueError, match="b"):
        session.run(None, {"a": A})
    with pytest.raises(errors.NoSuchFile):
        runtime.InferenceSession(str(tmp_path / "absent.onnx"), providers=CPU)
    with pytest.raises(errors.InvalidProtobuf):
        runtime.InferenceSession(b"not a model", providers=CPU)


@pytest.mark.parametrize("by, key", [("name", "rows"), ("denotation", "data_batch")])
def test_fixes_free_dimensions(runtime, by, key):
    options = runtime.SessionOptions()
    getattr(options, f"add_free_dimension_override_by_{by}")(key, 3)
    session = runtime.InferenceSession(SUMS, options, CPU)
    assert session.get_inputs()[0].shape == [3, 2]
    assert session.run(["y"], {"a": A.repeat(3, 0), "b": B.repeat(3, 0)})[0].shape == (3, 2)
    with pytest.raises(runtime.capi.onnxruntime_pybind11_state.InvalidArgument):
        session.run(None, {"a": A, "b": B})


def test_terminates_until_cleared(runtime):
    session, options = runtime.InferenceSession(LOOP, providers=CPU), runtime.RunOptions()
    threading.Timer(0.02, setattr, (options, "terminate", True)).start()
    for times in (90000, 3):
        with pytest.raises(runtime.capi.onnxruntime_pybind11_state.Fail, match="cancelled|terminate"):
            session.run(None, {"times": np.float32([times])}, options)
    options.terminate = False
    assert lists(session.run(None, {"times": np.float32([3])}, options)) == [[3]]


def test_a_run_goes_on_beside_one_that_is_terminated(runtime):
    session, options = runtime.InferenceSession(LOOP, providers=CPU), runtime.RunOptions()
    with ThreadPoolExecutor(1) as pool:
        endless = pool.submit(session.run, None, {"times": np.float32([90000])}, options)
        try:
            assert lists(session.run(None, {"times": np.float32([20])})) == [[20]]
        finally:
            options.terminate = True
        assert isinstance(endless.exception(), runtime.capi.onnxruntime_pybind11_state.Fail)


def test_runs_asynchronously(runtime):
    options, answers = runtime.SessionOptions(), queue.Queue()
    options.intra_op_num_threads = 2
    session = runtime.InferenceSession(SUMS, options, CPU)
    session.run_async(
        ["y"], {"a": A, "b": B}, lambda results, user, error: answers.put((lists(results), user, error)), 5
    )
    assert answers.get(timeout=300) == ([[[3, 0]]], 5, "")


def test_writes_a_profile_and_a_model(runtime, tmp_path):
    options = runtime.SessionOptions()
    options.enable_profiling, options.profile_file_prefix = True, str(tmp_path / "profile")
    options.optimized_model_filepath = str(tmp_path / "saved.onnx")
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_BASIC
    session = runtime.InferenceSession(SUMS, options, CPU)
    session.run(None, {"a": A, "b": B})
    events = json.loads(Path(session.end_profiling()).read_text())
    assert "model_run" in [event["name"] for event in events] and any("op_name" in event["args"] for event in events)
    assert lists(runtime.InferenceSession(tmp_path / "saved.onnx").run(["y"], {"a": A, "b": B})) == [[[3, 0]]]


def test_warns_of_an_absent_provider():
    with pytest.warns(UserWarning, match="CoreMLExecutionProvider is not available") as caught:
        session = kiln.InferenceSession(SUMS, providers=["CoreMLExecutionProvider", *CPU])
    assert caught[0].filename == __file__ and session.session.device == kiln.Session(SUMS).device


def test_the_setting_chooses_the_device(device, monkeypatch):
    monkeypatch.setenv("KILN_DEVICE", device)
    session = kiln.InferenceSession(SUMS, providers=CPU)
    assert session.get_providers()[0].lower().startswith(device)
    assert lists(session.run(["y"], {"a": A, "b": B})) == [[[3, 0]]]


REPLACED = """
import importlib.util, sys, kiln
if sys.argv[1] == "absent":
    sys.path[:] = [folder for folder in sys.path if not folder.endswith("-packages")]
kiln.replace_onnxruntime()
kiln.replace_onnxruntime()
import onnxruntime
from onnxruntime.capi import _pybind_state
from onnxruntime.capi.onnxruntime_pybind11_state import InvalidArgument
assert onnxruntime.InferenceSession is kiln.InferenceSession and InvalidArgument is kiln.InvalidArgumentError
assert _pybind_state.get_available_providers() == kiln.get_available_providers()
assert importlib.util.find_spec("onnxruntime") and onnxruntime.__version__ == "1.32.0"
if sys.argv[1] == "installed":
    from onnxruntime.quantization import QuantType
assert "onnxruntime_pybind11_state" not in open("/proc/self/maps").read()
"""


@pytest.mark.parametrize("real_package", ["installed", "absent"])
def test_replaces_the_module(real_package):
    settings = os.environ | {"PYTHONPATH": str(Path(kiln.__file__).parents[1])}
    subprocess.run([sys.executable, "-W", "error::UserWarning", "-c", REPLACED, real_package], env=settings, check=True)


UNPICKLE = """
import pickle, sys
session, inference, upscaler, feeds, pixels = pickle.load(sys.stdin.buffer)
pickle.dump((session.run(feeds)["y"], inference.run(["y"], feeds)[0], upscaler(pixels)), sys.stdout.buffer)
"""


def test_pickles_work_in_another_process_and_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("sums.onnx").write_bytes(SUMS)
    session = kiln.Session("sums.onnx", "cpu", threads=1, tuning_progress=lambda share: None)
    upscaler = kiln.Upscaler(device="cpu", scale=2, threads=1, tune="off")
    pixels = np.random.default_rng(1).integers(256, size=(9, 7, 3), dtype=np.uint8)
    job = pickle.dumps((session, kiln.InferenceSession(SUMS, providers=CPU), upscaler, {"a": A, "b": B}, pixels))
    settings = os.environ | {"PYTHONPATH": str(Path(kiln.__file__).parents[1])}
    answer = subprocess.check_output([sys.executable, "-c", UNPICKLE], input=job, env=settings, cwd="/")
    assert lists(pickle.loads(answer)) == [[[3, 0]], [[3, 0]], upscaler(pixels).tolist()]
