"""The unpacked zip under Wine, beside the program that is built for Linux. .ci/windows runs these."""

import functools
import http.server
import json
import os
import pty
import re
import shutil
import signal
import subprocess
import threading
import time
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

ROOT = Path(__file__).parents[2]
MODEL = ROOT / "models/builtin-x4.onnx"
CPU = ("--device", "cpu", "--tune", "off")
LOCAL_APP_DATA = "drive_c/users/*/AppData/Local"


def run(*command, status=0, **options):
    done = subprocess.run(list(map(str, command)), capture_output=True, timeout=600, check=False, **options)
    assert done.returncode == status, (done.stdout + done.stderr).decode(errors="replace")
    return done


def linux(*arguments, **options):
    return run(ROOT / "build/kiln", *arguments, **options).stdout


def on_drive(path):
    return "Z:" + str(path).replace("/", "\\")


def pixels(path):
    return np.asarray(Image.open(path), int)


def photo(width=40, height=30):
    return Image.open(ROOT / "samples/cat.png").convert("RGB").resize((width, height))


@pytest.fixture(autouse=True)
def work(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    photo().save("in.png")


def test_a_folder_comes_out_as_on_linux_and_a_second_start_compiles_nothing(kiln, device, tmp_path):
    folder = tmp_path.joinpath(*["とても 長い 名前 " + "x" * 50] * 5)
    names = ["猫.png", "b c.jpg", "下/d.webp", "e.tiff"]
    (folder / "写真/下").mkdir(parents=True)
    for name in names:
        photo().save(folder / "写真" / name)
    options = ("--device", device, "--precision", "fp32", "--json")
    command = ("upscale", "-i", on_drive(folder / "写真") + "\\", *options, "--cache", on_drive(folder / "c.db"), "-o")
    first, second = (json.loads(kiln(*command, on_drive(folder / name)).stdout) for name in ("初回", "again"))
    assert (first["kernels_compiled"] > 0) == (device != "cpu")
    assert second["kernels_compiled"] == 0
    linux("upscale", "-i", folder / "写真", "-o", "linux", "--precision", "fp32", *CPU)
    for name in names:
        output = Path(name).with_suffix(".png")
        for made in ("初回", "again"):
            assert np.abs(pixels(folder / made / output) - pixels("linux" / output)).max() <= 1
    assert json.loads(kiln(*command, on_drive(folder / "初回")).stdout)["up_to_date"] == len(names)


@pytest.mark.parametrize("ending", ["jpg", "webp", "tiff"])
def test_an_output_is_replaced_and_a_failure_keeps_it(kiln, ending):
    output = Path(f"out.{ending}")
    output.write_text("earlier")
    Path("cut.png").write_bytes(Path("in.png").read_bytes()[:900])
    kiln("upscale", "-i", "cut.png", "-o", output, *CPU, status=1)
    assert output.read_text() == "earlier"
    kiln("upscale", "-i", "in.png", "-o", output, *CPU)
    linux("upscale", "-i", "in.png", "-o", f"linux.{ending}", *CPU)
    assert np.abs(pixels(output) - pixels(f"linux.{ending}")).mean() < 1
    assert not list(Path().glob(".kiln*"))


def test_names_that_differ_in_case_get_an_output_each(kiln):
    os.mkdir("in")
    photo().save("in/é.png")
    photo().save("in/É.jpg")
    kiln("upscale", "-i", "in", "-o", "out", *CPU)
    assert sorted(os.listdir("out")) == ["É.jpg.png", "é.png"]


def test_a_cache_opens_on_the_other_system(kiln, device):
    def windows(*arguments):
        return kiln(*arguments).stdout

    for writer, reader, cache in ((linux, windows, "linux.db"), (windows, linux, "windows.db")):
        options = (MODEL, "--shape", "1x3x16x16", "--device", device, "--cache")
        writer("tune" if device == "cpu" else "bench", *options, cache)
        written, read = (json.loads(side("cache", "list", cache, "--json")) for side in (writer, reader))
        assert written and written == read
        reader("cache", "verify", cache)
        reader("cache", "merge", cache, "--cache", f"merged-{cache}")
        assert json.loads(writer("bench", *options, f"merged-{cache}", "--runs", 1, "--json"))["cache_hits"] > 0


def test_the_cache_and_models_are_under_local_app_data(kiln, tmp_path, monkeypatch):
    (folder,) = Path(os.environ["WINEPREFIX"]).glob(LOCAL_APP_DATA)
    shutil.rmtree(folder / "kiln", ignore_errors=True)
    kiln("tune", MODEL, "--shape", "1x3x16x16", "--device", "cpu", env={"KILN_CACHE": ""})
    assert json.loads(linux("cache", "list", folder / "kiln/cache-1.db", "--json"))

    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name == "KILN_MODELS"]:
        monkeypatch.delenv(name)
    shutil.copy(MODEL, "模型.onnx")
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        digest = run("sha256sum", MODEL).stdout.split()[0].decode()
        assert kiln("pull", f"{address}/模型.onnx", "--sha256", digest).stdout.endswith("模型.onnx\n")
        for name in ("..%5Cm.onnx", "nul.onnx", "m.onnx%3Astream"):
            assert "not a file within" in kiln("pull", f"{address}/{name}", status=1).stderr
        server.shutdown()
    (pulled,) = folder.glob("kiln/models/*/模型.onnx")
    assert pulled.read_bytes() == MODEL.read_bytes()


def test_pipes_are_binary(program):
    frames = bytes([10, 13, 26]) * 64 + bytes([13, 10, 10]) * 64
    command = ("upscale", "-i", "-", "-o", "-", "--size", "8x8", *CPU)
    actual = np.frombuffer(run("wine", program, *command, input=frames).stdout, np.uint8).astype(int)
    assert actual.size == 16 * len(frames)
    assert np.abs(actual - np.frombuffer(linux(*command, input=frames), np.uint8)).max() <= 1


