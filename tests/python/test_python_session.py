"""The Python package, as the build lays it out in build/python."""

import gc
import signal
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler
from pathlib import Path

import ml_dtypes
import numpy as np
import onnx
import pytest
from PIL import Image

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")
CAT = Path(__file__).parents[2] / "samples/cat.png"
RANDOM = np.random.default_rng(1)


def model(graph):
    header = '<ir_version: 10, opset_import: ["": 21], metadata_props: ["author": "a test"]>'
    return onnx.parser.parse_model(header + graph).SerializeToString()


SUMS = model("""g (float[n, 3] x, float[n, 3] state) => (float[n, 3] y, float[n, 3] next)
                { [add] next = Add(x, state) [relu] y = Relu(next) }""")


@pytest.fixture(autouse=True)
def own_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_CACHE", str(tmp_path / "default.cache"))


@pytest.fixture
def session():
    return kiln.Session(SUMS, "cpu")


def feeds(n=2):
    return {name: RANDOM.standard_normal((n, 3), np.float32) for name in ("x", "state")}


def test_runs_on_each_device(device, tmp_path):
    (tmp_path / "é.onnx").write_bytes(SUMS)
    session = kiln.Session(tmp_path / "é.onnx", device=device, precision="fp32", threads=1, cache="none", tune="off")
    assert session.device in [entry.id for entry in kiln.devices()] and session.device.startswith(device)
    runs = [(given, session.run(given)) for given in (feeds(2), feeds(2), feeds(5), feeds(0))]
    del session
    for given, results in runs:
        assert list(results) == ["y", "next"]
        np.testing.assert_array_equal(results["y"], np.maximum(given["x"] + given["state"], 0), strict=True)


def test_describes_the_model(session):
    assert session.inputs[0] == ("x", "float32", ("n", 3), False, False)
    assert session.model.metadata["author"] == "a test"
    assert list(session.run(feeds(), ["next"])) == ["next"]
    assert session.figures.steps > 0


class OnlyDLPack:
    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


@pytest.mark.parametrize(
    "form",
    [
        np.asfortranarray,
        lambda x: x[::-1].copy()[::-1],
        lambda x: np.repeat(x, 2, 1)[:, ::2],
        lambda x: x.astype(">f4"),
        lambda x: np.frombuffer(b"." + x.tobytes(), np.float32, offset=1).reshape(x.shape),
        lambda x: x.tolist(),
        OnlyDLPack,
    ],
)
def test_takes_any_form_of_array(session, form):
    given = feeds()
    np.testing.assert_array_equal(session.run({**given, "x": form(given["x"])})["next"], given["x"] + given["state"])


@pytest.mark.parametrize("name", ["bool", "int64", "uint16", "float16", "bfloat16", "int4"])
@pytest.mark.parametrize("values", [[-3, 0, 7], 1])
def test_element_types(name, values):
    given = np.array(values).astype(getattr(ml_dtypes, name, name))
    shape = "[3]" if given.ndim else ""
    graph = f"g ({name}{shape} x) => ({name}{shape} same, float{shape} y) {{ same = Identity(x) y = Cast<to=1>(x) }}"
    results = kiln.Session(model(graph), "cpu").run({"x": given})
    assert results["same"].dtype == given.dtype and results["same"].tobytes() == given.tobytes()
    assert not np.shares_memory(results["same"], given)
    np.testing.assert_array_equal(results["y"], given.astype(np.float32), strict=True)


def test_strings_sequences_and_optionals():
    graph = """g (string[2] s, seq(float[n]) q, optional(float[1]) o) => (string[2] t, seq(float[n]) r, bool has)
               { t = StringConcat(s, s) r = SequenceErase(q) has = OptionalHasElement(o) }"""
    session = kiln.Session(model(graph), "cpu")
    results = session.run({"s": np.array(["é", "ab"]), "q": [[1, 2], np.ones(3, np.float32)]})
    assert results["t"].tolist() == ["éé", "abab"] and not results["has"]
    assert [item.tolist() for item in results["r"]] == [[1, 2]]
    assert session.run({"s": ["a", "b"], "q": [[1]], "o": [1]})["has"]
    with pytest.raises(ValueError, match='input "s".*null byte'):
        session.run({"s": ["a\0b", "b"], "q": [[1]]})


