"""The formats whose libraries are loaded on demand, and the limits that hold for every format."""

import os
import struct
import subprocess
import zlib

import numpy as np
import pytest
from PIL import Image, ImageCms
from upscaling import distance, files_in, load, nearest_model, noise, png_chunk, psnr, repeat, save, smooth, tool

MODES = {
    "bmp": ["1", "L", "P", "RGB", "RGBA"],
    "gif": ["L", "P"],
    "tga": ["L", "P", "RGB", "RGBA"],
    "dds": ["L", "LA", "RGB", "RGBA"],
    "ppm": ["1", "L", "RGB"],
    "qoi": ["RGB", "RGBA"],
}


def test_lossless_formats(convert, tmp_path):
    (tmp_path / "in").mkdir()
    wanted = {}
    for ending, modes in MODES.items():
        for mode in modes:
            image = Image.fromarray(noise(13, 9, 4) | 128 if mode == "RGBA" else noise(13, 9)).convert(mode)
            image.save(tmp_path / f"in/{ending}-{mode}.{ending}", rle=mode == "RGB")
            wanted[f"{ending}-{mode}.png"] = image
    results = convert(tmp_path / "in", "out")
    for name, image in wanted.items():
        assert distance(load(results / name, "RGB"), repeat(np.asarray(image.convert("RGB")))) <= 1, name
        assert (Image.open(results / name).mode == "RGBA") == (image.mode == "RGBA"), name


@pytest.mark.parametrize(
    ("content", "wanted"),
    [
        (b"P2\n# text\n2 1\n4\n1 4\n", [64, 255]),
        (b"P5 2 1 1023\n\x01\x00\x03\xff", [16400, 65535]),
        (b"P1\n2 1\n1 0\n", [0, 255]),
        (b"P7\nWIDTH 2\nHEIGHT 1\nDEPTH 1\nMAXVAL 255\nTUPLTYPE GRAYSCALE\nENDHDR\n\x05\x06", [5, 6]),
    ],
)
def test_kinds_of_pnm(convert, tmp_path, content, wanted):
    (tmp_path / "in").write_bytes(content)
    assert distance(load(convert(tmp_path / "in")), repeat(np.array([wanted]))) <= 1


@pytest.mark.parametrize(
    ("channels", "masks"),
    [
        (1, (0xFF, 0, 0, 0)),
        (1, (0xFF, 0xFF, 0xFF, 0)),
        (1, (0xFF000000, 0xFF000000, 0xFF000000, 0)),
        (2, (0xFF, 0, 0, 0xFF00)),
        (2, (0xFF, 0xFF, 0xFF, 0xFF00)),
        (2, (0xFF, 0xFF, 0xFF, 0xFF000000)),
    ],
)
def test_masks_of_gray_dds(convert, tmp_path, channels, masks):
    pixels = noise(5, 6, channels)
    pixels[..., 1:] = 200
    luminance, has_alpha = 0x20000, channels == 2
    pixel_format = struct.pack("<8I", 32, luminance | has_alpha, 0, 8 * channels, *masks)
    header = struct.pack("<4s5I52x32sI16x", b"DDS ", 124, 0x100F, 5, 6, 6 * channels, pixel_format, 0x1000)
    (tmp_path / "in.dds").write_bytes(header + pixels.tobytes())
    wanted = load(save(pixels, tmp_path / "wanted.png"), "RGBA")
    assert distance(load(convert(tmp_path / "in.dds"), "RGBA"), repeat(wanted)) == 0


def test_fourth_sample_that_is_not_alpha(convert, tmp_path):
    pixels = noise(5, 6, 4)
    Image.frombytes("RGBX", (6, 5), pixels.tobytes()).save(tmp_path / "in.tif")
    assert distance(load(convert(tmp_path / "in.tif")), repeat(pixels[..., :3])) == 0
    assert "not alpha" in convert.said
    pixels[..., 3] = 0
    top_down_without_alpha = 0x20
    header = struct.pack("<BBB5xHHHHBB", 0, 0, 2, 0, 0, 6, 5, 32, top_down_without_alpha)
    (tmp_path / "in.tga").write_bytes(header + pixels[..., [2, 1, 0, 3]].tobytes())
    assert distance(load(convert(tmp_path / "in.tga")), repeat(pixels[..., :3])) == 0


