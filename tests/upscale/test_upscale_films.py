"""Video files and animations."""

import json
import os
import signal
import subprocess
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image, ImageSequence
from upscaling import distance, files_in, nearest_model, noise, repeat, tool

TAGS = ["pix_fmt", "color_space", "color_primaries", "color_transfer", "color_range", "sample_aspect_ratio"]
PLAIN = "color=0xC04830:size=32x24:rate=30000/1001:duration=0.3"
MOVING = "testsrc=size=32x24:rate=25:duration=0.6"


def ffmpeg(*arguments):
    return tool("ffmpeg", "-v", "error", "-y", *arguments)


def make(path, source=MOVING, options="-pix_fmt yuv420p"):
    ffmpeg("-f", "lavfi", "-i", source, *options.split(), f"file:{path}")
    return path


def probe(path):
    found = json.loads(
        tool(
            "ffprobe",
            "-v",
            "error",
            "-of",
            "json",
            "-show_streams",
            "-show_format",
            "-show_chapters",
            "-show_frames",
            f"file:{path}",
        )
    )
    found["video"] = next(stream for stream in found["streams"] if stream["codec_type"] == "video")
    for kind in ("video", "audio"):
        found[f"{kind} times"] = [
            Fraction(frame.get("best_effort_timestamp_time", 0))
            for frame in found["frames"]
            if frame["media_type"] == kind
        ]
    return found


def samples(path, form):
    raw = ffmpeg("-i", path, "-frames:v", 1, "-f", "rawvideo", "-pix_fmt", form, "-")
    return np.frombuffer(raw, "<u2" if form.endswith("le") else np.uint8)


def tagged(form, matrix, primaries, transfer, more=""):
    return f"-pix_fmt {form} -colorspace {matrix} -color_primaries {primaries} -color_trc {transfer} {more}"


HDR = "-c:v libx265 -x265-params log-level=0:max-cll=900,300:master-display=G(1,2)B(3,4)R(5,6)WP(7,8)L(10000000,50)"


@pytest.mark.parametrize(
    ("ending", "options"),
    [
        ("mkv", tagged("yuv420p", "bt470bg", "bt470bg", "gamma28", "-vf setsar=32/27")),
        ("mp4", tagged("yuv420p", "bt709", "bt709", "bt709")),
        ("mov", tagged("yuvj422p", "smpte170m", "smpte170m", "smpte170m")),
        ("mkv", tagged("yuv420p10le", "bt2020nc", "bt2020", "smpte2084", HDR)),
        ("webm", tagged("yuv444p", "bt709", "bt709", "bt709")),
        ("mkv", tagged("yuva420p", "bt709", "bt709", "bt709", "-c:v ffv1")),
        ("mkv", "-pix_fmt gray16le -c:v ffv1"),
        ("mkv", "-pix_fmt bgr0 -c:v ffv1"),
    ],
)
def test_colours_tags_and_times(convert, tmp_path, ending, options):
    source = make(tmp_path / f"in.{ending}", PLAIN, options)
    result = convert(source, f"out.{ending}", "-v")
    before, after = probe(source), probe(result)
    assert [after["video"].get(key) for key in TAGS] == [before["video"].get(key) for key in TAGS]
    assert (after["video"]["width"], after["video"]["r_frame_rate"]) == (64, "30000/1001")
    assert after["video times"] == before["video times"]
    assert "9 frames of 32x24 to 64x48, 8 of them repeats" in convert.said
    form = before["video"]["pix_fmt"]
    assert (
        distance(np.quantile(samples(result, form), [0, 0.5, 1]), np.quantile(samples(source, form), [0, 0.5, 1])) <= 2
    )
    hdr = [
        [item for item in one["frames"][0].get("side_data_list", []) if "SEI" not in item["side_data_type"]]
        for one in (before, after)
    ]
    assert hdr[0] == hdr[1]


@pytest.mark.parametrize("matrix", ["smpte170m", "bt709", "bt2020nc"])
def test_model_sees_the_true_colours(convert, tmp_path, matrix):
    name = matrix.removesuffix("nc")
    source = make(
        tmp_path / "in.mkv",
        PLAIN + ",format=rgb24",
        f"-vf scale=out_color_matrix={name} -pix_fmt yuv444p -colorspace {matrix} -c:v ffv1",
    )
    wanted = np.frombuffer(
        ffmpeg("-f", "lavfi", "-i", PLAIN + ",format=rgb24", "-frames:v", 1, "-f", "rawvideo", "-"), np.uint8
    )[:3]
    assert distance(np.asarray(Image.open(convert(source, "out.webp")).convert("RGB"))[9, 9], wanted) <= 2


