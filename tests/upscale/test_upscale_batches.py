"""Folders, interruptions, front ends and video."""

import contextlib
import json
import os
import pty
import re
import resource
import shutil
import signal
import subprocess

import numpy as np
import pytest
from upscaling import Net, distance, files_in, load, nearest_model, noise, psnr, repeat, save, upscale


def fill(folder, count, size=8):
    return [save(noise(size, size, seed=i), folder / f"{i:02}.png") for i in range(count)]


def test_folder_is_mirrored_around_strays_and_bad_files(batch, tmp_path):
    source = tmp_path / "in"
    for name in ("a.png", "deep/er/b.JPG", "ねこ 100%s.webp", "x" * 251 + ".png"):
        save(noise(5, 6), source / name)
    shutil.copy(source / "a.png", source / "no ending")
    for name in ("notes.txt", "._a.jpg", "bad.png"):
        (source / name).write_text("hello")
    (source / "deep/loop").symlink_to(source)
    os.mkfifo(source / "pipe")
    report = batch(status=1)
    assert files_in(tmp_path / "out") == [
        "a.png",
        "deep/er/b.png",
        "no ending.png",
        "x" * 251 + ".png",
        "ねこ 100%s.png",
    ]
    assert (report["done"], report["ignored"], report["failed"]) == (5, 3, 1)
    assert 'bad.png": the file is not a picture' in report["said"]


def test_collisions_keep_every_result(batch, tmp_path):
    names = {"a.jpg": "a.jpg-2.png", "a.jpg.png": "a.jpg.png", "a.png": "a.png", "a.webp": "a.webp.png"}
    for i, name in enumerate(names):
        save(noise(4 + i, 4), tmp_path / "in" / name)
    batch()
    assert files_in(tmp_path / "out") == sorted(names.values())
    assert [load(tmp_path / "out" / name).shape[0] for name in names.values()] == [8, 10, 12, 14]


@pytest.mark.parametrize("ending", ["png", "jpg", "webp", "tiff"])
def test_resume_needs_the_same_input_model_and_options(batch, tmp_path, ending):
    sources = fill(tmp_path / "in", 4)
    assert batch("-f", ending)["done"] == 4
    assert batch("-f", ending)["up_to_date"] == 4
    save(noise(8, 8, seed=9), sources[0])
    os.truncate(tmp_path / f"out/01.{ending}", (tmp_path / f"out/01.{ending}").stat().st_size - 1)
    shutil.copy(tmp_path / f"out/03.{ending}", tmp_path / f"out/02.{ending}")
    assert batch("-f", ending)["done"] == 3
    net = Net()
    other = net.save(net.enlarge(mode="linear"), tmp_path / "other.onnx")
    options = ["-f", ending]
    for more in (["-s", 3], ["-x"], ["-c", 10], ["-m", other], ["--overwrite"]):
        options += more
        assert batch(*options)["done"] == 4


def test_inputs_are_replaced_only_when_named(batch, tmp_path):
    source = fill(tmp_path / "in", 1)[0]
    before = source.read_bytes()
    for _ in range(2):
        batch(target="in")
        assert files_in(tmp_path / "in") == ["00.png", "00.png.png"]
    (tmp_path / "in/00.png.png").unlink()
    for _ in range(2):
        batch(target="in/large")
        assert files_in(tmp_path / "in") == ["00.png", "large/00.png"]
    batch(source="in/00.png", target="in")
    assert source.read_bytes() == before
    batch(source="in/00.png", target="in/00.png")
    assert distance(load(source), repeat(noise(8, 8))) == 0


@pytest.mark.parametrize("first", [0, 1])
def test_shards(batch, tmp_path, first):
    fill(tmp_path / "in", 8)
    assert sorted(batch("--shard", f"{first + i}/3", "--overwrite")["done"] for i in range(3)) == [2, 3, 3]
    assert len(files_in(tmp_path / "out")) == 8


