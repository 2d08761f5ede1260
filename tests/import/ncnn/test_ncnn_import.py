"""ncnn models give what the ncnn package gives."""

import struct

import ncnn
import numpy as np
import pytest

FP16_TAG = 0x01306B47


def run_ncnn(param, inputs):
    with ncnn.Net() as net:
        for option in ("use_fp16_packed", "use_fp16_storage", "use_fp16_arithmetic", "use_bf16_storage"):
            setattr(net.opt, option, False)
        net.opt.use_vulkan_compute = False
        net.opt.num_threads = 1
        assert net.load_param(str(param)) == 0
        assert net.load_model(str(param.with_suffix(".bin"))) == 0
        with net.create_extractor() as extractor:
            for name, array in zip(net.input_names(), inputs, strict=True):
                extractor.input(name, ncnn.Mat(array).clone())
            results = [extractor.extract(name) for name in net.output_names()]
            assert not any(status for status, _ in results)
            return [np.array(blob) for _, blob in results]


def run_kiln(kiln, param, inputs, folder, *options, **settings):
    for i, array in enumerate(inputs):
        np.save(folder / f"in{i}.npy", array[None])
    files = [word for i in range(len(inputs)) for word in ("-i", folder / f"in{i}.npy")]
    kiln("run", param, *files, "-o", folder / "out", "--tune", "off", *options, **settings)
    return [np.load(folder / f"out/output_{i}.npy")[0] for i in range(len(list((folder / "out").iterdir())))]


def compare(kiln, param, inputs, folder, tolerance, *options):
    actual = run_kiln(kiln, param, inputs, folder, *(options or ("--device", "cpu")))
    for got, wanted in zip(actual, run_ncnn(param, inputs), strict=True):
        assert got.shape == wanted.shape
        assert np.abs(got - wanted).max() <= tolerance * np.abs(wanted).max()


def random(*shape):
    return np.random.default_rng(shape).uniform(-1, 1, shape).astype(np.float32)


def tagged(count):
    return struct.pack("<I", 0) + random(count).tobytes()


def halves(count):
    return struct.pack("<I", FP16_TAG) + random(count).astype(np.float16).tobytes() + bytes(count % 2 * 2)


def tabled(count):
    indices = np.random.default_rng(1).integers(0, 256, count, np.uint8)
    return struct.pack("<I", 1) + random(256).tobytes() + indices.tobytes() + bytes(-count % 4)


def plain(count):
    return (random(count) + 1.5).tobytes()


def write_model(folder, layer, shapes, weights=b"", outputs=1):
    """One layer, as "Type parameters...", on inputs of these shapes."""
    kind, _, parameters = layer.partition(" ")
    lines = []
    for i, shape in enumerate(shapes):
        ids = {1: [0], 2: [1, 0], 3: [2, 1, 0], 4: [2, 11, 1, 0]}[len(shape)]
        lines.append(f"Input in{i} 0 1 in{i} " + " ".join(f"{id}={size}" for id, size in zip(ids, shape, strict=True)))
    blobs = [f"in{i}" for i in range(len(shapes))] + [f"out{i}" for i in range(outputs)]
    lines.append(f"{kind} layer {len(shapes)} {outputs} {' '.join(blobs)} {parameters}")
    (folder / "m.param").write_text(f"7767517\n{len(lines)} {len(blobs)}\n" + "\n".join(lines) + "\n")
    (folder / "m.bin").write_bytes(weights)
    return folder / "m.param"


