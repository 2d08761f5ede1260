"""Pictures as people save them. The model repeats each pixel, so the right result is known exactly."""

import shutil
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageOps
from upscaling import distance, load, noise, png_chunk, psnr, repeat, save, upscaled

ENDINGS = ["png", "jpg", "webp", "tiff"]


def as_seen(path):
    """Upright 8-bit RGBA."""
    with Image.open(path) as image:
        if image.mode.startswith("I"):
            gray = np.asarray(image)
            alpha = np.where(gray == image.info.get("transparency", -1), 0, 255)
            return np.dstack([gray >> 8] * 3 + [alpha]).astype(np.uint8)
        return np.asarray(ImageOps.exif_transpose(image).convert("RGBA"))


def assert_same_look(source, result, tolerance=1):
    wanted, got = as_seen(source), as_seen(result)
    visible = repeat(wanted[..., 3:] > 0)
    assert distance(got[..., :3] * visible, repeat(wanted[..., :3]) * visible) <= tolerance, source
    alpha = np.asarray(
        Image.fromarray(wanted[..., 3].astype(np.float32)).resize(got.shape[1::-1], Image.Resampling.BICUBIC)
    )
    assert distance(got[..., 3], np.clip(alpha, 0, 255)) <= 2, source


# Pillow does not scale these files' transparent colour to its own depth.
MISREAD_BY_PILLOW = {"tbbn0g04", "tbbn2c16", "tbgn2c16"}


@pytest.mark.parametrize("folder", ["awkward", "pngsuite"])
def test_collection(convert, data, folder):
    sources = [
        path for path in data(f"images/{folder}").iterdir() if path.suffix.lower() in (".png", ".jpg", ".jpeg", ".webp")
    ]
    results = convert(data(f"images/{folder}"), "out")
    assert len(list(results.iterdir())) == len(sources)
    for source in sources:
        own = results / f"{source.name}.png"
        result = own if own.exists() else results / f"{source.stem}.png"
        if source.stem in MISREAD_BY_PILLOW:
            assert as_seen(result)[0, 0, 3] == 0
            assert as_seen(result)[32, 32, 3] == 255
        else:
            assert_same_look(source, result)


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
@pytest.mark.parametrize("ending", ["png", "webp", "tiff"])
def test_lossless_round_trip(convert, tmp_path, ending, channels):
    source = save(noise(300, 301, channels) | 128, tmp_path / f"in.{ending}", lossless=True)
    assert_same_look(source, convert(source, f"out.{ending}", "-t", 100))


def png_16(pixels):
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 16, 2, 0, 0, 0)
    rows = b"".join(b"\0" + row.astype(">u2").tobytes() for row in pixels)
    return (
        b"\x89PNG\r\n\x1a\n"
        + png_chunk(b"IHDR", header)
        + png_chunk(b"IDAT", zlib.compress(rows))
        + png_chunk(b"IEND", b"")
    )


@pytest.mark.parametrize("ending", ["png", "tiff"])
def test_16_bits_are_kept(convert, tmp_path, ending):
    pixels = np.random.default_rng(0).integers(0, 65536, (13, 17, 3), np.uint16)
    gray = convert(save(pixels[..., 0], tmp_path / f"gray.{ending}"), f"out.{ending}")
    assert distance(load(gray), repeat(pixels[..., 0])) == 0
    (tmp_path / "rgb.png").write_bytes(png_16(pixels))
    twice = convert(convert(tmp_path / "rgb.png", f"once.{ending}"), f"twice.{ending}")
    if not shutil.which("ffmpeg"):
        pytest.skip("for want of ffmpeg, since Pillow has no 16-bit colour")
    raw = subprocess.check_output(["ffmpeg", "-v", "error", "-i", twice, "-f", "rawvideo", "-pix_fmt", "rgb48le", "-"])
    assert raw == repeat(pixels, 4).tobytes()


@pytest.mark.parametrize(
    ("mode", "options"),
    [
        ("1", {"compression": "group4"}),
        ("P", {}),
        ("CMYK", {"compression": "tiff_lzw"}),
        ("RGB", {"compression": "jpeg"}),
        ("RGB", {"big_tiff": True}),
    ],
)
def test_kinds_of_tiff(convert, tmp_path, mode, options):
    Image.fromarray(noise(40, 33)).convert(mode).save(tmp_path / "in.tif", **options)
    assert_same_look(tmp_path / "in.tif", convert(tmp_path / "in.tif"))


def test_tiled_planar_premultiplied_tiff(convert, tmp_path):
    pixels = noise(20, 24, 4) // 2
    pixels[..., 3] = 128
    padded = np.pad(pixels, ((0, 12), (0, 8), (0, 0)))
    tiles = b"".join(padded[y : y + 16, x : x + 16, c].tobytes() for c in range(4) for y in (0, 16) for x in (0, 16))
    lists = struct.pack("<32I", *range(8, 8 + 4096, 256), *[256] * 16)
    tags = {256: 24, 257: 20, 258: 8, 259: 1, 262: 2, 277: 4, 284: 2, 322: 16, 323: 16, 324: 4104, 325: 4168, 338: 1}
    entries = b"".join(
        struct.pack("<HHII", tag, *((4, 16) if tag in (324, 325) else (3, 1)), value) for tag, value in tags.items()
    )
    (tmp_path / "in.tif").write_bytes(
        b"II*\0" + struct.pack("<I", 4232) + tiles + lists + struct.pack("<H", len(tags)) + entries + bytes(4)
    )
    assert distance(load(convert(tmp_path / "in.tif")), repeat(pixels) * [255 / 128, 255 / 128, 255 / 128, 1]) <= 0.51


