"""Models as people combine them: checkpoints, several in a row, further inputs, other ranges, RGBA and textures."""

import json
import re

import numpy as np
import onnx
import pytest
from checkpoints import compact, safetensors
from PIL import Image
from upscaling import Net, distance, nearest_model, noise, reference, repeat, run_floats, save, upscale, upscaled


def detailed(path, scale=2, channels=3):
    net = Net(("n", channels, "h", "w"))
    features = net.conv(net.conv("x", channels, 4, 5), 4, 4)
    return net.save(net.detail(features, 4, channels=channels, scale=scale), path)


def as_pixels(planes):
    return np.clip(planes.transpose(1, 2, 0) * 255, 0, 255)


def test_checkpoint_needs_no_test_run(kiln, tmp_path):
    """A test run would take one whose output is black for a model that gives a residual."""
    state = compact()
    state["body.2.bias"] -= 5
    (tmp_path / "m.safetensors").write_bytes(safetensors(state))
    result, said = upscaled(kiln, tmp_path, noise(9, 7), "-m", tmp_path, "-n", "m")
    assert "x2, RGB, receptive field radius 2, border 0, any size\n" in said
    assert result.shape == (18, 14, 3)
    assert not result.any()


@pytest.mark.parametrize("options", [(), ("-t", 9), ("-x",)])
def test_models_in_a_row_are_not_rounded_between(kiln, tmp_path, options):
    faint, strong, pixels = Net(), Net(), noise(21, 30)
    first = faint.save(faint.op("Add", faint.op("Mul", "x", 0.001), 1.2), tmp_path / "a.onnx")
    second = strong.save(strong.op("Mul", strong.op("Sub", strong.enlarge(), 1.2), 1000.0), tmp_path / "b.onnx")
    result, _ = upscaled(kiln, tmp_path, pixels, "-m", first, "-m", second, "--range", "0,1", *options)
    assert distance(result, repeat(pixels)) == 0


