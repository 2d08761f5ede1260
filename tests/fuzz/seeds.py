"""Writes a fuzzer's first inputs: seeds.py TARGET FOLDER STRIDE, where a STRIDE of 5 takes every fifth ONNX case."""

import io
import os
import sqlite3
import subprocess
import sys
import tarfile
import tempfile
from collections import defaultdict
from pathlib import Path

import numpy as np
from PIL import Image

TESTS = Path(__file__).resolve().parent.parent
SUITE = Path(os.environ.get("KILN_TEST_DATA") or TESTS.parent.parent / "shared") / "suites/onnx-1.21.0.tar.xz"
MOST_BYTES = 6000
sys.path += [str(TESTS / folder) for folder in ("ops", "differential", "import/ncnn", "import/mnn", "checkpoint")]


def suite_files():
    """The path and the contents of each small file of the ONNX suite."""
    if not SUITE.exists():
        print(f"No seeds from the ONNX suite, for want of {SUITE}")
        return
    with tarfile.open(SUITE) as archive:
        for member in archive:
            if member.isfile() and member.size <= 4 * MOST_BYTES:
                yield member.name, archive.extractfile(member).read()


def own_files():
    """The same for the cases that the operators' tests write, which have the other domains' operators too."""
    with tempfile.TemporaryDirectory() as folder:
        idle = Path(folder, "kiln")
        idle.write_text("""#!/bin/sh\necho '[{"id": "cpu"}]'\n""")
        idle.chmod(0o700)
        subprocess.run(
            [sys.executable, "-m", "pytest", "--tb=no", f"--basetemp={folder}/cases", "ops", "differential/test_ml.py"],
            cwd=TESTS,
            env={**os.environ, "KILN_PROGRAM": str(idle), "KILN_TEST_DEVICES": "cpu"},
            stdout=subprocess.DEVNULL,
            check=False,
        )
        for path in [*Path(folder).rglob("model.onnx"), *Path(folder).rglob("input_*.pb")]:
            if path.stat().st_size <= 4 * MOST_BYTES:
                yield str(path), path.read_bytes()


def cases_in(contents, stride):
    """Each model, with those of its inputs that are arrays, by name."""
    import onnx

    folders = defaultdict(dict)
    for path, data in contents:
        folder, _, name = path.replace("/test_data_set_0", "").rpartition("/")
        folders[folder][name] = data
    for files in [files for _, files in sorted(folders.items()) if "model.onnx" in files][::stride]:
        model = onnx.load_from_string(files["model.onnx"])
        stored = {tensor.name for tensor in model.graph.initializer}
        yield (
            model,
            {
                port.name: onnx.load_tensor_from_string(files[f"input_{i}.pb"])
                for i, port in enumerate(port for port in model.graph.input if port.name not in stored)
                if port.type.HasField("tensor_type") and f"input_{i}.pb" in files
            },
        )


def models(files, stride):
    """Inputs that may be shapes or axes become weights, which mutations can change. In some models, all do."""
    import onnx
    from recipes import random_graph

    for index, (model, inputs) in enumerate(cases_in(files, stride)):
        for port in list(model.graph.input)[index % 4 != 0 :]:
            tensor = inputs.get(port.name)
            if tensor and (index % 4 == 0 or tensor.data_type != onnx.TensorProto.FLOAT or tensor.ByteSize() < 64):
                tensor.name = port.name
                model.graph.initializer.append(tensor)
                model.graph.input.remove(port)
        yield model
    for seed in range(0, 400, stride):
        yield random_graph(seed).finish()[0].model


def onnx_seeds(stride):
    from onnx import TensorProto, helper, numpy_helper

    for model in models([*suite_files(), *(own_files() if stride == 1 else [])], stride):
        for port in model.graph.output:
            port.ClearField("type")
        for field in ("producer_name", "producer_version"):
            model.ClearField(field)
        model.graph.ClearField("name")
        yield model.SerializeToString()

    # What the suite lacks: functions, external and sparse weights, and named dimensions.
    external = TensorProto(name="a", data_type=TensorProto.FLOAT, dims=[4], data_location=TensorProto.EXTERNAL)
    for key, value in (("location", "weights"), ("offset", "8"), ("length", "16")):
        external.external_data.add(key=key, value=value)
    values, indices = numpy_helper.from_array(np.ones(2, "f4"), "b"), numpy_helper.from_array(np.array([0, 3]))
    leaky = helper.make_node("LeakyRelu", ["p"], ["q"])
    leaky.attribute.add(name="alpha", ref_attr_name="slope", type=1)
    opsets = [helper.make_opsetid("", 21), helper.make_opsetid("own", 1)]
    graph = helper.make_graph(
        [helper.make_node("Sum", ["x", "a", "b"], ["s"]), helper.make_node("F", ["s"], ["y"], domain="own", slope=0.5)],
        "",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, ["n", 3, "h", 4])],
        [helper.make_empty_tensor_value_info("y")],
        [external],
        sparse_initializer=[helper.make_sparse_tensor(values, indices, [4])],
    )
    function = helper.make_function("own", "F", ["p"], ["q"], [leaky], opsets, ["slope"])
    yield helper.make_model(graph, opset_imports=opsets, functions=[function]).SerializeToString()


