"""A file's bytes must not depend on what the process did before, or a folder would differ between machines."""

from pathlib import Path

from PIL import Image

CAT = Path(__file__).parents[2] / "samples/cat.png"


def test_png_bytes_do_not_depend_on_old_memory(kiln, tmp_path):
    (tmp_path / "in").mkdir()
    for angle in range(0, 360, 36):
        Image.open(CAT).resize((256, 192)).rotate(angle).save(tmp_path / f"in/{angle}.png")
    results = []
    for filler in (0, 9):  # glibc fills new blocks by it
        out = tmp_path / f"out{filler}"
        options = "--device", "cpu", "--tune", "off", "--threads", 1
        kiln("upscale", "-i", tmp_path / "in", "-o", out, *options, env={"MALLOC_PERTURB_": filler})
        results.append([hash(path.read_bytes()) for path in sorted(out.iterdir())])
    assert len(results[0]) == 10 and results[0] == results[1]
