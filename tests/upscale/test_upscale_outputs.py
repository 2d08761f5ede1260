"""Which files a run may replace, which it takes as inputs, and what it says of the rest."""

import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from upscaling import files_in, load, noise, save

RELEASED = Path(__file__).parent / "released"  # made by kiln 0.1.0


@pytest.mark.parametrize(("source", "target"), [("in", "out"), ("in/a.jpg", "out"), (".", "out")])
def test_file_of_someone_else_stays(batch, tmp_path, source, target):
    save(noise(4, 4), tmp_path / "in/a.jpg")
    save(noise(4, 4), tmp_path / "in/b.jpg")
    theirs = save(noise(5, 5), tmp_path / target / ("in" if source == "." else "") / "a.png")
    for options in ((), ("--overwrite",)):
        report = batch(*options, source=source, target=target, status=1)
        assert report["said"].count('a.png" was not made by kiln') == 1
        assert load(theirs).shape == (5, 5, 3)
    assert theirs.with_name("b.png").exists() == (source != "in/a.jpg")
    batch("--force", source=source, target=target)
    assert load(theirs).shape == (8, 8, 3)


def test_stamp_is_not_passed_on_by_an_editor(batch, tmp_path):
    save(noise(4, 4), tmp_path / "in/a.png")
    batch()
    save(load(tmp_path / "out/a.png")[:3], tmp_path / "out/a.png")
    assert batch("--overwrite", status=1)["failed"] == 1


@pytest.mark.parametrize("ending", ["png", "jpg", "webp", "tiff"])
def test_outputs_of_the_first_release_are_known(batch, tmp_path, ending):
    shutil.copytree(RELEASED, tmp_path, dirs_exist_ok=True)
    assert batch("-f", ending)["up_to_date"] == 1
    assert batch("-f", ending, "-s", 3)["done"] == 1


def test_nothing_is_written_through_a_link(batch, tmp_path):
    for name in ("link", "dangling", "hard", "folder/a"):
        save(noise(4, 4), tmp_path / f"in/{name}.png")
    batch(target="elsewhere")
    before = {name: (tmp_path / "elsewhere" / name).read_bytes() for name in files_in(tmp_path / "elsewhere")}
    (tmp_path / "out").mkdir()
    (tmp_path / "out/link.png").symlink_to("../elsewhere/link.png")
    (tmp_path / "out/dangling.png").symlink_to("../elsewhere/absent.png")
    (tmp_path / "out/hard.png").hardlink_to(tmp_path / "elsewhere/hard.png")
    (tmp_path / "out/folder").symlink_to("../elsewhere/folder")
    assert batch("-s", 3, status=1)["failed"] == 3
    assert batch("-s", 3, "--force", status=1)["failed"] == 1
    assert not (tmp_path / "out/link.png").is_symlink()
    assert before == {name: (tmp_path / "elsewhere" / name).read_bytes() for name in files_in(tmp_path / "elsewhere")}


@pytest.mark.parametrize("link", [Path.symlink_to, Path.hardlink_to])
def test_link_with_the_name_of_a_draft(batch, tmp_path, link):
    save(noise(4, 4), tmp_path / "in/a.png")
    (tmp_path / "out").mkdir()
    (tmp_path / "theirs").write_text("precious")
    link(tmp_path / "out/.kiln-f312fd6dc8c1eb8f.part", tmp_path / "theirs")
    batch()
    assert files_in(tmp_path / "out") == ["a.png"]
    assert (tmp_path / "theirs").read_text() == "precious"


def test_links_into_the_output_folder_are_no_inputs(batch, tmp_path):
    save(noise(4, 4), tmp_path / "in/sub/a.png")
    batch()
    for name, target in {"all": "../out", "part": "../out/sub", "one.png": "../out/sub/a.png", "up": ".."}.items():
        (tmp_path / "in" / name).symlink_to(target)
    batch()
    assert files_in(tmp_path / "out") == ["sub/a.png"]


def test_made_up_names_fit(batch, tmp_path):
    stems = ["x" * 251, "ね" * 83 + "ab"]
    for name in [f"{stem}.{ending}" for stem in stems for ending in ("jpg", "png")] + ["y" * 255, "b.jpg", "b.tiff/c"]:
        save(noise(4, 4), tmp_path / "in" / name, format="png")
    assert batch("-f", "tiff")["done"] == len(files_in(tmp_path / "out")) == 7
    assert all(os.fsencode(name).decode().endswith(".tiff") for name in files_in(tmp_path / "out"))
    assert batch("-f", "tiff")["up_to_date"] == 7


def test_each_picture_that_is_not_upscaled_is_named_once(batch, tmp_path):
    source = tmp_path / "in"
    save(noise(4, 4), source / "a.png")
    save(noise(4, 4), source / "b.jpg")
    save(noise(4, 4), source / "b.NEF", format="tiff")  # as a raw file's preview would be
    save(noise(4, 4), source / "c.pcx")
    (source / "no ending").write_bytes(b"8BPS\0\1" + bytes(40))
    (source / "gone.jpg").symlink_to("absent")
    for name in ("notes.txt", "code.ts", "clip.mov"):
        (source / name).write_text("P1 is a priority")
    said = batch(status=1)["said"]
    assert [said.count(name) for name in ("b.NEF", "c.pcx", "no ending", "gone.jpg", "notes.txt")] == [1] * 5
    assert re.match(r"kiln: 2 upscaled, 4 not upscaled, .* 1 video left out.* 2 other files", said.splitlines()[-1])
    assert files_in(tmp_path / "out") == ["a.png", "b.png"]


def test_output_folder_that_cannot_be_made_is_told_once(batch, tmp_path):
    for name in "ab":
        save(noise(4, 4), tmp_path / f"in/{name}.png")
    assert batch(target="in/a.png/out", status=1)["said"].count("Not a directory") == 1


def test_summary_does_not_alarm_a_front_end(program, tmp_path):
    (tmp_path / "upscayl-bin").symlink_to(program)
    save(noise(4, 4), tmp_path / "in/a.png")
    for name in ("readme.txt", "clip.mp4"):
        (tmp_path / "in" / name).write_text("hello")
    for summary in ("1 upscaled", "1 up to date"):
        command = ["./upscayl-bin", "-i", "in", "-o", "out", "-g", "-1", "--cache", "none", "--tune", "off"]
        said = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, check=True).stderr
        assert summary in said.splitlines()[-1]
        assert not re.search("error|failed|invalid|tile size|write|read", said, re.IGNORECASE)


def test_names_that_differ_in_case_get_two_files_on_a_memory_card(kiln, tmp_path):
    (tmp_path / "fat.c").write_text("int statfs(const char *path, long *volume) { *volume = 0x4D44; return 0; }")
    subprocess.run(["cc", "-shared", "-fPIC", "fat.c", "-o", "fat.so"], cwd=tmp_path, check=True)
    (tmp_path / "in").mkdir()
    for name in ("Cat.png", "cat.png"):
        shutil.copy(next((RELEASED / "in").iterdir()), tmp_path / "in" / name)
    settings = {"LD_PRELOAD": tmp_path / "fat.so", "ASAN_OPTIONS": "verify_asan_link_order=0"}
    kiln("upscale", "-i", tmp_path / "in", "-o", tmp_path / "out", "--device", "cpu", env=settings)
    assert len({path.name.lower() for path in (tmp_path / "out").iterdir()}) == 2