X, MATRIX, VECTOR, VOLUME = (6, 10, 11), (5, 7), (6,), (2, 3, 4, 5)
CONV = "0=4 1=3 5=1 6=216"
CONV_WEIGHTS = tagged(216) + plain(4)
ACTIVATIONS = ["9=1", "9=2 -23310=1,0.2", "9=3 10=-0.5,1.0", "9=4", "9=5", "9=6 -23310=2,0.16,0.5"]
LAYERS = [
    *[(f"Convolution {CONV} {extra}", [X], CONV_WEIGHTS) for extra in ACTIVATIONS],
    *[
        (f"Convolution {CONV} {extra}", [X], CONV_WEIGHTS)
        for extra in ("2=2 12=1 3=1 13=2", "4=1 15=2 14=0 16=1", "4=1 18=0.7", "3=2 4=-233", "3=2 4=-234")
    ],
    ("Convolution 0=1 1=3 11=1 5=1 6=9", [(3, 5, 5)], halves(9) + plain(1)),
    ("Convolution 0=1 1=3 11=1 5=1 6=9 4=1", [(3, 5, 5)], tabled(9) + plain(1)),
    ("Convolution 0=4 1=1 6=24", [VECTOR], tagged(24)),
    ("ConvolutionDepthWise 0=6 1=3 4=1 6=54 7=6", [X], tagged(54)),
    ("ConvolutionDepthWise 0=4 1=3 5=1 6=108 7=2", [X], tagged(108) + plain(4)),
    *[
        (f"Deconvolution {CONV} {extra}", [X], CONV_WEIGHTS)
        for extra in ("3=2 4=1 18=1 19=0 9=1", "2=2 3=3 13=1", "3=2 4=-233 20=22 21=20", "3=2 4=-234 20=22 21=20")
    ],
    ("DeconvolutionDepthWise 0=4 1=2 3=2 6=48 7=2", [X], tagged(48)),
    *[
        (f"Pooling 0={kind} 1=3 2=2 3={int(mode < 2)} 5={mode} 6={counted}", [X])
        for kind, counted in ((0, 0), (1, 0), (1, 1))
        for mode in range(4)
    ],
    *[(f"Pooling {p}", [X]) for p in ("0=0 4=1", "0=1 4=1", "0=1 7=1 8=1", "0=1 7=1 8=4 18=3", "0=0 1=2 2=2")],
    *[
        (f"Interp 0={kind} {size}", [X])
        for kind in (1, 2, 3)
        for size in ("1=2.0 2=3.0", "1=0.5 2=0.5", "3=13 4=7", "1=1.5 2=1.5 6=1")
    ],
    ("Interp 0=2 5=1", [X, (1, 4, 23)]),
    ('Interp 0=1 9="*(1w,2),+(0h,3)"', [X, (1, 4, 5)]),
    ("Interp 0=1 3=3 4=2", [VECTOR]),
    *[(f"Padding 0=1 1=2 2=3 3=0 4={kind} 5=0.5", [X]) for kind in range(3)],
    ("Padding 0=1 1=1 7=2 8=1", [X]),
    ("Padding 0=1 3=2 6=6", [X], plain(6)),
    ("Crop 0=1 1=2 2=1 3=5 4=-233 5=3 7=1", [X]),
    ("Crop -23309=2,4,1 -23310=2,-4,0 -23311=2,-2,-1", [X]),
    ("Crop -23309=1,2 -23310=1,-233 -23311=1,0", [X]),
    ("Crop 0=2 1=3", [X, (6, 4, 5)]),
    ('Crop 19="1,//(0w,2)" 20="1h,-(0w,1)" 21="1,2"', [X, (6, 4, 5)]),
    *[(f"Permute 0={order}", [X]) for order in range(1, 6)],
    *[(f"Permute 0={order}", [VOLUME]) for order in (3, 8, 13, 18, 23)],
    ("Permute 0=1", [MATRIX]),
    *[(f"Reshape {p}", [X]) for p in ("0=-1", "0=0 1=-1", "0=5 1=-1 2=0", "0=11 1=5 11=2 2=-1", '6="-1,*(0c,2)"')],
    ("Flatten", [X]),
    ("Squeeze -23303=1,1", [(3, 1, 4)]),
    ("Squeeze 0=1 1=1", [(3, 1, 1)]),
    ("ExpandDims -23303=2,0,-1", [MATRIX]),
    *[(f"Concat 0={axis}", [X, X]) for axis in (0, -1)],
    ("Slice -23300=3,2,-233,-233 1=2", [X], b"", 3),
    ("Slice -23302=2,1,-2", [X], b"", 3),
    *[(f"PixelShuffle 0=2 1={mode}", [(8, 3, 5)]) for mode in (0, 1)],
    *[(f"Reorg 0=2 1={mode}", [(3, 4, 6)]) for mode in (0, 1)],
    *[(f"ShuffleChannel 0=2 1={reverse}", [X]) for reverse in (0, 1)],
    *[(f"BinaryOp 0={kind}", [X, X]) for kind in (0, 1, 2, 3, 4, 5, 7, 8)],
    *[("BinaryOp 0=1", shapes) for shapes in ([X, VECTOR], [(11,), X], [X, (6, 10)], [X, (6, 1, 1)], [MATRIX, (7,)])],
    ("BinaryOp 0=9 1=1 2=2.5", [X]),
    *[(f"UnaryOp 0={kind}", [X]) for kind in (0, 1, 2, 3, 4, 7, 9, 10, 11, 12, 13, 14, 15, 16, 18)],
    *[(f"Eltwise {p}", [X, X, X]) for p in ("0=0", "0=2", "0=1 -23301=3,0.2,1.0,-2.0")],
    ("Scale 0=6 1=1", [X], plain(6) + plain(6)),
    ("Scale 0=-233", [X, VECTOR]),
    ("Bias 0=6", [X], plain(6)),
    ("BatchNorm 0=6 1=0.01", [X], plain(24)),
    ("InstanceNorm 0=6", [X], plain(12)),
    ("GroupNorm 0=2 1=6", [X], plain(12)),
    ("LayerNorm 0=11", [X], plain(22)),
    ("LayerNorm 0=110 2=0", [X]),
    ("LRN 1=3", [X]),
    ("PReLU 0=6", [X], plain(6)),
    ("PReLU 0=1", [MATRIX], plain(1)),
    *[(layer, [X]) for layer in ("AbsVal", "Clip 0=-0.2 1=0.3", "Dropout 0=0.5", "ELU", "Erf", "GELU", "GELU 0=1")],
    *[(layer, [X]) for layer in ("HardSigmoid", "HardSwish 0=0.9", "Mish", "Noop", "Power 0=2.0 1=0.5 2=1.0", "ReLU")],
    *[(layer, [X]) for layer in ("ReLU 0=0.1", "SELU", "Sigmoid", "Softplus", "Swish", "TanH")],
    *[(f"Softmax 0={axis} 1=1", [X]) for axis in (0, 1, -1)],
    *[(f"Reduction 0={kind} 1=0 -23303=2,1,2 4={kind % 2} 5=1", [X]) for kind in (0, 1, 2, 3, 4, 5, 8, 10)],
    ("Reduction 0=4 2=0.5", [X]),
    ("InnerProduct 0=2 1=1 2=1320 9=1", [X], tagged(1320) + plain(2)),
    ("InnerProduct 0=3 2=21", [MATRIX], tagged(21)),
    ("MatMul 0=1", [X, X]),
    ("Gemm 0=0.5 1=2.0 3=1 5=1 6=1 8=3 9=7 10=4", [MATRIX], tagged(21) + tagged(3)),
]


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case[0])
def test_layer(kiln, tmp_path, case):
    inputs = [np.roll(random(*shape), i) for i, shape in enumerate(case[1])]
    compare(kiln, write_model(tmp_path, *case), inputs, tmp_path, 1e-4)