@pytest.mark.parametrize(("extras", "alpha"), [((0, 2), 4), ((2, 0), 3), (None, 3)])
def test_tiff_alpha_among_extra_samples(convert, tmp_path, extras, alpha):
    pixels = noise(4, 4, 5 if extras else 4)
    pixels[..., 3:] = [99, 200][: pixels.shape[2] - 3]
    tags = {256: 4, 257: 4, 258: 8, 259: 1, 262: 2, 273: 8, 277: pixels.shape[2], 279: pixels.size}
    entries = [struct.pack("<HHII", tag, 3, 1, value) for tag, value in tags.items()]
    entries += [struct.pack("<HHIHH", 338, 3, 2, *extras)] if extras else []
    directory = struct.pack("<H", len(entries)) + b"".join(entries) + bytes(4)
    (tmp_path / "in.tif").write_bytes(b"II*\0" + struct.pack("<I", 8 + pixels.size) + pixels.tobytes() + directory)
    assert distance(load(convert(tmp_path / "in.tif")), repeat(pixels[..., [0, 1, 2, alpha]])) == 0


@pytest.mark.parametrize(
    "options",
    [
        ("-r", "limited", "--cicp", "1/13/1", "-y", "420"),
        ("-d", "10", "-y", "444"),
        ("-d", "12", "-y", "422", "-r", "limited"),
        ("-p",),
    ],
)
def test_kinds_of_avif(convert, tmp_path, options):
    pixels = np.dstack([smooth(), np.full((32, 48), 200, np.uint8)])
    tool(
        "avifenc", "--speed", 9, "--min", 0, "--max", 4, *options, save(pixels, tmp_path / "a.png"), tmp_path / "a.avif"
    )
    assert psnr(load(convert(tmp_path / "a.avif")), repeat(pixels)) > 38


@pytest.mark.parametrize("depth", [8, 10])
def test_monochrome_avif_of_limited_range(convert, tmp_path, depth):
    source = save(smooth()[..., :1], tmp_path / "a.png")
    tool("avifenc", "--min", 0, "--max", 0, "-d", depth, "-y", 400, "-r", "limited", source, tmp_path / "a.avif")
    assert distance(load(convert(tmp_path / "a.avif"), "L"), repeat(load(source))) <= 1


@pytest.mark.parametrize("channels", [1, 2, 3, 4])
def test_avif_and_jxl_open_elsewhere(convert, tmp_path, channels):
    pixels = np.dstack(
        [smooth()[..., : 1 if channels < 3 else 3]] + [np.full((32, 48), 200, np.uint8)] * (1 - channels % 2)
    )
    source = save(pixels, tmp_path / "in.png")
    for name, decoder, options, least in (
        ("a.avif", "avifdec", (), 42),
        ("a.jxl", "djxl", (), 99),
        ("b.jxl", "djxl", ("-c", 10), 34),
    ):
        tool(decoder, convert(source, name, *options), tmp_path / "back.png", stderr=subprocess.DEVNULL)
        assert psnr(load(tmp_path / "back.png", "RGBA"), repeat(load(source, "RGBA"))) > least


def test_16_bits_in_avif_and_jxl(convert, tmp_path):
    pixels = np.add.outer(np.arange(16), np.arange(16)).astype(np.uint16) * 50 + 20000
    source = save(pixels, tmp_path / "in.png")
    assert distance(load(convert(convert(source, "a.jxl"))), repeat(pixels, 4)) == 0
    raw = tool(
        "ffmpeg", "-v", "error", "-i", convert(convert(source, "a.avif")), "-f", "rawvideo", "-pix_fmt", "rgb48le", "-"
    )
    assert psnr(np.frombuffer(raw, "<u2").reshape(64, 64, 3)[..., 1] / 257, repeat(pixels, 4) / 257) > 50


