"""Metadata, as ExifTool writes and reads it."""

import io
import json
import os
import struct

import numpy as np
import pytest
from PIL import Image, ImageCms, PngImagePlugin
from upscaling import add_chunk, load, noise, psnr, repeat, save, smooth, tool

WRITTEN = ["png", "jpg", "webp", "tiff", "avif", "jxl"]
FACTS = {
    "ExifIFD:DateTimeOriginal": "2019:07:14 10:20:30",
    "IFD0:Make": "Maker",
    "GPS:GPSLatitude": 48.5,
    "GPS:GPSLatitudeRef": "N",
    "XMP-dc:Title": "Trip é",
}
OUTDATED = {
    "IFD0:Orientation": 6,
    "XMP-tiff:Orientation": 6,
    "ExifIFD:ExifImageWidth": 48,
    "XMP-exif:ExifImageWidth": 48,
}


def tags_of(*paths):
    return json.loads(tool("exiftool", "-json", "-n", "-G1", "-a", *paths))


def tag(facts, *paths):
    tool(
        "exiftool",
        "-q",
        "-m",
        "-n",
        "-overwrite_original",
        *(f"-{key}={value}" for key, value in facts.items()),
        *paths,
    )


def assert_kept(tags):
    assert {key: tags.get(key) for key in FACTS} == FACTS, tags["SourceFile"]
    assert [tags[key] for key in OUTDATED] == [1, 1, 64, 64], tags["SourceFile"]
    assert not [key for key in tags if "Thumbnail" in key]
    assert "after PNG IDAT" in tags.get("ExifTool:Warning", "after PNG IDAT")  # where the stamp is


@pytest.mark.parametrize("order", ["II", "MM"])
def test_from_jpeg_to_each_format_and_on(convert, tmp_path, order):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    source = save(smooth(), tmp_path / "in.jpg", quality=98, dpi=(300, 300), icc_profile=profile)
    thumbnail = save(noise(8, 8), tmp_path / "thumbnail.jpg")
    tag(
        {
            "ExifByteOrder": order,
            **FACTS,
            **OUTDATED,
            "ThumbnailImage<": thumbnail,
            "XResolution": 300,
            "YResolution": 300,
        },
        source,
    )
    os.utime(source, (1563099630, 1563099630))
    results = [convert(source, f"once/{ending}.{ending}") for ending in WRITTEN]
    results += convert(tmp_path / "once", "twice", "-s", 1).iterdir()
    assert len(results) == 12
    for result, tags in zip(results, tags_of(*results), strict=True):
        assert_kept(tags)
        assert tags["IFD0:XResolution"] == 300
        assert result.stat().st_mtime == 1563099630
        assert thumbnail.read_bytes()[-60:] not in result.read_bytes()
        assert result.read_bytes().count(b"kiln upscale #") == 1
    for result in results[6:]:
        assert psnr(load(result), repeat(np.rot90(smooth(), -1))) > 38
        assert len(Image.open(result).info["icc_profile"]) == len(profile)
        assert round(Image.open(result).info["dpi"][0]) == 300


def test_container_orientation_is_applied_once(convert, tmp_path):
    """In these formats EXIF's orientation only repeats the container's, and viewers ignore it."""
    source = save(smooth(), tmp_path / "a.jpg", quality=98)
    tag(FACTS | OUTDATED, source)
    upright = save(np.rot90(smooth(), -1), tmp_path / "upright.png")
    turned = save(smooth(), tmp_path / "in/avif.avif", quality=95, exif=Image.open(source).getexif())
    tool("heif-enc", "-q", 95, upright, "-o", tmp_path / "in/heic.heic")
    tag(FACTS | OUTDATED, turned, tmp_path / "in/heic.heic")
    tool("cjxl", "--quiet", source, tmp_path / "in/jxl.jxl")
    results = list(convert(tmp_path / "in", "out").iterdir())
    for result, tags in zip(results, tags_of(*results), strict=True):
        assert_kept(tags)
        assert psnr(load(result), repeat(np.rot90(smooth(), -1))) > 35


def test_strip(convert, tmp_path):
    source = add_chunk(save(smooth(), tmp_path / "in/a.png", dpi=(300, 300)), b"cICP", bytes([12, 13, 0, 1]))
    tag(FACTS | {"IFD0:Orientation": 6, "Comment": "secret"}, source)
    for ending in WRITTEN:
        convert(tmp_path / "in", "out", "-f", ending)
        result = convert(tmp_path / "in", "out", "-f", ending, "--strip") / f"a.{ending}"
        assert not [word for word in (b"Maker", b"2019", b"Trip", b"secret", b"pHYs") if word in result.read_bytes()]
        convert(tmp_path / "in", "out", "-f", ending, "--strip")
        assert "1 up to date" in convert.said
    for result in convert(tmp_path / "out", "back").iterdir():
        image = Image.open(result)
        assert image.size == (128, 192)
        profile = ImageCms.ImageCmsProfile(io.BytesIO(image.info["icc_profile"])).profile
        assert profile.red_colorant[0][0] == pytest.approx(0.515, abs=0.002)  # Display P3's


def test_hdr_is_never_written_as_sdr(convert, tmp_path):
    source = add_chunk(save(noise(8, 8), tmp_path / "in.png"), b"cICP", bytes([9, 16, 0, 1]))
    for ending in ("png", "avif", "jxl"):
        assert b"cICP\x09\x10\x00\x01" in convert(convert(source, f"a.{ending}"), "b.png").read_bytes()
    convert(source, "a.jpg", status=1)
    assert "HDR" in convert.said


def test_texts_comments_and_iptc(convert, tmp_path):
    info = PngImagePlugin.PngInfo()
    info.add_text("Software", "painter")
    info.add_text("parameters", "seed 1, é\n" * 999, zip=True)
    info.add_itxt("Title", "ねこ", "ja", "題")
    source = save(noise(8, 8), tmp_path / "in.png", pnginfo=info)
    assert Image.open(convert(source)).text.items() > Image.open(source).text.items()
    source = save(noise(8, 8), tmp_path / "in.jpg", comment=b"hello")
    tag({"IPTC:Keywords": "odd"}, source)
    results = [convert(source), convert(source, "a.tiff")]
    results += [convert(result, f"{result.suffix[1:]}.jpg") for result in results]
    assert [tags["IPTC:Keywords"] for tags in tags_of(*results)] == ["odd"] * 4
    assert Image.open(results[2]).info["comment"] == b"hello"


def test_maker_note_keeps_its_offset(convert, tmp_path):
    note = b"a note that counts from the TIFF header"
    directories = struct.pack("<HHHIII", 1, 0x8769, 4, 1, 26, 0) + struct.pack(
        "<HHHIII", 1, 0x927C, 7, len(note), 301, 0
    )
    exif = b"Exif\0\0" + (b"II*\0\x08\0\0\0" + directories).ljust(301, b"\0") + note
    result = convert(save(noise(8, 8), tmp_path / "in.jpg", exif=exif), "out.jpg")
    assert Image.open(result).info["exif"].index(note) == exif.index(note)


@pytest.mark.parametrize("ending", ["png", "jpg", "tiff"])
def test_pixels_that_are_not_square_keep_the_shape(convert, tmp_path, ending):
    source = save(noise(10, 20), tmp_path / f"in.{ending}", dpi=(200, 100))
    for options, dpi in ((("-s", 2), [200, 100]), (("-r", "40x40"), [100, 100])):
        assert [round(side) for side in Image.open(convert(source, f"out.{ending}", *options)).info["dpi"]] == dpi
