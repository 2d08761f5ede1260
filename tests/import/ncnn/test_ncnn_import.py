"""ncnn models give what the ncnn package gives."""

import ncnn
import numpy as np
import pytest
from ncnn_cases import (
    ATTENTION,
    CONV,
    CONV_WEIGHTS,
    LAYERS,
    ROUNDED_LAYERS,
    X,
    input_arrays,
    int8s,
    plain,
    projections,
    random,
    scales,
    tagged,
    write_lines,
    write_model,
)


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


# With no sizes on its Input lines, a convolution is taken to read a picture.
def implies_other_rank(case):
    return case[0].startswith("Convolution ") and len(input_arrays(case[1])[0].shape) == 1


@pytest.mark.parametrize("case", LAYERS, ids=lambda case: case[0])
def test_layer(kiln, tmp_path, case):
    for sized in (True,) if implies_other_rank(case) else (True, False):
        compare(kiln, write_model(tmp_path, *case, sized=sized), input_arrays(case[1]), tmp_path, 1e-4)


@pytest.mark.parametrize("case", ROUNDED_LAYERS, ids=lambda case: case[0])
def test_layer_that_ncnn_rounds_within(kiln, tmp_path, case):
    compare(kiln, write_model(tmp_path, *case), input_arrays(case[1]), tmp_path, 3e-2)


def test_int8_layers_pass_int8_on(kiln, device, tmp_path):
    lines = [
        "Input x 0 1 x",
        f"Convolution first 1 1 x a {CONV} 4=1 8=102 9=1",
        "Split split 1 2 a b c",
        "ConvolutionDepthWise second 1 1 b d 0=4 1=3 4=1 6=36 7=4 8=1",
        "Convolution third 1 1 c e 0=4 1=1 6=16 8=2",
        "BinaryOp sum 2 1 d e y",
    ]
    first = int8s(216) + plain(4) + scales(4) + scales(1) + np.float32([16]).tobytes()
    others = b"".join(int8s(count) + scales(4) + np.float32([16]).tobytes() for count in (36, 16))
    compare(kiln, write_lines(tmp_path, lines, first + others), [random(*X)], tmp_path, 1e-2, "--device", device)


@pytest.mark.parametrize("shape", [(7,), (5, 7), (2, 5, 7), (2, 3, 5, 7)])
def test_one_file_takes_inputs_of_any_rank(kiln, tmp_path, shape):
    lines = [
        "Input x 0 1 x",
        "Split split 1 2 x a b",
        "Softmax softmax 1 1 a c 0=-1 1=1",
        "BinaryOp product 2 1 b c d 0=2",
        "Reduction sum 1 1 d y 1=0 -23303=1,0 5=1",
    ]
    compare(kiln, write_lines(tmp_path, lines), [random(*shape)], tmp_path, 1e-4)


def test_a_rank_that_a_layer_cannot_take_is_named(kiln, tmp_path):
    param = write_model(tmp_path, "Permute 0=5", [X], sized=False)
    assert (
        "layer, which takes no input with this many axes" in kiln("bench", param, "--shape", "1x5x7", status=1).stderr
    )


def test_the_layers_that_read_an_input_give_its_shape(kiln, tmp_path):
    lines = ["Input x 0 1 x", "BinaryOp scale 1 1 x a 0=2 1=1 2=0.5", f"Convolution conv 1 1 a y {CONV}"]
    assert "batch, channels, height, width" in kiln("info", write_lines(tmp_path, lines, CONV_WEIGHTS)).stdout


def test_stored_positions_are_embedded(kiln, tmp_path):
    lines = [
        "Input x 0 1 x",
        "MemoryData positions 0 1 p 0=5",
        "Embed embed 1 1 p e 0=7 1=9 3=63",
        "BinaryOp sum 2 1 x e y",
    ]
    weights = np.int32([4, 0, 8, 1, 1]).tobytes() + tagged(63)
    compare(kiln, write_lines(tmp_path, lines, weights), [random(5, 7)], tmp_path, 1e-6)


def test_a_detector_may_find_nothing(kiln, tmp_path):
    case = next(case for case in LAYERS if case[0].startswith("DetectionOutput"))
    param = write_model(tmp_path, case[0] + " 4=1.0", case[1])
    assert run_kiln(kiln, param, input_arrays(case[1]), tmp_path)[0].shape == (0, 6)


def test_attention_caches_continue_a_sequence(kiln, tmp_path):
    q, k, v = input_arrays([(4, 1, 8), (2, 7, 8), (2, 7, 8)])
    wanted = [*run_ncnn(write_model(tmp_path, "SDPA", [q, k, v]), [q, k, v]), k, v]
    for past in (0, 6):
        inputs = [q, k[:, past:], v[:, past:], k[:, :past], v[:, :past]]
        got = run_kiln(kiln, write_model(tmp_path, "SDPA 7=1", inputs, b"", 3, sized=False), inputs, tmp_path)
        for a, b in zip(got, wanted, strict=True):
            np.testing.assert_allclose(a, b, atol=1e-5)


def test_multi_head_attention_caches_continue_a_sequence(kiln, tmp_path):
    x, weights = random(5, 8), projections(tagged)
    (wanted,) = run_ncnn(write_model(tmp_path, ATTENTION, [x], weights), [x])
    param = write_model(tmp_path, f"{ATTENTION} 7=1", [x, x, x], weights, 3, sized=False)
    caches = [np.zeros((8, 0), np.float32)] * 2
    for part in (x[:3], x[3:]):
        got, *caches = run_kiln(kiln, param, [part, *caches], tmp_path)
    np.testing.assert_allclose(got, wanted[3:], atol=1e-5)


@pytest.mark.parametrize(
    "text",
    [
        "7767517\n2 2\nInput x 0 1 x\nReLU relu 1 1 x y 0=0.5\nSigmoid unlisted 1 1 y z\n# a remark",
        "7767517\n4 3\nInput x 0 1 x\nMemoryData m 0 1 m\nNoop silence 1 0 m\nReLU relu 1 1 x y",
        '7767517\n2 2\nInput x 0 1 x 0=11 1=10 2=6 11=-233\nReshape r 1 1 x y 6="-1,0c" 31=0 -23330=4,2,110,6,1',
        "7767517\n2 2\nInput x 0 1 x\nClip clip 1 1 x y 0=0 1=1",
    ],
    ids=["trailing text", "no outputs", "hints", "integers for floats"],
)
def test_text_is_read_as_ncnn_reads_it(kiln, tmp_path, text):
    param = write_lines(tmp_path, [])
    param.write_text(text)
    compare(kiln, param, [random(*X)], tmp_path, 1e-6)


def test_a_blob_that_no_layer_gives_is_an_input(kiln, tmp_path):
    param = write_lines(tmp_path, [])
    param.write_text("7767517\n1 2\nAbsVal abs 1 1 x y\n")
    np.testing.assert_array_equal(run_kiln(kiln, param, [random(*X)], tmp_path)[0], np.abs(random(*X)))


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
        lambda text: text.replace(" ", "\n"),
        lambda text: text.replace("0.75", "0.75f"),
    ],
    ids=["CRLF", "CR", "byte-order mark", "spacing", "decimal commas", "line breaks", "suffix"],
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
        binary.unlink()
        if changed:
            binary.write_bytes(changed)
    message = kiln("info", model, status=1).stderr
    assert words in message
    assert ("m.bin" if weights else "m.param") in message