def test_several_devices(batch, device, tmp_path):
    sources = fill(tmp_path / "in", 12)
    assert batch("-v", device=f"cpu,{device}")["said"].count("kiln: device:") == 2
    for source in sources:
        assert distance(load(tmp_path / "out" / source.name), repeat(load(source))) == 0


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT])
def test_interrupted_batch_resumes(kiln, program, tmp_path, number):
    fill(tmp_path / "in", 16, 64)
    command = [
        "upscale",
        "-i",
        tmp_path / "in",
        "-o",
        tmp_path / "out",
        "--device",
        "cpu",
        "--cache",
        "none",
        "-t",
        "32",
    ]
    with subprocess.Popen(
        [program, *command, "--progress", "json"],
        stdout=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    ) as process:
        events = map(json.loads, process.stdout)
        next(event for event in events if event["event"] == "done")
        next(events)
        process.send_signal(number)
        assert process.wait() == -number
    made = list((tmp_path / "out").glob("*.png"))
    assert 0 < len(made) < 16
    assert all(load(path).shape == (256, 256, 3) for path in made)
    assert number == signal.SIGKILL or len(files_in(tmp_path / "out")) == len(made)
    assert json.loads(kiln(*command, "--json").stdout)["done"] == 16 - len(made)
    assert files_in(tmp_path / "out") == files_in(tmp_path / "in")


@pytest.mark.parametrize("ending", ["png", "jpg", "webp", "tiff"])
def test_no_room_leaves_no_partial_picture(batch, tmp_path, ending):
    fill(tmp_path / "in", 2)
    save(noise(200, 200), tmp_path / "in/large.png")
    options = ("-f", ending, "-t", 50, "--cache", "none")
    report = batch(*options, status=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000)))
    assert f'large.{ending}": File too large' in report["said"]
    assert files_in(tmp_path / "out") == [f"00.{ending}", f"01.{ending}"]
    assert batch(*options)["done"] == 1


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        (("--device", "vulkan:99"), 1, "vulkan"),
        (("-m", "absent.onnx"), 1, "absent.onnx"),
        (("-m", __file__), 1, "test_upscale_batches.py"),
        (("-f", "xyz"), 1, "xyz"),
        (("-t", "big"), 2, "-t takes"),
        (("--shard", "4/3"), 2, "--shard takes"),
    ],
)
def test_bad_request(kiln, tmp_path, options, status, words):
    fill(tmp_path / "in", 1)
    assert words in upscale(kiln, tmp_path / "in", tmp_path / "out", *options, status=status).stderr
    assert not (tmp_path / "out").exists()


def test_bar_on_a_terminal(program, tmp_path):
    fill(tmp_path / "in", 4, 200)
    ours, theirs = pty.openpty()
    command = [program, "upscale", "-i", tmp_path / "in", "-o", tmp_path / "out", "--device", "cpu", "--cache", "none"]
    process = subprocess.Popen([*command, "-t", "16", "--threads", "1", "--tune", "off"], stderr=theirs)
    os.close(theirs)
    shown = ""
    with contextlib.suppress(OSError):  # a terminal's end reads as an error
        while chunk := os.read(ours, 1 << 16):
            shown += chunk.decode()
    os.close(ours)
    assert process.wait() == 0
    assert shown.count("-m realesr-general-x4v3") == 1
    assert re.search(r"\[#*-+\] +\d+% +\d/4 +[\d.]+ pictures/s +0:\d\d:\d\d left", shown)


@pytest.mark.parametrize("name", ["realesrgan-ncnn-vulkan", "upscayl-bin"])
def test_link_acts_as_the_other_program(program, data, tmp_path, name):
    (tmp_path / name).symlink_to(program)
    (tmp_path / "models").symlink_to(data("models/upscalers"))
    picture = save(noise(20, 80), tmp_path / "p.png")
    command = [
        tmp_path / name,
        "-i",
        picture,
        "-o",
        picture,
        "",
        "",
        "-n",
        "realesr-animevideov3",
        "-s",
        "2",
        "-g",
        "-1",
    ]
    command += ["-t", "32", "-j", "1:2:2", "-f", "png", "-c", "0", "--cache", "none"]
    said = subprocess.run(command, cwd="/", capture_output=True, text=True, check=True).stderr
    percentages = [float(number) for number in re.findall(r"^(\d+\.\d\d)%$", said, re.MULTILINE)]
    assert percentages == [0, 50, 100]
    assert not re.search("Error|failed|invalid|tile size|write|read", said)
    assert load(picture).shape == (40, 160, 3)
    command[command.index("-n") + 1] = "absent"
    failure = subprocess.run(command, cwd="/", capture_output=True, text=True, check=False)
    assert failure.returncode == 1
    assert re.search("Error.*failed.*realesr-general-x4v3.param", failure.stderr)