@pytest.mark.parametrize("shape", [(), (0,), (7,), (3, 5)])
def test_strings_of_any_form_come_back(shape):
    axes = str(list(shape)) if shape else ""
    session = kiln.Session(model(f"g (string{axes} s) => (string{axes} t) {{ t = StringConcat(s, s) }}"), "cpu")
    plain = np.array([f"word {i}" * (i % 4) for i in range(int(np.prod(shape)))], object).reshape(shape)
    for text in (plain, np.array(plain + "é", object), np.array(plain + "\udcff", object)):
        forms = [text, text.astype(str), np.array(text, order="F"), np.array(text[..., None].repeat(2, -1))[..., 0]]
        for given in forms + [plain.astype(bytes)] * (text is plain):
            result = session.run({"s": given})["t"]
            np.testing.assert_array_equal(result, np.array(text + text, object), strict=True)
    if plain.size:
        with pytest.raises(kiln.InvalidArgumentError, match='input "s": an array of objects holds strings, not int'):
            session.run({"s": np.full(shape, 1, object)})


@pytest.mark.parametrize(
    "text", [b"\x80", b"a\xc3", b"\xc0\xaf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xf8\x90\x80\x80"]
)
def test_the_case_of_broken_text_is_refused(text):
    graph = 'g (string[1] s) => (string[1] t) { t = StringNormalizer <case_change_action = "UPPER"> (s) }'
    with pytest.raises(kiln.Error, match="not UTF-8"):
        kiln.Session(model(graph), "cpu").run({"s": np.array([text], object)})


def test_errors_name_the_cause(session, tmp_path):
    for given, message in [
        ({"x": feeds()["x"]}, 'input "state": it is missing'),
        ({**feeds(), "z": 1}, 'no input "z"; the model has: x, state'),
        ({**feeds(), "x": np.zeros((2, 3))}, '"x".*float32.*float64'),
        ({**feeds(), "x": np.zeros((2, 4), np.float32)}, '"x".*2x4'),
        ({**feeds(), "x": np.zeros((1,) * 11, np.float32)}, '"x"'),
        ({**feeds(), "x": np.zeros((2, 3), complex)}, '"x".*complex128'),
    ]:
        with pytest.raises(kiln.Error, match=message):
            session.run(given)
    with pytest.raises(OSError, match="absent.onnx"):
        kiln.Session(tmp_path / "absent.onnx")
    with pytest.raises(kiln.InvalidFileError):
        kiln.Session(b"no model")
    with pytest.raises(kiln.Error, match="abacus"):
        kiln.Session(SUMS, "abacus")
    with pytest.raises(ValueError, match="fp32, fp16"):
        kiln.Session(SUMS, precision="fp8")
    with pytest.raises(TypeError, match="thread"):
        kiln.Session(SUMS, thread=1)


def test_bound_runs_share_memory_and_carry_state(device):
    session = kiln.Session(SUMS, device)
    x, state = np.zeros((2, 3), np.float32), np.zeros((2, 3), np.float32)
    session.bind({"x": OnlyDLPack(x), "state": state}, {"next": state})
    gc.collect()
    for value, total in ((1, 1), (2, 3), (-5, -2)):
        x[:] = value
        assert (session.run_bound()["y"] == max(total, 0)).all() and (state == total).all()
    given = feeds(4)
    session.bind(given)
    np.testing.assert_array_equal(session.run_bound()["next"], given["x"] + given["state"])
    assert (state == -2).all()
    with pytest.raises(ValueError, match="contiguous"):
        session.bind({**given, "x": given["x"][::-1]})


