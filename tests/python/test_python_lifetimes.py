"""What happens to a session over time: its files change, its memory runs short, its defaults are replaced."""

import os
import subprocess
import sys

import numpy as np
import onnx
import pytest

kiln = pytest.importorskip("kiln", reason="the build found no headers of Python 3.11 or later")
SIDE = 64


def parse(graph, **weights):
    model = onnx.parser.parse_model('<ir_version: 10, opset_import: ["": 21]>' + graph)
    model.graph.initializer.extend(onnx.numpy_helper.from_array(array, name) for name, array in weights.items())
    return model


def weights(seed):
    return np.random.default_rng(seed).standard_normal((SIDE, SIDE), np.float32)


def save(kind, folder, seed):
    """Writes y = x @ weights(seed). Gives the model's path, and that of the file with the weights."""
    folder.mkdir()
    if kind == "ncnn":
        layers = f"Input x 0 1 x 0={SIDE}\nInnerProduct y 1 1 x y 0={SIDE} 2={SIDE * SIDE}\n"
        (folder / "m.param").write_text(f"7767517\n2 2\n{layers}")
        (folder / "m.bin").write_bytes(bytes(4) + weights(seed).T.tobytes())
        return folder / "m.param", folder / "m.bin"
    model = parse(f"g (float[n, {SIDE}] x) => (float[n, {SIDE}] y) {{ y = MatMul(x, w) }}", w=weights(seed))
    onnx.save(model, folder / "m.onnx", save_as_external_data=kind == "external", location="m.data")
    return folder / "m.onnx", folder / ("m.data" if kind == "external" else "m.onnx")


def write_over(file, other):
    file.write_bytes(other.read_bytes())


def write_over_and_restore_the_time(file, other):
    before = file.stat()
    write_over(file, other)
    os.utime(file, ns=(before.st_atime_ns, before.st_mtime_ns))


def rename_and_write_over(file, other):
    write_over(file.rename(file.with_name("moved")), other)


DAMAGE = [write_over, write_over_and_restore_the_time, rename_and_write_over, lambda file, _: os.truncate(file, 0)]
HARMLESS = [lambda file, other: other.replace(file), lambda file, _: file.unlink(), lambda file, _: file.chmod(0o400)]


@pytest.mark.parametrize("kind", ["onnx", "external", "ncnn"])
@pytest.mark.parametrize("change", DAMAGE + HARMLESS)
def test_a_changed_file_gives_the_old_results_or_its_name(tmp_path, kind, change):
    (path, file), (_, other) = save(kind, tmp_path / "old", 1), save(kind, tmp_path / "new", 2)
    os.utime(file, (0, 0))
    session = kiln.Session(path, "cpu", cache="none")
    x = weights(3)[:1]
    while file.stat().st_ctime_ns >= (other.touch() or other.stat().st_ctime_ns):  # the clock for files may be coarse
        pass
    change(file, other)
    if change in HARMLESS:
        np.testing.assert_allclose(session.run({"x": x})["y"], x @ weights(1), atol=1e-4)
        return
    assert len(session.outputs) == 1
    with pytest.raises(OSError, match=f'{file}" was written to'):
        session.run({"x": x})


def test_memory_kept_for_other_sizes_is_given_back(tmp_path):
    """Each run needs at most 48 MiB: its result, and an intermediate of the same size."""
    graph = "g (float[n, 1] x, float[1, 1024] z) => (float[n, 1024] y) { s = Add(x, z) y = Softmax <axis = 0> (s) }"
    onnx.save(parse(graph), tmp_path / "m.onnx")
    script = f"""
import kiln, numpy as np
first, second = (kiln.Session("{tmp_path}/m.onnx", "cpu", cache="none", tune="off") for _ in range(2))
for session, rows in [(first, n) for n in (6000, 5000, 4000, 6100, 2000)] + [(second, 5000)]:
    y = session.run({{"x": np.zeros((rows, 1), np.float32), "z": np.zeros((1, 1024), np.float32)}})["y"]
    assert np.allclose(y[-1], 1 / rows)
    del y
"""
    environment = {**os.environ, "KILN_MEMORY_LIMIT_MB": "70", "PYTHONPATH": os.pathsep.join(sys.path)}
    subprocess.run([sys.executable, "-c", script], env=environment, check=True)


DEFAULTS = parse(
    """g (float[1] k, float[6] x, int64[2] shape, bool c) => (float[] y, float[] z) {
        scaled = Mul(x, k)
        y = Reshape(scaled, shape)
        z = If (c) <then_branch = a () => (float[] p) { p = Neg(k) }, else_branch = b () => (float[] q) { q = Abs(x) }>
    }""",
    k=np.float32([2]),
    shape=np.int64([2, 3]),
).SerializeToString()
X = np.arange(6, dtype=np.float32)


def test_a_default_is_replaced_by_name_for_one_run(device):
    session = kiln.Session(DEFAULTS, device, cache="none", tune="off")
    assert [port.name for port in session.inputs] == ["x", "c"]
    assert [(port.name, port.shape) for port in session.model.defaults] == [("k", (1,)), ("shape", (2,))]
    for given in {}, {"k": np.float32([3])}, {"shape": np.int64([6, 1]), "k": [5.0]}, {"shape": np.int64([3, 2])}, {}:
        outputs = session.run({"x": X, "c": np.array(True), **given})
        k = np.float32(given.get("k", [2]))
        assert np.array_equal(outputs["y"], (X * k).reshape(given.get("shape", (2, 3))))
        assert np.array_equal(outputs["z"], -k)
    with pytest.raises(ValueError, match='input "k": expected shape 1'):
        session.run({"x": X, "c": np.array(True), "k": X})


def test_a_default_can_be_bound():
    session = kiln.Session(DEFAULTS, "cpu", cache="none")
    k = np.float32([0])
    session.bind({"x": X, "c": np.array(True), "k": k})
    k[0] = 7
    assert session.run_bound()["z"] == -7


def test_the_program_replaces_a_default(program, tmp_path):
    (tmp_path / "m.onnx").write_bytes(DEFAULTS)
    for name, array in {"x": X, "c": np.array(True), "k": np.float32([4])}.items():
        np.save(tmp_path / name, array)
    words = ["run", "m.onnx", "-i", "k=k.npy", "-i", "x.npy", "-i", "c.npy", "-o", "out", "--device", "cpu"]
    subprocess.run([program, *words, "--cache", "none"], cwd=tmp_path, check=True, capture_output=True)
    assert np.array_equal(np.load(tmp_path / "out/output_0.npy").ravel(), 4 * X)