@pytest.mark.parametrize(
    ("stem", "options"),
    [("scale2.0x_model", ()), ("noise1_scale2.0x_model", ("-n", 1)), ("up2x-no-denoise", ("-s", 2)), ("only", ())],
)
def test_model_folders(kiln, tmp_path, stem, options):
    (tmp_path / "models").mkdir()
    for name, scale in {"other": 3, stem: 2}.items() if stem != "only" else [(stem, 2)]:
        (tmp_path / f"models/{name}.param").write_text(
            f"7767517\n2 2\nInput i 0 1 x\nInterp r 1 1 x y 0=1 1={scale}.0 2={scale}.0\n"
        )
    upscale(kiln, fill(tmp_path, 1)[0], tmp_path / "out.png", "-m", tmp_path / "models", *options)
    assert distance(load(tmp_path / "out.png"), repeat(noise(8, 8))) == 0


def video_command(program, model, *options):
    return [program, "upscale", "-i", "-", "-o", "-", "-m", model, "--device", "cpu", "--cache", "none", *options]


FFMPEG = ["ffmpeg", "-v", "error"]
CLIP = [
    *FFMPEG,
    "-f",
    "lavfi",
    "-i",
    "testsrc=size=66x50:rate=10:duration=1.2,format=gbrp,gblur=sigma=3",
    "-strict",
    "-1",
]


@pytest.mark.skipif(not shutil.which("ffmpeg"), reason="for want of ffmpeg")
@pytest.mark.parametrize(
    "form", ["yuv420p", "yuv422p", "yuv444p", "yuv420p10le", "yuvj420p", "gray", "rgb24", "rgb48le"]
)
def test_video_between_two_ffmpegs(program, tmp_path, form):
    raw = form.startswith("rgb")
    container = ["-f", "rawvideo" if raw else "yuv4mpegpipe"]
    command = video_command(program, nearest_model(tmp_path))
    reading = [*container, "-pix_fmt", form, "-s", "132x100"] if raw else container
    as_rgb = ["-sws_flags", "accurate_rnd+full_chroma_int", "-f", "rawvideo", "-pix_fmt", "rgb24", "-"]
    with (
        subprocess.Popen([*CLIP, "-pix_fmt", form, *container, "-"], stdout=subprocess.PIPE) as first,
        subprocess.Popen(
            command + (["--size", "66x50", "--pix-fmt", form] if raw else []),
            stdin=first.stdout,
            stdout=subprocess.PIPE,
        ) as middle,
    ):
        frames = subprocess.check_output([*FFMPEG, *reading, "-i", "-", *as_rgb], stdin=middle.stdout)
    assert (first.returncode, middle.returncode) == (0, 0)
    wanted = subprocess.check_output([*CLIP[:-3], f"{CLIP[-3]},format={form}", *as_rgb])
    wanted = np.frombuffer(wanted, np.uint8).reshape(12, 50, 66, 3)
    for got, frame in zip(np.frombuffer(frames, np.uint8).reshape(12, 100, 132, 3), wanted, strict=True):
        assert psnr(got, repeat(frame)) > (45 if raw or form in ("yuv444p", "gray") else 30)


def test_video_keeps_its_order_up_to_a_truncated_frame(program, tmp_path):
    frames = [noise(6, 5, seed=i) for i in range(40)]
    command = video_command(program, nearest_model(tmp_path), "--size", "5x6", "--device", "cpu,cpu")
    result = subprocess.run(command, input=np.array(frames).tobytes() + b"abc", capture_output=True, check=False)
    assert result.returncode == 1
    assert b"frame 41: it is truncated" in result.stderr
    assert result.stdout == np.array([repeat(frame) for frame in frames]).tobytes()


def test_y4m_of_odd_size(program, tmp_path):
    command = video_command(program, nearest_model(tmp_path, 3))
    luma = noise(3, 5, 1) // 4 + 100
    video = b"YUV4MPEG2 W5 H3 F25:1 C420mpeg2\nFRAME\n" + luma.tobytes() + b"\x70" * 6 + b"\x90" * 6
    wanted = b"YUV4MPEG2 W15 H9 F25:1 C420mpeg2\nFRAME\n" + repeat(luma, 3).tobytes() + b"\x70" * 40 + b"\x90" * 40
    assert subprocess.check_output(command, input=video) == wanted


@pytest.mark.parametrize(("options", "aspect"), [(("-s", "1.5"), b"A32:27"), (("-r", "32x18"), b"A1:1")])
def test_y4m_keeps_its_shape(program, tmp_path, options, aspect):
    video = b"YUV4MPEG2 W18 H12 F25:1 A32:27 Cmono\nFRAME\n" + bytes(18 * 12)
    result = subprocess.check_output(video_command(program, nearest_model(tmp_path), *options), input=video)
    assert result.split()[4:6] == [aspect, b"Cmono"]