def test_three_models_with_alpha_and_another_size(kiln, tmp_path):
    pixels = np.dstack([noise(13, 10) // 2 + 64, np.full((13, 10), 200, np.uint8)])
    models = [detailed(tmp_path / f"{index}.onnx", scale) for index, scale in enumerate((1, 2, 3))]
    planes = pixels[..., :3].transpose(2, 0, 1) / 255
    for model in models:
        planes = run_floats(model, planes)
    options = [word for model in models for word in ("-m", model)]
    result, _ = upscaled(kiln, tmp_path, pixels, *options, "-t", 11)
    assert distance(result[..., :3], as_pixels(planes)) <= 0.51
    assert (result[..., 3] == 200).all()
    assert upscaled(kiln, tmp_path, pixels, *options, "-s", 4)[0].shape == (52, 40, 4)


def test_rgba_model(kiln, tmp_path):
    model, pixels = detailed(tmp_path / "m.onnx", channels=4), noise(17, 22, 4)
    pixels[:6, :, 3] = 0
    result, said = upscaled(kiln, tmp_path, pixels, "-m", model, "-t", 8)
    assert "RGBA" in said
    assert distance(result, reference(model, pixels)) <= 0.51
    opaque = np.dstack([pixels[..., :3], np.full((17, 22), 255)])
    assert (
        distance(upscaled(kiln, tmp_path, pixels[..., :3], "-m", model)[0], reference(model, opaque)[..., :3]) <= 0.51
    )
    gray = reference(model, pixels[..., [0, 0, 0, 3]])
    assert distance(upscaled(kiln, tmp_path, pixels[..., [0, 3]], "-m", model)[0][..., 1], gray[..., 3]) <= 0.51


def with_strength(path, shape, kind=onnx.TensorProto.FLOAT):
    """Adds a hundredth of "strength", which comes before the picture among the inputs."""
    net = Net()
    strength = net.op("Cast", "strength", to=onnx.TensorProto.FLOAT)
    if len(shape) == 4:
        strength = net.op("Slice", net.op("Concat", strength, "x", axis=1), [0], [1], [1])
    model = onnx.load(net.save(net.enlarge(net.op("Add", "x", net.op("Mul", strength, 0.01))), path))
    model.graph.input.insert(0, onnx.helper.make_tensor_value_info("strength", kind, shape))
    onnx.save(model, path)
    return path


@pytest.mark.parametrize(
    ("shape", "kind"),
    [((), onnx.TensorProto.INT64), ((1,), onnx.TensorProto.FLOAT16), (("n", 1, "h", "w"), onnx.TensorProto.FLOAT)],
)
def test_further_input(kiln, tmp_path, shape, kind):
    model, pixels = with_strength(tmp_path / "m.onnx", shape, kind), noise(11, 14) // 2 + 20
    result, _ = upscaled(kiln, tmp_path, pixels, "-m", model, "--model-input", "strength=-4", "-t", 6)
    assert distance(result, repeat(pixels) - 10.2) <= 0.51


@pytest.mark.parametrize(
    ("options", "status", "words"),
    [
        ((), 1, '"strength", "x"; give all but the picture a value'),
        (("--model-input", "noise=1"), 1, 'no input "noise"; it has "strength", "x"'),
        (("--model-input", "strength=0.5"), 1, "is int64, which 0.5 is not"),
        (("--model-input", "strength=1", "--model-input", "strength=2"), 1, "two values"),
        (("--model-input", "strength"), 2, "NAME=NUMBER"),
        (("--range", "1,-1"), 2, "LOW,HIGH"),
    ],
)
def test_wrong_adaptation(kiln, tmp_path, options, status, words):
    model, source = (
        with_strength(tmp_path / "m.onnx", (), onnx.TensorProto.INT64),
        save(noise(4, 4), tmp_path / "a.png"),
    )
    assert words in upscale(kiln, source, tmp_path / "b.png", "-m", model, *options, status=status).stderr


def test_range(kiln, tmp_path):
    net, pixels = Net(), noise(8, 9)
    model = net.save(net.op("Abs", net.enlarge()), tmp_path / "m.onnx")
    result, _ = upscaled(kiln, tmp_path, pixels, "-m", model, "--range", "-1,1")
    assert distance(result, np.abs(repeat(pixels) - 127.5) + 127.5) <= 0.01
    (tmp_path / "m.safetensors").write_bytes(safetensors(compact()))
    options = ("-m", tmp_path / "m.safetensors", "--range", "-1,1")
    assert "0 to 1" in upscale(kiln, save(pixels, tmp_path / "a.png"), tmp_path / "b.png", *options, status=1).stderr


@pytest.mark.parametrize("size", [(12, 20), (2, 4)])
@pytest.mark.parametrize("options", [(), ("-t", 8), ("-s", 1.5), ("twice",)])
def test_wrapped_texture_is_the_middle_of_its_repetitions(kiln, tmp_path, options, size):
    model, pixels = detailed(tmp_path / "m.onnx"), noise(*size, 4)
    pixels[..., 3] |= 1
    options = ("-m", model, *(("-m", model) if options == ("twice",) else options))
    result, _ = upscaled(kiln, tmp_path, pixels, *options, "--wrap")
    tiled, _ = upscaled(kiln, tmp_path, np.tile(pixels, (9, 9, 1)), *options)
    height, width = result.shape[:2]
    assert distance(result, tiled[4 * height : 5 * height, 4 * width : 5 * width]) <= 1


@pytest.mark.parametrize("ending", ["png", "webp"])
def test_separate_alpha_keeps_hidden_colours(kiln, tmp_path, ending):
    pixels, output = noise(12, 16, 4), tmp_path / f"b.{ending}"
    pixels[:, 6:, 3] = 0
    options = (kiln, save(pixels, tmp_path / "a.png"), output, "-m", nearest_model(tmp_path))
    upscale(*options, "--alpha", "separate")
    assert distance(np.asarray(Image.open(output))[..., :3], repeat(pixels[..., :3])) == 0
    upscale(*options)
    assert distance(np.asarray(Image.open(output))[..., :3], repeat(pixels[..., :3])) > 50


@pytest.mark.parametrize(("overlap", "words"), [(0, "overlap 0\n"), (2, "overlap 2, blended"), (9, "overlap 9\n")])
def test_overlap(kiln, tmp_path, overlap, words):
    model, pixels = detailed(tmp_path / "m.onnx"), noise(50, 60)
    result, said = upscaled(kiln, tmp_path, pixels, "-m", model, "-t", 16, "--overlap", overlap)
    assert f"of {16 + 2 * overlap}x{16 + 2 * overlap} pixels, {words}" in said
    assert (distance(result, reference(model, pixels)) <= 0.51) == (overlap >= 3)


def test_each_option_changes_the_stamp(kiln, tmp_path):
    save(noise(6, 6), tmp_path / "in/a.png")
    model, other = with_strength(tmp_path / "m.onnx", ()), detailed(tmp_path / "other.onnx", 1)
    usual = ("--model-input", "strength=1", "-m", model)
    extras = [
        ("--wrap",),
        ("--overlap", 0),
        ("--overlap", 4),
        ("--alpha", "separate"),
        ("--range=-1,1",),
        ("-m", other),
    ]
    for options in [("--model-input", "strength=2", "-m", model), *[(*extra, *usual) for extra in extras]]:
        for given, done in ((usual, 1), (options, 1), (options, 0)):
            assert json.loads(upscale(kiln, tmp_path / "in", tmp_path / "out", *given, "--json").stdout)["done"] == done


@pytest.mark.parametrize("depth", [3, 7, 8])
def test_u_net_gets_its_multiple(kiln, tmp_path, depth):
    net, pixels = Net(), noise(53, 75)
    skips = [net.conv("x", 3, 2)]
    for _ in range(depth):
        skips.append(net.conv(skips[-1], 2, 2, 4, pad=1, stride=2))
    y = skips.pop()
    while skips:
        y = net.conv(net.op("Concat", net.enlarge(y), skips.pop(), axis=1), 4, 2, 1)
    model = net.save(net.detail(y, 2), tmp_path / "m.onnx")
    result, said = upscaled(kiln, tmp_path, pixels, "-m", model)
    assert f"sizes from {2**depth} in steps of {2**depth}" in said
    padded = np.pad(pixels, ((0, -53 % 2**depth), (0, -75 % 2**depth), (0, 0)), "reflect")
    assert distance(result, reference(model, padded)[:106, :150]) <= 0.51


@pytest.mark.parametrize("shape", [(1, 3, 280, 280), ("n", 3, "h", "w")], ids=["declared", "open"])
def test_windows_traced_at_one_size(kiln, tmp_path, shape):
    net = Net(shape)
    windows = net.op("Transpose", net.op("Reshape", "x", [3, 40, 7, 40, 7]), perm=[1, 3, 2, 4, 0])
    tokens = net.op("Reshape", windows, [1600, 49, 3])
    scores = net.op("Softmax", net.op("MatMul", tokens, net.op("Transpose", tokens, perm=[0, 2, 1])))
    mixed = net.op("Reshape", net.op("MatMul", scores, tokens), [40, 40, 7, 7, 3])
    mixed = net.op("Reshape", net.op("Transpose", mixed, perm=[4, 0, 2, 1, 3]), [1, 3, 280, 280])
    model, pixels = net.save(net.enlarge(mixed), tmp_path / "m.onnx"), noise(14, 21)
    result, said = upscaled(kiln, tmp_path, pixels, "-m", model)
    assert "only 280x280" in said
    assert distance(result, reference(model, np.pad(pixels, ((0, 266), (0, 259), (0, 0)), "reflect"))[:28, :42]) <= 0.51


@pytest.mark.parametrize(("megabytes", "most_work"), [(24000, 1.01), (400, 1.3)])
def test_tiles_of_a_global_model_use_a_quarter_of_the_memory(kiln, tmp_path, megabytes, most_work):
    net = Net()
    wide = net.conv("x", 3, 64, 1)
    model = net.save(net.detail(net.op("Mul", wide, net.op("GlobalAveragePool", wide)), 64), tmp_path / "m.onnx")
    source, memory = save(noise(600, 900) // 64, tmp_path / "a.png"), {"KILN_MEMORY_LIMIT_MB": megabytes}
    said = upscale(kiln, source, tmp_path / "b.jpg", "-m", model, "-v", env=memory).stderr
    across, down, width, height = map(int, re.search(r"tiles: (\d+)x(\d+) of (\d+)x(\d+)", said).groups())
    assert width * height * 2 * 64 * 4 <= megabytes * 2**20 / 4
    assert across * down * width * height <= most_work * 600 * 900
