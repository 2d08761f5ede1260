"""The man page, shell completion, and the packages as a user unpacks them."""

import json
import os
import re
import shutil
import struct
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
SYSTEM_LIBRARIES = r"statically linked|linux-vdso|ld-linux|lib(c|m|mvec|dl|rt|pthread|gcc_s|stdc\+\+|vulkan|OpenCL)\.so"
unsanitised = pytest.mark.skipif("LSAN_OPTIONS" in os.environ, reason="a sanitised build is not packed")


def run(*command, home, status=0, **settings):
    """Runs a command in a clean environment, and gives all that it prints."""
    environment = {"PATH": "/usr/local/bin:/usr/bin:/bin", "HOME": home, **settings}
    environment["LSAN_OPTIONS"] = os.environ.get("LSAN_OPTIONS", "")  # the drivers' leaks are not kiln's
    done = subprocess.run(
        command,
        cwd=home,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=600,
        check=False,
    )
    assert done.returncode == status, done.stdout
    return done.stdout


@pytest.fixture(scope="module")
def helps(kiln):
    commands = re.findall(r"^  (\w+) ", kiln("--help").stdout, re.MULTILINE)
    assert {"upscale", "pull"} < set(commands)
    return {command: kiln(command, "--help").stdout for command in commands}


@pytest.fixture
def complete(program, tmp_path):
    """What bash offers for the last of some words."""
    script = (
        '. "$0"; COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _kiln "$1" "${@: -1}" "${@: -2:1}"; echo "${COMPREPLY[@]}"'
    )
    return lambda *words: run(
        "bash", "-c", script, ROOT / "packaging/completion.bash", program, *words, home=tmp_path
    ).split()


def test_the_man_page_has_all_the_help(program, helps, tmp_path):
    page = program.parent / "kiln.1"
    assert not run("groff", "-man", "-ww", "-z", page, home=tmp_path)
    text = " ".join(run("groff", "-man", "-Tascii", "-P-cbou", "-rLL=500n", page, home=tmp_path).split())
    for help_text in helps.values():
        assert " ".join(help_text.replace("Usage:", "").replace("Options:", "").split()) in text


def test_completion_has_every_command_and_option(complete, helps):
    assert complete("") == [*helps, "--help", "--version"]
    for command, help_text in helps.items():
        rows = help_text.split("Options:\n")[1].splitlines()
        assert complete(command, "-") == [(re.search(r"--[\w-]+", row) or re.search(r"-\w", row))[0] for row in rows]


def test_completion_of_values(complete, tmp_path):
    assert complete("run", "--tune", "f") == complete("run", "--tune", "=", "f") == ["fast", "full"]
    assert complete("upscale", "-f", "") == ["png", "jpg", "webp", "tiff", "avif", "jxl", "same"]
    assert complete("run", "--device", "cp") == ["cpu"]
    assert complete("cache", "m") == ["merge"]
    assert complete("upscale", "-m", "sil") == complete("info", "--json", "sil") == ["silero-vad"]
    (tmp_path / "silly.onnx").touch()
    assert complete("pull", "sil") == ["silero-vad"]
    assert complete("info", "sil") == complete("run", "-o", "") == complete("nothing", "") == []  # so files are offered


def test_without_nvrtc_vulkan_is_left(kiln, program, need_device, tmp_path):
    need_device("vulkan")
    driver = program.parent / "tests/cuda_stand_in/libcuda.so.1"
    if not driver.exists():
        pytest.skip("for want of the CUDA stand-in")
    shutil.copy(driver, tmp_path)
    settings = {"KILN_BACKEND_PATH": tmp_path, "LD_LIBRARY_PATH": "", "CUDA_HOME": ""}
    settings["CUDA_STAND_IN_ARCHITECTURE"] = 70  # an installed NVRTC 13 is of no use for this one
    listed = kiln("devices", env=settings).stdout
    if not re.search(r"^cuda\S* +absent", listed, re.MULTILINE):
        pytest.skip("this system has NVRTC 11 or 12")
    assert re.search(r"^cuda.*libnvrtc.*not installed.*toolkit.*nvidia-cuda-nvrtc", listed, re.MULTILINE)
    assert re.search(r"^vulkan:0 +(?!absent)\S", listed, re.MULTILINE)
    for device in ("auto", "vulkan"):
        options = ("--shape", "1x3x8x8", "--runs", 1, "--tune", "off", "--json", "--device", device)
        used = json.loads(kiln("bench", ROOT / "models/builtin-x4.onnx", *options, env=settings).stdout)["device"]
        assert used.startswith(("vulkan", "cpu") if device == "auto" else "vulkan")  # auto takes no software GPU


def pack(program, generator, folder):
    run(
        shutil.which("cpack"),
        "--config",
        program.parent / "CPackConfig.cmake",
        "-G",
        generator,
        "-B",
        folder,
        home=folder,
    )
    (package,) = folder.glob("kiln*")
    return package


@pytest.fixture(scope="module")
def tarball(program, tmp_path_factory):
    """The unpacked tree, moved to a folder with a space in its name."""
    home = tmp_path_factory.mktemp("tarball")
    package = pack(program, "TGZ", tmp_path_factory.mktemp("packed"))
    run("tar", "xf", package, home=home)
    return (home / package.name.removesuffix(".tar.gz")).rename(home / "my kiln")