def test_untagged_film_that_grows_to_hd_is_tagged(convert, tmp_path):
    video = probe(convert(make(tmp_path / "in.mp4", PLAIN), "out.mp4", "-r", "1281x24"))["video"]
    assert (video["color_space"], video["width"], video["display_aspect_ratio"]) == ("smpte170m", 1282, "4:3")


@pytest.mark.parametrize(("first", "second"), [("mkv", "mkv"), ("mp4", "mp4"), ("mkv", "mp4")])
def test_variable_rate_with_all_streams(convert, tmp_path, first, second):
    (tmp_path / "a.srt").write_text("1\n00:00:00,100 --> 00:00:00,500\nhello\n")
    (tmp_path / "a.txt").write_text(
        ";FFMETADATA1\ntitle=Trip\ncreation_time=2019-07-14T10:20:30Z\n[CHAPTER]\nTIMEBASE=1/10\nSTART=0\nEND=5\ntitle=One\n"
    )
    options = f"-f lavfi -i sine=duration=1 -i {tmp_path}/a.srt -i {tmp_path}/a.txt -map 1 -map 0 -map 2 -c:a ac3 "
    options += "-vf settb=1/1000,setpts=N*N*7+N*11+40 -fps_mode passthrough -enc_time_base:v 1:1000 "
    options += "-map_metadata 3 -pix_fmt yuv420p -metadata:s:a language=fra"
    source = make(tmp_path / f"in.{first}", MOVING, options + (" -c:s mov_text" if first == "mp4" else ""))
    result = convert(source, f"out.{second}")
    before, after = probe(source), probe(result)
    assert len(set(np.diff(before["video times"]))) > 5
    assert after["video times"] == before["video times"]
    assert distance(np.array(after["audio times"]), np.array(before["audio times"], float)) < 0.002
    assert [stream["codec_type"] for stream in after["streams"]][:3] == ["audio", "video", "subtitle"]
    assert (after["streams"][0]["codec_name"], after["streams"][0]["tags"]["language"]) == ("ac3", "fra")
    assert [chapter["tags"]["title"] for chapter in after["chapters"]] == ["One"]
    assert (after["format"]["tags"]["title"], after["format"]["tags"]["creation_time"][:4]) == ("Trip", "2019")
    assert b"hello" in ffmpeg("-i", result, "-f", "srt", "-")
    assert "warning" not in convert.said
    assert b"Trip" not in convert(source, f"bare.{second}", "--strip").read_bytes()


def test_opus_fonts_and_covers(convert, tmp_path):
    Image.fromarray(noise(4, 4)).save(tmp_path / "cover.png")
    options = f"-f lavfi -i sine=duration=1 -c:a libopus -attach {__file__} -metadata:s:2 mimetype=font/ttf "
    source = make(
        tmp_path / "in.mkv", MOVING, f"{options} -attach {tmp_path}/cover.png -metadata:s:3 mimetype=image/png"
    )
    result = convert(source, "out/a.mkv")
    before, after = probe(source), probe(result)
    assert (after["video times"], after["audio times"]) == (before["video times"], before["audio times"])
    assert [stream["tags"] for stream in after["streams"][2:]] == [stream["tags"] for stream in before["streams"][2:]]
    assert (tmp_path / "cover.png").read_bytes() in result.read_bytes()
    assert files_in(result.parent) == ["a.mkv"]


@pytest.mark.parametrize("ending", ["mp4", "mkv"])
def test_rotation(convert, tmp_path, ending):
    source = make(tmp_path / "in.mp4")
    whole = source.read_bytes()
    at = whole.index(b"tkhd") + 44
    source.write_bytes(whole[:at] + np.array([0, 1 << 16, 0, -1 << 16, 0], ">i4").tobytes() + whole[at + 20 :])
    result = convert(source, f"out.{ending}")
    assert probe(result)["video"]["width"] == (64 if ending == "mp4" else 48)
    wanted = repeat(samples(source, "gray").reshape(32, 24))
    assert np.abs(samples(result, "gray").reshape(64, 48).astype(int) - wanted).mean() < 5


def test_videos_in_a_folder_with_awkward_names(batch, tmp_path):
    (tmp_path / "in").mkdir()
    make(tmp_path / "in/-y $(id) 100%d 'a'.ts")
    make(tmp_path / "in/concat:a|b.MP4")
    Image.fromarray(noise(4, 4)).save(tmp_path / "in/a.png")
    assert batch()["ignored"] == 2
    assert batch("--videos")["done"] == 2
    assert files_in(tmp_path / "out") == ["-y $(id) 100%d 'a'.mkv", "a.png", "concat:a|b.MP4"]
    assert probe(tmp_path / "out/-y $(id) 100%d 'a'.mkv")["video times"] == [Fraction(i, 25) for i in range(15)]
    assert batch("--videos")["up_to_date"] == 3
    assert batch("--videos", "--encoder-options", "-c:v libvpx-vp9 -vf hflip -metadata 'title=a b'")["done"] == 2
    found = probe(tmp_path / "out/concat:a|b.MP4")
    assert (found["video"]["codec_name"], found["format"]["tags"]["title"]) == ("vp9", "a b")