def mnn_seeds(stride):
    import mnn_peer

    packings = ["", "--fp16", "--weightQuantBits 4", "--weightQuantBits 8 --weightQuantAsymmetric=1"]
    with tempfile.TemporaryDirectory() as folder:
        source, target = Path(folder, "model.onnx"), Path(folder, "model.mnn")
        for index, model in enumerate(models(suite_files(), 2 * stride)):
            source.write_bytes(model.SerializeToString())
            target.unlink(missing_ok=True)
            if model.ByteSize() <= MOST_BYTES and mnn_peer.convert(source, target, *packings[index % 4].split()):
                yield target.read_bytes()


def ncnn_seeds(_):
    from ncnn_cases import LAYERS, write_model

    with tempfile.TemporaryDirectory() as folder:
        for case in LAYERS:
            param = write_model(Path(folder), *case)
            yield param.read_bytes() + b"\0" + param.with_suffix(".bin").read_bytes()[:4]


def npy_seeds(_):
    for code in ("?", "<i2", ">i8", "u1", "<f2", ">f4", "<f8", "<U3", ">U2", "S4"):
        for shape, order, version in (((), "C", (1, 0)), ((2, 3), "F", (2, 0)), ((2, 1, 2), "C", (3, 0))):
            np.lib.format.write_array(file := io.BytesIO(), np.ones(shape, code, order), version)
            yield file.getvalue()


def y4m_seeds(_):
    for colours in ("420jpeg", "420mpeg2", "420p10", "422", "444p16", "mono", "mono12 XCOLORRANGE=FULL"):
        yield f"YUV4MPEG2 W3 H3 F25:1 Ip A1:1 C{colours}\nFRAME\n".encode() + bytes(range(0, 240, 4))


def metadata_seeds(_):
    exif = Image.Exif()
    exif.update({0x112: 6, 0x11A: 300, 0x11B: 150, 0x10F: "Maker", 0x8825: {1: "N"}})
    exif[0x8769] = {0xA002: 48, 0x927C: bytes(30), 0xA005: {1: "R98"}}
    yield exif.tobytes()
    yield b"\nexif\n 99\n" + exif.tobytes().hex().encode()
    yield b'<a tiff:Orientation="6"><xmp:Thumbnails>b</xmp:Thumbnails><tiff:ImageWidth>4</tiff:ImageWidth></a>'
    yield b"8BIM\4\14\1a\0\0\0\1b\0" + b"8BIM\4\4\0\0\0\0\0\2cd"
    frames = [Image.new("L", (2, 2), gray) for gray in (0, 255)]
    for kind in ("gif", "png", "webp", "tiff"):
        file = io.BytesIO()
        frames[0].save(file, kind, save_all=True, append_images=frames[1:], duration=50, loop=2, big_tiff=True)
        yield file.getvalue()


def checkpoint_seeds(_):
    import checkpoints

    state = checkpoints.compact(channels=1)
    yield from (write(state) for write in (checkpoints.safetensors, checkpoints.zipped, checkpoints.older_format))
    yield checkpoints.zipped(state, compression=8)
    yield from map(checkpoints.safetensors, checkpoints.smallest_networks())


def cache_seeds(_):
    database = sqlite3.connect(":memory:")
    database.executescript("PRAGMA page_size = 512;" + (TESTS / "cache/format-1.sql").read_text())
    yield database.serialize()
    for entry in range(12):
        yield bytes([0, entry, 0, entry + 1, 0xFF, *range(40)])


if __name__ == "__main__":
    target, folder, stride = sys.argv[1], Path(sys.argv[2]), int(sys.argv[3])
    folder.mkdir(parents=True, exist_ok=True)
    for index, seed in enumerate(globals()[f"{target}_seeds"](stride)):
        if len(seed) <= MOST_BYTES:
            (folder / f"{index:05}").write_bytes(seed)