def test_lossy_jxl_keeps_its_profile(convert, tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    profile = profile.replace(b"\0\2\x66\x66", b"\0\2\x50\0")  # a curve that JPEG XL has no name for
    result = convert(convert(save(smooth(), tmp_path / "in.png", icc_profile=profile), "a.jxl", "-c", 3))
    assert Image.open(result).info["icc_profile"] == profile
    assert psnr(load(result), repeat(smooth(), 4)) > 38


def test_same_format(batch, tmp_path):
    for name in ("a.JPEG", "b.webp", "c.tif", "d.bmp", "e.gif"):
        save(noise(8, 8), tmp_path / "in" / name)
    save(noise(8, 8), tmp_path / "in/f.png", format="jpeg")
    batch("-f", "same")
    assert files_in(tmp_path / "out") == ["a.JPEG", "b.webp", "c.tif", "d.png", "e.gif", "f.jpg"]
    assert batch("-f", "same")["up_to_date"] == 6


def test_truncated_files_are_refused(batch, convert, tmp_path):
    sources = [save(noise(40, 40), tmp_path / f"in/{ending}.{ending}") for ending in MODES]
    sources += [convert(sources[0], f"in/{ending}.{ending}") for ending in ("avif", "jxl")]
    sources += [save(noise(40, 40), tmp_path / "in/rle.tga", rle=True)]
    for source in sources:
        os.truncate(source, source.stat().st_size * 3 // 4)
    assert batch(status=1)["said"].count("damaged") == len(sources)
    assert not files_in(tmp_path / "out")


def blank_webp(side):
    """Lossless, with codes of no bits: all of its pixels cost nothing."""
    bits = (side - 1) | (side - 1) << 14 | sum(1 << (35 + 4 * code) for code in range(5))
    body = b"\x2f" + bits.to_bytes(17, "little")
    return b"RIFF" + struct.pack("<I", 12 + len(body)) + b"WEBPVP8L" + struct.pack("<I", len(body)) + body


def tiff_with(tags):
    tags = {258: 8, 259: 8, 262: 1, 277: 1} | tags
    entries = b"".join(struct.pack("<HHII", tag, 4, 1, tags[tag]) for tag in sorted(tags))
    return b"II*\0\x08\0\0\0" + struct.pack("<H", len(tags)) + entries + bytes(24)


SIDE = 16000
BOMBS = {
    "webp": blank_webp(SIDE),
    "png": b"\x89PNG\r\n\x1a\n"
    + png_chunk(b"IHDR", struct.pack(">IIBBBBB", SIDE, SIDE, 8, 6, 0, 0, 1))
    + png_chunk(b"IDAT", zlib.compress(b"")),
    "gif": b"GIF89a" + struct.pack("<HHBBB6x", SIDE, SIDE, 0x80, 0, 0) + b",\0\0\0\0\1\0\1\0\0\2\2D\1\0;",
    "tga": struct.pack("<BBB5xHHHHBB", 0, 0, 10, 0, 0, SIDE, SIDE, 24, 0) + bytes(20),
    "bmp": b"BM" + struct.pack("<IIIIiiHHIIiiII", 64, 0, 62, 40, SIDE, SIDE, 1, 8, 1, 2, 0, 0, 2, 0) + bytes(9) + b"\1",
    "qoi": b"qoif" + struct.pack(">IIBB", SIDE, SIDE, 4, 0) + bytes(17) + b"\1",
    "tiff": tiff_with({256: SIDE, 257: SIDE, 273: 8, 279: 10}),
    "tiled.tiff": tiff_with({256: 16, 257: 16, 322: 1 << 25, 323: 16, 324: 8, 325: 10}),
}


@pytest.mark.parametrize("ending", BOMBS)
def test_few_bytes_cannot_claim_gigabytes(program, tmp_path, ending):
    (tmp_path / f"in.{ending}").write_bytes(BOMBS[ending])
    command = [
        program,
        "upscale",
        "-i",
        f"in.{ending}",
        "-o",
        "out.png",
        "-m",
        nearest_model(tmp_path),
        "--device",
        "cpu",
        "--cache",
        "none",
    ]
    with subprocess.Popen(command, cwd=tmp_path, stderr=subprocess.PIPE, text=True) as process:
        said = process.stderr.read()
    assert process.returncode == 1
    assert "pixels for each byte" in said or "corrupt" in said


def test_limit_of_the_output_comes_before_decoding(convert, tmp_path):
    (tmp_path / "in.webp").write_bytes(blank_webp(SIDE))
    convert(tmp_path / "in.webp", "out.webp", status=1)
    assert "WebP holds at most 16383" in convert.said


def test_missing_library_is_named_and_not_needed_for_png(convert, tmp_path):
    (tmp_path / "libheif.so.1").write_text("not a library")  # kiln looks there first
    broken = {"KILN_BACKEND_PATH": tmp_path, "LD_DEBUG": "files"}
    convert(save(noise(8, 8), tmp_path / "in.png"), env=broken)
    assert not [name for name in ("libheif", "libjxl", "libavcodec") if name in convert.said]
    convert(tmp_path / "in.png", "out.avif", env=broken, status=1)
    assert "needs libheif" in convert.said