def test_interlaced(convert, tmp_path):
    source = make(tmp_path / "in.mkv", MOVING, "-pix_fmt yuv420p -flags +ildct+ilme -vf setfield=tff")
    assert not convert(source, "out.mkv", status=1).exists()
    assert "--deinterlace" in convert.said
    assert probe(convert(source, "out.mkv", "--deinterlace"))["video times"] == [Fraction(i, 50) for i in range(30)]


def test_failures_name_their_cause_and_leave_nothing(convert, tmp_path):
    source = make(tmp_path / "in.mkv", MOVING, "-c:v ffv1 -pix_fmt yuv420p")
    (tmp_path / "cut.mkv").write_bytes(source.read_bytes()[: source.stat().st_size * 2 // 3])
    (tmp_path / "list.mkv").write_text("ffconcat version 1.0\nfile in.mkv\n")
    for name, target, options, settings, words in (
        ("cut.mkv", "a.mkv", (), {}, "truncated"),
        ("list.mkv", "a.mkv", (), {}, "not a video"),
        ("in.mkv", "a.png", (), {}, "it is a video"),
        ("in.mkv", "a.mkv", ("--encoder-options", "-c:v absent"), {}, "absent"),
        ("in.mkv", "a.mkv", (), {"PATH": tmp_path}, "needs FFmpeg"),
        ("in.mkv", "a.mkv", ("-w", 20000), {}, "at most 16384"),
    ):
        convert(tmp_path / name, f"out/{target}", *options, env=settings, status=1)
        assert words in convert.said
        assert not files_in(tmp_path / "out")


def test_interrupted_film_leaves_nothing(program, tmp_path):
    source = make(tmp_path / "in.mkv", "testsrc=size=32x24:duration=120", "-c:v ffv1 -pix_fmt yuv420p")
    command = [program, "upscale", "-i", source, "-o", tmp_path / "out/a.mp4", "-m", nearest_model(tmp_path)]
    with subprocess.Popen(
        [*command, "--device", "cpu", "--cache", "none", "--progress", "json"], stdout=subprocess.PIPE
    ) as process:
        event = next(event for event in map(json.loads, process.stdout) if event.get("frames", 0) > 20)
        process.send_signal(signal.SIGTERM)
        process.communicate()
    assert process.returncode == -signal.SIGTERM
    assert event["total_frames"] == 3000
    assert event["frames_per_second"] > 0 < event["seconds_left"]
    assert not os.listdir(tmp_path / "out")


def animation_in(path):
    with Image.open(path) as image:
        frames = [
            (np.asarray(frame.convert("RGBA")), frame.info["duration"]) for frame in ImageSequence.Iterator(image)
        ]
        return frames, image.info.get("loop", -1) + (image.format == "GIF")


@pytest.mark.parametrize(
    ("first", "second"), [("gif", None), ("webp", None), ("png", None), ("gif", "webp"), ("webp", "gif")]
)
def test_animation(convert, tmp_path, first, second):
    frames = [np.dstack([noise(12, 10, seed=i) & 0xC0, np.full((12, 10), 255, np.uint8)]) for i in range(3)]
    for i, frame in enumerate(frames):
        frame[4 * i : 4 * i + 4] = 0
    (tmp_path / "in").mkdir()
    source, images = tmp_path / f"in/a.{first}", [Image.fromarray(frame) for frame in frames]
    images[0].save(
        source,
        save_all=True,
        append_images=images[1:],
        duration=[50, 120, 700],
        loop=3,
        lossless=True,
        disposal=2 if first == "gif" else 0,
    )
    result = convert(source, f"a.{second}") if second else convert(source.parent, "out") / source.name
    (before, plays), (after, plays_after) = animation_in(source), animation_in(result)
    assert ([ms for _, ms in after], plays_after) == ([50, 120, 700], plays)
    for (got, _), (wanted, _) in zip(after, before, strict=True):
        visible = repeat(wanted[..., 3] > 0)
        assert ((got[..., 3] > 127) == visible).all()
        assert distance(got[visible][:, :3], repeat(wanted)[visible][:, :3]) == 0
    assert b"kiln upscale #" in result.read_bytes()[-62:]
    if not second:
        assert probe(convert(source, "a.mp4"))["video times"] == [0, Fraction(5, 100), Fraction(17, 100)]