@pytest.fixture
def many_pictures():
    os.mkdir("in")
    photo(300, 200).save("in/0.png")
    for i in range(1, 300):
        os.link("in/0.png", f"in/{i}.png")


def test_a_terminal_gets_the_bar_and_ctrl_c_leaves_only_whole_pictures(program, many_pictures):
    child, terminal = pty.fork()
    if not child:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.execvp("wine", ["wine", program, "upscale", "-i", "in", "-o", "out", *CPU])
    shown, interrupted, deadline = b"", False, time.monotonic() + 300
    try:
        while time.monotonic() < deadline and (more := os.read(terminal, 4096)):
            shown += more
            if not interrupted and re.search(rb"\[[#-]+\].*[1-9]\d*/300", shown):
                interrupted = os.write(terminal, b"\3")
    except OSError:  # the terminal has closed
        pass
    os.close(terminal)
    assert os.waitpid(child, 0)[1] != 0
    assert b"interrupted" in shown, shown[-500:]
    outputs = list(Path("out").iterdir())
    assert 0 < len(outputs) < 300
    assert all(path.suffix == ".png" and pixels(path).shape == (800, 1200, 3) for path in outputs)


def test_nothing_is_loaded_or_started_from_the_current_folder(kiln, program, tmp_path):
    shutil.copy(program.parent / "zlib.dll", "nvcuda.dll")
    shutil.copy(program, "ffprobe.exe")
    Path("film.mkv").write_bytes(b"\x1a\x45\xdf\xa3" + bytes(100))
    command = ("upscale", "-i", "in.png", "-o", "out.png", "--device", "cuda")
    assert "was not found" in kiln(*command, status=1).stderr
    assert "has no function" in kiln(*command, status=1, env={"KILN_BACKEND_PATH": on_drive(tmp_path)}).stderr
    command = ("upscale", "-i", "film.mkv", "-o", "out.mkv", *CPU)
    assert "needs FFmpeg" in kiln(*command, status=1, env={"WINEPATH": "."}).stderr
    named = {"WINEPATH": f"{on_drive(tmp_path)};{on_drive(program.parent)}"}
    assert "there is no command" in kiln(*command, status=1, env=named).stderr


def test_the_self_test_starts_its_worker(kiln):
    report = json.loads(kiln("selftest", "--device", "cpu", "--only", "reduce", "--json").stdout)
    assert report["results"] and not report["failed"]


def test_front_ends_find_real_esrgans_program(program):
    os.mkdir("models")
    shutil.copy(MODEL, "models/small.onnx")
    line = ("-i", "in.png", "-o", "out.png", "-n", "small", "-s", 4, "-g", -1)
    said = run("wine", program.with_name("realesrgan-ncnn-vulkan.exe"), *line).stderr
    assert re.search(rb"^\d+\.\d\d%$", said, re.MULTILINE)
    assert pixels("out.png").shape == (120, 160, 3)


@pytest.fixture
def msvc(program, tmp_path):
    """clang in MSVC's mode, with a stdio.h that stands in for Microsoft's."""
    Path("stdio.h").write_text("typedef struct _iobuf FILE;\n")
    flags = ("--driver-mode=cl", "--target=x86_64-pc-windows-msvc", "/W4", "/WX", "/GS-", "/Zl", "/c", "/I.")
    return functools.partial(run, "clang", *flags, f"/I{program.parent / 'include'}")


@pytest.mark.parametrize("language", ["/TC", "/TP"])
def test_the_headers_suit_msvc(msvc, program, language):
    headers = sorted(path.name for path in (program.parent / "include/kiln").iterdir())
    assert {"kiln.h", "backend.h", "upscale.h"} <= set(headers)
    text = "".join(f"#include <kiln/{name}>\n" for name in headers)
    # clang takes these in any mode, and MSVC in none.
    Path("all.c").write_text("#pragma GCC poison __attribute__ __typeof__ __extension__\n" + text)
    msvc(language, "-Wpedantic", "all.c")


def test_a_program_by_msvc_links_and_runs(msvc, program):
    msvc(f"/I{ROOT / 'bindings/onnxruntime'}", "-Wno-missing-field-initializers", "--", ROOT / "tests/windows/client.c")
    Path("system.def").write_text("LIBRARY kernel32.dll\nEXPORTS\nExitProcess\n")
    run("lld-link", "-machine:x64", "-def:system.def", "-out:system.lib")
    libraries = (program.parent / "lib").glob("*.lib")
    run("lld-link", "-entry:start", "-subsystem:console", "client.obj", "system.lib", *libraries)
    shutil.copy(MODEL, "模型.onnx")
    run("wine", "client.exe", env={**os.environ, "WINEPATH": on_drive(program.parent), "KILN_DEVICE": "cpu"})
    assert pixels("out.png").shape == (120, 160, 3)


def test_the_zip_lists_its_licences_and_has_no_gpl(program):
    folder = program.parent / "doc/licences"
    listed = (folder / "CARRIED.txt").read_text()
    carried = {path.stem for path in program.parent.glob("*.dll") if not re.search("kiln|onnxruntime", path.name)}
    assert {"tiff", "libcurl"} < carried < set(listed.splitlines())
    assert ("shaderc" in listed) == (program.parent / "kiln-glsl.dll").exists()
    assert "GPL" not in listed
    assert b"jbg_dec" not in (program.parent / "tiff.dll").read_bytes()
    for notice in re.findall(r"Notice: +(\S+)", listed):
        assert any(path.stat().st_size for path in [*(folder / notice).glob("*")] or [folder / notice])