def test_callbacks_and_profiles():
    session, given, seen = kiln.Session(SUMS, "cpu", debug=True), feeds(), []
    results = session.trace(given, before=lambda call: call.op != "Relu", after=seen.append)
    assert seen[0][:2] == ("add", "Add") and not results["y"].any()
    np.testing.assert_array_equal(seen[0].outputs[0], given["x"] + given["state"])
    with pytest.raises(kiln.CancelledError):
        session.trace(given, after=lambda call: False)
    with pytest.raises(ZeroDivisionError):
        session.trace(given, before=lambda call: 1 / 0)
    with pytest.raises(kiln.Error, match="its own callback"):
        session.trace(given, after=lambda call: session.run(given))
    assert [step.op for step in session.profile(given)] == ["Add", "Relu"]


def test_threads_may_share_a_session(session):
    cases = [feeds(1 + i % 3 * 500) for i in range(300)]
    with ThreadPoolExecutor(4) as pool:
        for given, results in zip(cases, pool.map(session.run, cases), strict=True):
            np.testing.assert_array_equal(results["next"], given["x"] + given["state"])


def test_runs_and_bound_runs_may_be_mixed_across_threads(session):
    bound = feeds(5)
    session.bind(bound)

    def work(index):
        given = bound if index == 0 else feeds(index)
        for _ in range(200):
            results = session.run_bound() if index == 0 else session.run(given)
            np.testing.assert_array_equal(results["next"], given["x"] + given["state"])

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))


def test_a_cancellation_during_the_last_step_is_reported():
    session = kiln.Session(SUMS, "cpu", debug=True)
    with pytest.raises(kiln.CancelledError):
        session.trace(feeds(), after=lambda call: session.cancel() if call.op == "Relu" else None)


def test_binding_again_follows_what_changed():
    session = kiln.Session(model("g (float[a, b] x, float[c] k) => (float[a, b] y) { y = Mul(x, k) }"), "cpu")
    x, y = np.arange(6, dtype=np.float32).reshape(2, 3), np.zeros((2, 3), np.float32)
    for factor, outputs in ((2, {"y": y}), (3, {"y": y}), (4, None)):
        session.bind({"x": x, "k": np.float32([factor])}, outputs)
        np.testing.assert_array_equal(session.run_bound()["y"], x * factor)
    np.testing.assert_array_equal(y, x * 3)
    x.resize((3, 2), refcheck=False)  # in place, as the size stays
    session.bind({"x": x, "k": np.float32([1])})
    assert session.run_bound()["y"].shape == (3, 2)