REAL_MODELS = {
    "upscalers/realesr-animevideov3-x2": (3, 21, 34),
    "upscalers/realesr-animevideov3-x4": (3, 21, 34),
    "upscalers/realesr-general-x4v3": (3, 21, 34),
    "ncnn/realcugan_se_x2": (3, 44, 50),
    "ncnn/waifu2x_cunet_x2": (3, 44, 50),
    "ncnn/waifu2x_upconv7_photo_x2": (3, 21, 34),
    "ncnn/ultraface_slim320": (3, 240, 320),
}


@pytest.mark.parametrize("name", REAL_MODELS)
def test_real_model(kiln, data, device, everything, tmp_path, name):
    if device != "cpu" and not everything:
        pytest.skip("slow: set KILN_TEST_ALL=1")
    compare(
        kiln, data(f"models/{name}.param"), [random(*REAL_MODELS[name]) / 2 + 0.5], tmp_path, 1e-3, "--device", device
    )


@pytest.fixture
def model(tmp_path):
    return write_model(tmp_path, f"Convolution {CONV} 4=1 18=0.75 9=3 -23310=2,-0.25,1.5", [X], CONV_WEIGHTS)


@pytest.mark.parametrize(
    "resave",
    [
        lambda text: text.replace("\n", "\r\n"),
        lambda text: text.replace("\n", "\r"),
        lambda text: "\ufeff" + text,
        lambda text: text.replace(" ", " \t ").replace("\n", " \n\n").rstrip(),
        lambda text: text.replace(".", ","),
    ],
    ids=["CRLF", "CR", "byte-order mark", "spacing", "decimal commas"],
)
def test_file_as_people_save_it(kiln, model, tmp_path, resave):
    wanted = run_ncnn(model, [random(*X)])
    model.write_bytes(resave(model.read_text()).encode())
    np.testing.assert_allclose(run_kiln(kiln, model, [random(*X)], tmp_path), wanted, atol=1e-5)


@pytest.mark.parametrize(
    ("param", "weights", "words"),
    [
        (lambda text: text[: text.index("Conv")], None, "declares 2 layers, but has 1"),
        (lambda text: text[: text.index("out0")], None, "line 4"),
        (lambda text: text[1:], None, "7767517"),
        (lambda text: text.replace("1 in0 out0", "1 other out0"), None, 'blob "other"'),
        (lambda text: text.replace("6=216", "6=215"), None, "does not fit"),
        (lambda text: text.replace("1=3", "1=x"), None, 'parameter 1 is "x"'),
        (lambda text: text.replace("4=1", "8=1"), None, "int8"),
        (lambda text: text.replace("Convolution", "Odd").replace("Input", "Even"), None, 'Even (layer "in0"), Odd'),
        (None, lambda data: data[:-8], "truncated"),
        (None, lambda data: data + data, "another model's"),
        (None, lambda data: b"version https://git-lfs.github.com/spec/v1\n", "Git LFS"),
        (None, lambda data: None, "No such file"),
    ],
)
def test_bad_file_is_named(kiln, model, param, weights, words):
    binary = model.with_suffix(".bin")
    if param:
        model.write_text(param(model.read_text()))
    if weights:
        changed = weights(binary.read_bytes())
        binary.write_bytes(changed) if changed else binary.unlink()
    message = kiln("info", model, status=1).stderr
    assert words in message
    assert ("m.bin" if weights else "m.param") in message
