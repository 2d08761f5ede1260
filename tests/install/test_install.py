"""The installed library, as a user's build finds it, and the examples of docs/c-api.md."""

import os
import re
import subprocess
from pathlib import Path

import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "models" / "builtin-x4.onnx"


def output_of(*command, **settings):
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | settings)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Installed in one place and then moved, as a tarball is."""
    build = Path(os.environ.get("KILN_PROGRAM", ROOT / "build" / "kiln")).parent
    folder = tmp_path_factory.mktemp("install")
    output_of("cmake", "--install", build, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "moved")


@pytest.fixture
def example(tmp_path):
    blocks = re.findall(r"```c\n(.*?)```", (ROOT / "docs" / "c-api.md").read_text(), re.DOTALL)
    assert len(blocks) > 5
    (tmp_path / "example.c").write_text("\n".join(blocks))
    return tmp_path / "example.c"


def library_of(prefix):
    return next(prefix.rglob("libkiln.so"))


def test_examples_build_with_pkg_config(prefix, example):
    folder = library_of(prefix).parent
    flags = output_of("pkg-config", "--cflags", "--libs", "kiln", PKG_CONFIG_PATH=str(folder / "pkgconfig")).split()
    program = example.with_suffix("")
    output_of("cc", "-std=c11", "-pedantic", "-Wall", "-Wextra", "-Werror", example, "-o", program, *flags)
    assert output_of(program, MODEL, LD_LIBRARY_PATH=str(folder), KILN_CACHE="none").startswith("73728 values")


def test_examples_build_with_cmake(prefix, example):
    (example.parent / "CMakeLists.txt").write_text(
        "cmake_minimum_required(VERSION 3.22)\nproject(example C)\nfind_package(kiln 0.1 REQUIRED)\n"
        "add_executable(example example.c)\ntarget_link_libraries(example kiln::kiln)\n"
    )
    build = example.parent / "build"
    output_of("cmake", "-S", example.parent, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", build)
    assert output_of(build / "example", MODEL, KILN_CACHE="none").startswith("73728 values")


def test_headers_are_valid_cxx(prefix):
    for header in (prefix / "include" / "kiln").iterdir():
        output_of("c++", "-fsyntax-only", "-Wall", "-Werror", f"-I{prefix / 'include'}", "-xc++", header)


def test_exports_are_what_the_headers_declare(prefix):
    exported = set(output_of("nm", "--dynamic", "--defined-only", "--just-symbols", library_of(prefix)).split())
    others = {path.stem.removeprefix("libkiln_") for path in prefix.rglob("libkiln_*.so")} | {"backend"}
    headers = [path for path in (prefix / "include" / "kiln").iterdir() if path.stem not in others]
    declared = {name for path in headers for name in re.findall(r"KILN_API[^;(]*?\b(kiln_\w+)\(", path.read_text())}
    assert exported == declared


def test_no_gpu_or_image_library_is_needed(prefix):
    needed = output_of("ldd", library_of(prefix))
    assert "sqlite" in needed
    assert not re.search("vulkan|OpenCL|cuda|nvrtc|shaderc|png|jpeg|webp|tiff", needed)


def test_the_program_finds_its_modules(prefix):
    listed = output_of(prefix / "bin" / "kiln", "devices")
    assert listed == output_of(os.environ.get("KILN_PROGRAM", ROOT / "build" / "kiln"), "devices")


def test_the_c_example_classifies_photos(prefix, data, tmp_path):
    output_of("cmake", "-S", ROOT / "examples/c", "-B", tmp_path, f"-DCMAKE_PREFIX_PATH={prefix}")
    output_of("cmake", "--build", tmp_path)
    Image.open(data("images/photos/chelsea.png")).save(tmp_path / "cat.jpg")
    Image.open(data("images/photos/coffee.png")).save(tmp_path / "coffee.jpg")
    cats, espresso_or_cup = range(281, 286), (967, 968)  # ImageNet's classes
    for photo, classes in (("cat.jpg", cats), ("coffee.jpg", espresso_or_cup)):
        model = data("models/onnx/squeezenet_fp16/model.onnx")
        printed = output_of(tmp_path / "classify", model, tmp_path / photo, KILN_CACHE="none")
        assert int(re.match(r"class (\d+):", printed)[1]) in classes, printed