@pytest.fixture(scope="module")
def deb_file(program, tmp_path_factory):
    return pack(program, "DEB", tmp_path_factory.mktemp("packed"))


@pytest.fixture(scope="module")
def deb(deb_file, tmp_path_factory):
    home = tmp_path_factory.mktemp("deb")
    run("dpkg-deb", "--extract", deb_file, home, home=home)
    return home / "usr"


def binaries(tree):
    return [tree / "bin/kiln", *(path for path in tree.rglob("*.so*") if not path.is_symlink())]


@pytest.mark.slow
@unsanitised
@pytest.mark.parametrize("device_name", ["cpu", "vulkan"])
@pytest.mark.parametrize("package", ["tarball", "deb"])
def test_a_package_upscales(request, kiln, need_device, tmp_path, package, device_name):
    tree = request.getfixturevalue(package)
    Image.open(ROOT / "samples/cat.png").crop((80, 50, 120, 80)).save(tmp_path / "in.jpg")
    (tmp_path / "link").symlink_to(tree / "bin/kiln")
    command = ("upscale", "-i", tmp_path / "in.jpg", "--precision", "fp32")
    loaded = run(
        tmp_path / "link",
        *command,
        "-o",
        "out.png",
        "--device",
        need_device(device_name),
        home=tmp_path,
        LD_DEBUG="libs",
    )
    own = [path for path in re.findall(r"calling init: (.*)", loaded) if "kiln" in Path(path).name]
    assert all(Path(path).is_relative_to(tree) for path in own)
    assert any(path.endswith("libkiln.so.1" if device_name == "cpu" else "kiln_vulkan.so") for path in own)
    kiln(*command, "-o", tmp_path / "expected.png", "--device", "cpu")
    actual, expected = (np.asarray(Image.open(tmp_path / name), int) for name in ("out.png", "expected.png"))
    assert actual.shape == (120, 160, 3)
    assert np.abs(actual - expected).max() <= 1
    assert list(tree.glob("share/man/man1/kiln.1*"))
    assert (tree / "share/bash-completion/completions/kiln").exists()


@pytest.mark.slow
@unsanitised
def test_the_tarball_carries_its_libraries(tarball, tmp_path):
    for binary in binaries(tarball):
        for line in run("ldd", binary, home=tmp_path).splitlines():
            assert f"=> {tarball}/" in line or re.search(SYSTEM_LIBRARIES, line), f"{binary}: {line}"


@pytest.mark.slow
@unsanitised
@pytest.mark.parametrize("package", ["tarball", "deb"])
def test_a_package_lists_its_licences_and_has_no_gpl(request, package):
    tree = request.getfixturevalue(package)
    listed = (tree / "share/doc/kiln/licences/CARRIED.txt").read_text()
    carried = {path.name.removeprefix("kiln-").split(".")[0] for path in tree.rglob("carried/kiln-lib*")}
    assert carried <= set(listed.splitlines()) and ("libpng16" in carried) == (package == "tarball")
    assert "GPL" not in listed and not list(tree.rglob("*jbig*"))
    for notice in re.findall(r"Notice: +(\S+)", listed):
        assert (tree / "share/doc/kiln/licences" / notice).stat().st_size


@pytest.mark.slow
@unsanitised
def test_the_tarball_reads_tiff_but_for_jbig(tarball, tmp_path):
    Image.new("1", (8, 8), 1).save(tmp_path / "plain.tiff")
    command = (tarball / "bin/kiln", "upscale", "--device", "cpu", "-o", "out.png", "-i")
    run(*command, "plain.tiff", home=tmp_path)
    compression = struct.pack("<HHI", 259, 3, 1)  # the tag, with its type and count
    marked = (
        (tmp_path / "plain.tiff").read_bytes().replace(compression + b"\1\0", compression + struct.pack("<H", 34661))
    )
    (tmp_path / "jbig.tiff").write_bytes(marked)
    assert "no decoder for JBIG" in run(*command, "jbig.tiff", home=tmp_path, status=1)


@pytest.mark.slow
@unsanitised
@pytest.mark.parametrize("package", ["tarball", "deb"])
def test_a_package_has_libonnxruntime_apart(request, package, tmp_path):
    tree = request.getfixturevalue(package)
    (folder,) = {path.parent for path in tree.rglob("libonnxruntime*")}
    assert folder.parts[-2:] == ("kiln", "onnxruntime")
    for name in ("libonnxruntime.so", "libonnxruntime.so.1", "libonnxruntime.so.1.17.1"):
        assert f"libkiln.so.1 => {tree}/" in run("ldd", folder / name, home=tmp_path)


@pytest.mark.slow
@unsanitised
def test_the_deb_depends_on_each_library_that_it_uses(deb_file, deb, tmp_path):
    depends = set(re.findall(r"[a-z][\w.+-]+", run("dpkg-deb", "--field", deb_file, "Depends", home=tmp_path)))
    needed = set(re.findall(r"NEEDED +(?!libkiln)(\S+)", run("objdump", "-p", *binaries(deb), home=tmp_path)))
    assert "libsqlite3.so.0" in needed
    for library in needed:
        owners = re.findall(r"^[^:\n]+", run("dpkg-query", "--search", f"*/{library}", home=tmp_path), re.MULTILINE)
        assert depends & set(owners), library
    assert {"libcurl4", "ca-certificates"} < depends