@pytest.mark.parametrize("ending", ENDINGS)
def test_orientation(convert, tmp_path, ending):
    for orientation in range(1, 9):
        exif = Image.Exif()
        exif[0x112] = orientation
        save(noise(10, 16), tmp_path / f"in/{orientation}.{ending}", exif=exif, lossless=True)
    for result in convert(tmp_path / "in", "out").iterdir():
        assert distance(load(result), repeat(as_seen(tmp_path / f"in/{result.stem}.{ending}")[..., :3])) == 0


@pytest.mark.parametrize("ending", ENDINGS)
def test_profile_is_kept(convert, tmp_path, ending):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    result = convert(save(noise(9, 9), tmp_path / f"in.{ending}", icc_profile=profile), f"out.{ending}")
    assert Image.open(result).info["icc_profile"] == profile


def test_gamma_is_kept(convert, tmp_path):
    plain = save(np.full((8, 8, 1), 55, np.uint8), tmp_path / "in.png").read_bytes()
    (tmp_path / "in.png").write_bytes(plain[:33] + png_chunk(b"gAMA", struct.pack(">I", 100000)) + plain[33:])
    assert Image.open(convert(tmp_path / "in.png")).info["gamma"] == 1
    assert Image.open(convert(tmp_path / "in.png", "out.jpg")).info["icc_profile"][16:20] == b"GRAY"
    assert np.abs(load(convert(tmp_path / "in.png", "out.webp")).astype(int) - 128).max() <= 1  # linear 55, in sRGB


def test_hidden_colour_leaves_no_fringe(kiln, tmp_path):
    pixels = np.zeros((40, 40, 4), np.uint8)
    pixels[10:30, 12:26] = (250, 220, 40, 255)
    result, _ = upscaled(kiln, tmp_path, pixels)
    assert np.abs(result[result[..., 3] > 0][:, :3].astype(int) - (250, 220, 40)).max() <= 6
    assert result[0, 0, 3] == 0
    assert result[80, 80, 3] == 255


def test_jpeg_lays_alpha_on_white_and_says_so(convert, tmp_path):
    result = convert(save(np.full((8, 8, 4), (0, 0, 0, 51), np.uint8), tmp_path / "in.png"), "out.jpg")
    assert "JPEG has no alpha" in convert.said
    assert np.abs(load(result).astype(int) - 204).max() <= 1


@pytest.mark.parametrize("ending", ENDINGS)
def test_compression(convert, data, ending):
    source = data("expected/input.png")
    default, smaller = convert(source, f"a.{ending}"), convert(source, f"b.{ending}", "-c", 60)
    assert smaller.stat().st_size < default.stat().st_size
    assert psnr(load(default), repeat(load(source))) > 38
    assert psnr(load(smaller), repeat(load(source))) > 27


@pytest.mark.parametrize("ending", ENDINGS)
def test_damaged_picture(convert, tmp_path, ending):
    whole = save(noise(64, 64), tmp_path / f"in.{ending}").read_bytes()
    for damaged in (whole[: len(whole) // 2], whole[:20], whole[:-200]):
        (tmp_path / f"in.{ending}").write_bytes(damaged)
        convert(tmp_path / f"in.{ending}", status=1)
        assert f'in.{ending}": the' in convert.said
        assert "damaged" in convert.said
    assert len(list(tmp_path.iterdir())) == 2


def test_what_cannot_be_read_is_named(convert, tmp_path):
    frames = [Image.fromarray(noise(8, 8, seed=i)) for i in range(2)]
    frames[0].save(tmp_path / "many.tiff", save_all=True, append_images=frames[1:])
    (tmp_path / "empty.png").touch()
    (tmp_path / "text.png").write_text("hello")
    whole = save(noise(1, 1), tmp_path / "huge.png").read_bytes()
    (tmp_path / "huge.png").write_bytes(
        whole[:8] + png_chunk(b"IHDR", struct.pack(">II", 10**5, 10**5) + whole[24:29]) + whole[33:]
    )
    causes = {
        "many.tiff": "several pages",
        "empty.png": "empty",
        "text.png": "not a picture",
        "huge.png": "the limit is",
        "absent.png": "No such file",
    }
    for name, words in causes.items():
        assert not convert(tmp_path / name, status=1).exists()
        assert words in convert.said


@pytest.mark.parametrize(("ending", "width", "limit"), [("webp", 8192, "16383"), ("jpg", 32751, "65500")])
def test_format_limit_comes_before_any_work(convert, tmp_path, ending, width, limit):
    convert(save(noise(2, width), tmp_path / "in.png"), f"out.{ending}", "-v", status=1)
    assert limit in convert.said
    assert "tiles:" not in convert.said
