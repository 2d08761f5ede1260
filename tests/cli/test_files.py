"""Files as people come by them: under any name, and not always what their name says."""

import gzip
import json
import os
import shutil
from pathlib import Path

import cases
import numpy as np
import onnx
import pytest
from onnx import helper
from PIL import Image

ROOT = Path(__file__).resolve().parents[2]
CPU = ("--device", "cpu")
X, W = cases.floats(2, 3), cases.floats(3, 900)
NCNN = "7767517\n2 2\nInput x 0 1 x 0=3\nInnerProduct y 1 1 x y 0=900 2=2700\n"
NAMES = {
    "spaces and scripts": "модель 模型 نموذج 🙂",
    "combining marks": "e\u0301 n\u0303",
    "punctuation": 'it\'s "50%s" #1 ?a=b&c;[*]$HOME\\',
    "punctuation that Windows allows": "it's 50%s #1 =b&c;[^]$HOME",
    "not UTF-8": os.fsdecode(b"caf\xe9"),
}


def product():
    return cases.network([helper.make_node("MatMul", ["x", "w"], ["y"])], {"x": X, "w": cases.Fixed(W)}, ["y"])


POSIX_NAMES = ("punctuation", "not UTF-8")


@pytest.fixture(params=[pytest.param(key, marks=[pytest.mark.posix] * (key in POSIX_NAMES)) for key in NAMES])
def name(request, tmp_path, monkeypatch):
    """Also the name of a folder in the current one."""
    monkeypatch.chdir(tmp_path)
    os.mkdir(NAMES[request.param])
    return NAMES[request.param]


def test_models_under_any_name(kiln, name):
    stem = f"{name}/{name}"
    location = name.encode(errors="replace").decode() + ".data"  # ONNX's strings are UTF-8
    model = product().model
    model.graph.initializer[0].ClearField("raw_data")
    model.graph.initializer[0].data_location = onnx.TensorProto.EXTERNAL
    model.graph.initializer[0].external_data.add(key="location", value=location)
    Path(f"{stem}.onnx").write_bytes(model.SerializeToString())
    Path(name, location).write_bytes(W.tobytes())
    Path(f"{stem}.param").write_text(NCNN)
    Path(f"{stem}.bin").write_bytes(bytes(4) + W.T.tobytes())
    np.save(f"{stem}.npy", X)
    for path, given in ((f"{stem}.onnx", f"{stem}.npy"), (os.path.abspath(f"{stem}.param"), f"x={stem}.npy")):
        assert json.loads(kiln("info", path, "--json").stdout)["parameters"] >= W.size
        kiln("run", path, "-i", given, "-o", f"{stem} out", *CPU)
        np.testing.assert_allclose(np.load(f"{stem} out/output_0.npy"), X @ W, atol=1e-5)
        assert json.loads(kiln("bench", path, "-i", given, "--runs", 1, "--json", *CPU).stdout)["runs"] == 1


def test_mnn_under_any_name(kiln, data, name):
    shutil.copy(data("models/mnn/ultraface_rfb320_int8.mnn"), f"{name}/{name}.mnn")
    assert json.loads(kiln("info", f"{name}/{name}.mnn", "--json").stdout)["outputs"]


def test_cases_under_any_name(kiln, name):
    cases.save(Path("case"), product(), [X @ W])
    os.rename("case", f"{name}/{name}")
    assert json.loads(kiln("check", name, "--json", *CPU).stdout)["passed"] == 1


def test_caches_under_any_name(kiln, program, name):
    def items(*arguments, **options):
        kiln("cache", "verify", *arguments, **options)
        return json.loads(kiln("cache", "verify", *arguments, "--json", **options).stdout)["items"]

    onnx.save(
        cases.single("Conv", cases.floats(1, 16, 32, 32), cases.Fixed(cases.floats(16, 16, 3, 3))).model, "m.onnx"
    )
    first, default = f"{name}/{name}.cache", {"KILN_CACHE": "", "XDG_CACHE_HOME": os.path.abspath(name)}
    if program.suffix == ".exe":  # Wine overrides LOCALAPPDATA
        default["KILN_CACHE"] = f"{name}/kiln"
    kiln("tune", "m.onnx", "--cache", first, *CPU)
    kiln("cache", "merge", first, env=default)
    assert items(env=default) == items(first) > 0
    assert json.loads(kiln("cache", "list", first, "--json").stdout)
    kiln("cache", "prune", first)
    kiln("cache", "clear", first)
    assert items(first) == 0
    assert sorted(os.listdir(name)) == sorted(["kiln", f"{name}.cache"])


def test_pictures_under_any_name(kiln, name):
    Image.new("RGB", (6, 5), "teal").save(f"{name}/{name}.png")
    shutil.copy(ROOT / "models/builtin-x4.onnx", f"{name}.onnx")
    kiln("upscale", "-i", name, "-o", f"{name} out", "-m", f"{name}.onnx", "--tune", "off", *CPU)
    kiln("upscale", "-i", f"{name}/{name}.png", "-o", f"{name}.jpg", "--tune", "off", *CPU)
    assert Image.open(f"{name} out/{name}.png").size == Image.open(f"{name}.jpg").size == (24, 20)


IMPOSTORS = {
    "Git LFS": lambda real: b"version https://git-lfs.github.com/spec/v1\noid sha256:%064d\nsize 9\n" % 0,
    "web page": lambda real: b"\n\n<!DOCTYPE html>\n<html lang='en'><title>model</title></html>\n",
    "gzip": gzip.compress,
    "empty": lambda real: b"",
    "truncated": lambda real: real[: len(real) // 2],
}


@pytest.mark.parametrize("cause", IMPOSTORS)
@pytest.mark.parametrize("file", ["m.onnx", "m.data", "m.param", "m.bin", "m.mnn", "x.npy"])
def test_wrong_file_is_named_for_what_it_is(kiln, data, tmp_path, file, cause):
    onnx.save(product().model, tmp_path / "m.onnx", save_as_external_data=True, location="m.data")
    (tmp_path / "m.param").write_text(NCNN)
    (tmp_path / "m.bin").write_bytes(bytes(4) + W.tobytes())
    np.save(tmp_path / "x.npy", X)
    real = data("models/mnn/ultraface_rfb320_int8.mnn") if file == "m.mnn" else tmp_path / file
    (tmp_path / file).write_bytes(IMPOSTORS[cause](real.read_bytes()))
    model = {"m.data": "m.onnx", "x.npy": "m.onnx", "m.bin": "m.param"}.get(file, file)
    message = kiln("run", model, "-i", "x.npy", "-o", "out", *CPU, status=1, cwd=tmp_path).stderr
    assert file in message
    assert ("not a NumPy" if file == "x.npy" and cause in ("Git LFS", "web page", "gzip") else cause) in message


def test_no_library_is_loaded_from_the_current_folder(kiln, tmp_path):
    for name in ("libjansson.so.4", "libpng16.so.16", "libsqlite3.so.0", "libc.so.6", "libpng16.dll", "sqlite3.dll"):
        (tmp_path / name).write_text("not a library")
    kiln("upscale", "-i", ROOT / "samples/cat.png", "-o", "out.png", *CPU, cwd=tmp_path)