def test_ctrl_c_interrupts_tuning(need_device):
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background jobs start with it ignored
    pending = [signal.SIGINT]

    def interrupt_once(share):
        while pending:
            signal.raise_signal(pending.pop())

    graph = "g (float[64, 64] x) => (float[64, 64] y) { y = MatMul(x, x) }"
    session = kiln.Session(model(graph), need_device("vulkan"), tune="full", tuning_progress=interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        session.run({"x": np.eye(64, dtype=np.float32)})
    assert session.figures.tuning_trials <= 1


def test_another_thread_runs_meanwhile_and_can_cancel():
    graph = """g (int64 n, bool go, float[1] x) => (float[1] y) { y = Loop(n, go, x)
               <body = b (int64 i, bool c, float[1] a) => (bool d, float[1] e) { d = Identity(c) e = Neg(a) }> }"""
    session, ended = kiln.Session(model(graph), "cpu"), threading.Event()

    def cancel():
        while not ended.wait(0.001):
            session.cancel()

    threading.Thread(target=cancel, daemon=True).start()
    with pytest.raises(kiln.CancelledError):
        session.run({"n": 10**5, "go": True, "x": [1]})
    ended.set()


@pytest.mark.parametrize("mode", ["L", "RGB", "RGBA"])
def test_upscaler_gives_the_commands_pixels(mode, tmp_path):
    picture = Image.open(CAT).resize((37, 21)).convert(mode)
    picture.save(tmp_path / "in.png")
    arguments = ["upscale", "-i", tmp_path / "in.png", "-o", tmp_path / "out.png", "--device", "cpu", "--tune", "off"]
    subprocess.run([sys.executable, "-m", "kiln", *arguments], cwd=Path(kiln.__file__).parents[1], check=True)
    upscaler, expected = kiln.Upscaler(device="cpu", tune="off"), np.asarray(Image.open(tmp_path / "out.png"))
    np.testing.assert_array_equal(upscaler(picture), expected, strict=True)
    np.testing.assert_array_equal(upscaler(np.asfortranarray(picture)), expected)
    wide = upscaler(np.asarray(picture).astype(np.uint16) * 257)
    assert wide.dtype == np.uint16 and np.abs(wide / 257 - expected).max() < 1


@pytest.mark.parametrize("shape, dtype", [((4, 4, 3), "f4"), ((3, 8, 8), "u1"), ((4,), "u1"), ((0, 4, 3), "u1")])
def test_upscaler_refuses_what_is_no_picture(shape, dtype):
    with pytest.raises(kiln.InvalidArgumentError):
        kiln.Upscaler(device="cpu")(np.zeros(shape, dtype))


def test_upscales_a_folder(tmp_path):
    (tmp_path / "in").mkdir()
    Image.open(CAT).resize((20, 10)).save(tmp_path / "in/a.png")
    upscaler, events = kiln.Upscaler(device="cpu", scale=2), []
    with pytest.raises(ZeroDivisionError):
        upscaler.files(tmp_path / "in", tmp_path / "stopped", report=lambda event: 1 / 0)
    for _ in range(2):
        upscaler.files(tmp_path / "in", tmp_path / "out", format="jpg", report=events.append)
    assert [event.kind for event in events if event.kind != "progress"] == ["done", "up_to_date"]
    assert Image.open(tmp_path / "out/a.jpg").size == (40, 20)
    (tmp_path / "out/a.png").write_text("not kiln's")
    with pytest.raises(OSError, match="not made by kiln"):
        upscaler.files(tmp_path / "in", tmp_path / "out")
    upscaler.files(tmp_path / "in", tmp_path / "out", force=True, strip=True)
    assert (tmp_path / "out/a.png").stat().st_mtime_ns != (tmp_path / "in/a.png").stat().st_mtime_ns


def test_cache_control(tmp_path):
    kiln.Upscaler(device="cpu", tune="full")(np.zeros((48, 48, 3), np.uint8))
    assert kiln.cache.locate() == tmp_path / "default.cache"
    assert kiln.cache.verify() == len(kiln.cache.items()) > 0
    kiln.cache.merge([kiln.cache.locate()], tmp_path / "copy")
    kiln.cache.prune(max_idle_seconds=86400)
    kiln.cache.clear()
    assert kiln.cache.items() == []
    upscaler = kiln.Upscaler(device="cpu", shipped_cache=(tmp_path / "copy").read_bytes())
    upscaler(np.zeros((48, 48, 3), np.uint8))
    assert upscaler.figures.cache_hits > 0 and upscaler.figures.tuning_trials == 0


def test_models_by_address(tmp_path, monkeypatch):
    monkeypatch.setenv("KILN_MODELS", str(tmp_path / "store"))
    monkeypatch.setenv("no_proxy", "*")
    (tmp_path / "m.onnx").write_bytes(SUMS)
    seen = []
    with HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}/m.onnx"
        with pytest.raises(ZeroDivisionError):
            kiln.pull(address, progress=lambda *_: 1 / 0)
        with pytest.raises(kiln.Error, match="SHA-256"):
            kiln.pull(address, sha256="0" * 64)
        path = kiln.pull(address, folder=tmp_path / "other", progress=lambda *row: seen.append(row))
        assert path.read_bytes() == SUMS and path.is_relative_to(tmp_path / "other") and seen
        kiln.Model(address)
        server.shutdown()
    assert list(kiln.Session(address, "cpu").run(feeds())) == ["y", "next"]
