"""The Java API on the desktop's JVM, which checks each JNI call. The tests are the classes beside this file."""

import os
import re
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, parser
from PIL import Image

HERE = Path(__file__).parent
CASES = [
    (path.stem, method)
    for path in sorted(HERE.glob("*Tests.java"))
    for method in re.findall(r"public static void (\w+)\(\)", path.read_text(encoding="utf-8"))
    if method != "upscales"
]
# With a fixed heap and the quick compiler alone, the JVM's own memory stays as it is.
STEADY = ("-XX:+UseSerialGC", "-Xms24m", "-Xmx24m", "-XX:+AlwaysPreTouch", "-XX:TieredStopAtLevel=1")
HEADER = '<ir_version: 8, opset_import: ["": 17]> '
MODELS = {
    "negate": "g (float[n] x) => (float[n] y) { y = Neg(x) }",
    "strings": "g (string[n] x) => (string[n] y) { y = Identity(x) }",
    "endless": """g (float[1] x) => (float[1] y) <bool yes = {1}, float[1] zero = {0}> {
        y = Loop("", yes, x) <body = b (int64 i, bool c, float[1] v) => (bool more, float[1] w) {
            w = Abs(v)
            positive = Greater(w, zero)
            more = Squeeze(positive)
        }>
    }""",
}


def pair():
    x, total = "é日本😀", "𝛴"  # noqa: RUF001
    ports = [
        helper.make_tensor_value_info(name, TensorProto.FLOAT, [3] if name == "y" else ["🧮", 3])
        for name in (x, "y", total, "same")
    ]
    nodes = [helper.make_node("Add", [x, "y"], [total]), helper.make_node("Identity", [x], ["same"])]
    graph = helper.make_graph(nodes, "pair", ports[:2], ports[2:])
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)], ir_version=8)
    helper.set_model_props(model, {"🔑": "𠮷"})
    return model.SerializeToString()


@pytest.fixture
def build(program):
    if not (program.parent / "kiln-tests.jar").exists():
        pytest.skip("the build has no Java API")
    return program.parent


@pytest.fixture
def java(build, tmp_path):
    for name, text in MODELS.items():
        onnx.save(parser.parse_model(HEADER + text), tmp_path / f"{name}.onnx")
    for name, contents in {"pair.onnx": pair(), "日本 😀.onnx": pair(), "assets": bytes(5003) + pair() + b"?"}.items():
        (tmp_path / name).write_bytes(contents)

    def run(*arguments, jar=build / "kiln.jar", libraries=build):
        paths = ("-cp", f"{jar}:{build / 'kiln-tests.jar'}", f"-Djava.library.path={libraries}")
        done = subprocess.run(
            ["java", "-Xcheck:jni", *STEADY, "-Djava.awt.headless=true", *paths, *arguments],
            cwd=tmp_path,
            env={**os.environ, "KILN_CACHE": "none", "MALLOC_PERTURB_": "165"},
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            errors="replace",
            timeout=300,
            check=False,
        )
        assert done.returncode == 0, done.stdout
        # The JVM also warns of signal handlers, if it happens to look at them while PoCL is starting.
        assert not re.search("warning(?!: SIG)", done.stdout, re.IGNORECASE), done.stdout
        return done.stdout

    return run


@pytest.mark.parametrize(("tests", "method"), CASES)
def test_case(java, tests, method):
    assert java("Checks", tests, method).endswith("passed\n")


def test_each_device(java, device, tmp_path):
    assert "passed\n" in java("Checks", "ApiTests", "runsOn", device)
    assert device == "cpu" or (tmp_path / "cache 😀/new/kiln.cache").exists()


def test_upscales_as_the_program_does(java, kiln, tmp_path):
    padded = np.random.default_rng(0).integers(256, size=(13, 24, 4), dtype=np.uint8)
    padded.tofile(tmp_path / "padded.rgba")
    Image.fromarray(padded[:, :21]).save(tmp_path / "in.png")
    java("Checks", "ApiTests", "upscales")
    kiln(
        "upscale", "-i", tmp_path / "in.png", "-o", tmp_path / "out.png", "-s", 3, "--device", "cpu", "--cache", "none"
    )
    result = np.fromfile(tmp_path / "result.rgba", np.uint8).reshape(39, 63, 4)
    np.testing.assert_allclose(result.astype(int), np.asarray(Image.open(tmp_path / "out.png")), atol=1)


def test_the_example_classifies_photos(java, data):
    printed = java("Classify", data("models/onnx/squeezenet_fp16/model.onnx"), data("images/photos/chelsea.png"))
    assert int(re.match(r"class (\d+):", printed)[1]) in range(281, 286), printed  # ImageNet's cats


def test_an_aar_has_all_that_runs(java, build, tmp_path):
    """Of the desktop's build, as no NDK is at hand."""
    for name in ("kiln.jar", "libkiln_jni.so", "libkiln.so"):
        (tmp_path / name).symlink_to(build / name)
    subprocess.run([HERE.parents[1] / "tools/aar", tmp_path, "x86_64"], check=True)
    with zipfile.ZipFile(tmp_path / "kiln.aar") as aar:
        assert {"AndroidManifest.xml", "proguard.txt", "R.txt"} < set(aar.namelist())
        aar.extractall(tmp_path / "aar")
    libraries = tmp_path / "aar/jni/x86_64"
    (libraries / "libkiln.so").rename(libraries / "libkiln.so.1")  # only Android's names have no version
    java("Checks", "ApiTests", "runsOn", "cpu", jar=tmp_path / "aar/classes.jar", libraries=libraries)
