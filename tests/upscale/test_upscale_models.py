"""Any picture-to-picture model: its geometry, its tiles, and its numbers."""

import json

import numpy as np
import onnx
import pytest
from PIL import Image
from upscaling import (
    Net,
    distance,
    load,
    nearest_model,
    noise,
    psnr,
    reference,
    repeat,
    run_floats,
    save,
    upscale,
    upscaled,
)


@pytest.mark.parametrize("tile", [0, 32])
@pytest.mark.parametrize(
    "file", ["realesr-animevideov3-x4.onnx", "realesr-general-x4v3.onnx", "realesr-general-x4v3.param"]
)
def test_real_esrgan(kiln, data, device, everything, tmp_path, file, tile):
    if device != "cpu" and not everything:
        pytest.skip("slow: set KILN_TEST_ALL=1")
    model = data(f"models/upscalers/{file}")
    options = ("-m", model, "-t", tile, "--precision", "fp32")
    upscale(kiln, data("expected/input.png"), tmp_path / "out.png", *options, device=device)
    assert distance(load(tmp_path / "out.png"), load(data(f"expected/{model.stem}.png"))) <= 1


def plain(net):
    return net.detail(net.conv(net.conv("x", 3, 4, 5), 4, 4, dilation=3), 4)


def u_shaped(net):
    coarse = net.conv(net.conv(net.conv("x", 3, 4, stride=2), 4, 4, stride=2), 4, 4)
    return net.detail(net.op("Add", net.enlarge(coarse, 4, "linear"), net.conv("x", 3, 4)), 4)


def any_size_strided(net):
    coarse = net.enlarge(net.conv(net.conv("x", 3, 4, stride=2), 4, 4))
    size = net.op("Shape", "x", start=2)
    return net.detail(net.op("Slice", coarse, [0, 0], size, [2, 3]), 4)


def unshuffled(net):
    features = net.conv(net.op("SpaceToDepth", "x", blocksize=2), 12, 16)
    return net.detail(net.op("DepthToSpace", features, blocksize=2), 4)


def shifted(net):
    padded = net.op("Pad", net.conv("x", 3, 4), [0, 0, 5, 0, 0, 0, 0, 0])
    return net.detail(net.op("Slice", padded, [0], [-5], [2]), 4)


def reflected(net):
    return net.detail(net.conv(net.op("Pad", "x", [0, 0, 3, 3, 0, 0, 3, 3], mode="reflect"), 3, 4, 7, pad=0), 4)


def pooled(net):
    return net.detail(net.op("MaxPool", net.conv("x", 3, 4), kernel_shape=[5, 5], pads=[2] * 4), 4)


def transposed(net):
    weights = net.random.normal(0, 0.02, (4, 3, 4, 4))
    detail = net.op("ConvTranspose", net.conv("x", 3, 4), weights, strides=[2, 2], pads=[1] * 4)
    return net.op("Add", net.enlarge(mode="cubic"), detail)


@pytest.mark.parametrize(
    ("build", "height", "width"),
    [
        (plain, 53, 71),
        (u_shaped, 92, 104),
        (any_size_strided, 53, 71),
        (unshuffled, 54, 70),
        (shifted, 53, 71),
        (reflected, 53, 71),
        (pooled, 53, 71),
        (transposed, 53, 71),
    ],
)
def test_tiles_equal_the_whole(kiln, tmp_path, build, height, width):
    net, pixels = Net(), noise(height, width)
    model = net.save(build(net), tmp_path / "m.onnx")
    for tile in (0, 7, 16):
        result, said = upscaled(kiln, tmp_path, pixels, "-m", model, "-t", tile)
        assert ("tiles: 1x1" in said) == (tile == 0)
        assert "blended" not in said
        assert distance(result, reference(model, pixels)) <= 0.51


def test_tiles_on_every_device(kiln, device, tmp_path):
    net, pixels = Net(), noise(37, 45)
    model = net.save(plain(net), tmp_path / "m.onnx")
    result, said = upscaled(kiln, tmp_path, pixels, "-m", model, "-t", 16, "--precision", "fp32", device=device)
    assert "x2, RGB, receptive field radius 5, border 0, any size" in said
    assert "of 26x26 pixels, overlap 5" in said
    assert distance(result, reference(model, pixels)) <= 0.51


def test_odd_size_is_padded_and_cropped(kiln, tmp_path):
    net, pixels = Net(), noise(5, 7)
    model = net.save(unshuffled(net), tmp_path / "m.onnx")
    wanted = reference(model, np.pad(pixels, ((0, 1), (0, 1), (0, 0)), "reflect"))[:10, :14]
    assert distance(upscaled(kiln, tmp_path, pixels, "-m", model)[0], wanted) <= 0.51


@pytest.mark.parametrize("size", [(1, 1), (41, 30)])
def test_cropped_border(kiln, tmp_path, size):
    net, pixels = Net(), noise(*size)
    base = net.op("Slice", "x", [3, 3], [-3, -3], [2, 3])
    model = net.save(net.detail(net.conv("x", 3, 4, 7, pad=0), 4, base), tmp_path / "m.onnx")
    result, said = upscaled(kiln, tmp_path, pixels, "-m", model, "-t", 12)
    assert "border 3" in said
    assert distance(result, reference(model, np.pad(pixels, ((3, 3), (3, 3), (0, 0)), "reflect"))) <= 0.51


@pytest.mark.parametrize("fixed", [False, True], ids=["declared", "built in"])
def test_fixed_size(kiln, tmp_path, fixed):
    free, net, pixels = Net(), Net((1, 3, 32, 40)), noise(75, 61)
    output = net.op("Reshape", plain(net), [1, 3, 64, 80]) if fixed else plain(net)
    model = net.save(output, tmp_path / "m.onnx")
    result, said = upscaled(kiln, tmp_path, pixels, "-m", model)
    assert ("only 40x32" in said) == fixed
    assert distance(result, reference(free.save(plain(free), tmp_path / "free.onnx"), pixels)) <= 0.51
    assert upscaled(kiln, tmp_path, noise(3, 50), "-m", model)[0].shape == (6, 100, 3)


def test_channels_last_half_precision_model(kiln, tmp_path):
    net, pixels = Net(("n", "h", "w", 3), onnx.TensorProto.FLOAT16), noise(9, 14)
    model = net.save(net.op("Resize", "x", "", [1.0, 3.0, 3.0, 1.0]), tmp_path / "m.onnx")
    assert distance(upscaled(kiln, tmp_path, pixels, "-m", model)[0], repeat(pixels, 3)) == 0


def test_luma_model(kiln, tmp_path):
    net, pixels = Net(("n", 1, "h", "w")), noise(20, 24) // 2 + 64
    model = net.save(net.enlarge(), tmp_path / "m.onnx")
    result = Image.fromarray(upscaled(kiln, tmp_path, pixels, "-m", model)[0]).convert("YCbCr")
    source = Image.fromarray(pixels)
    assert distance(np.asarray(result)[..., 0], repeat(np.asarray(source.convert("L")))) <= 2
    smooth = np.asarray(source.resize(result.size, Image.Resampling.BICUBIC).convert("YCbCr"))
    assert distance(np.asarray(result)[..., 1:], smooth[..., 1:]) <= 2
    assert distance(upscaled(kiln, tmp_path, pixels[..., :1], "-m", model)[0], repeat(pixels[..., 0])) == 0


def test_global_model_is_whole_or_blended(kiln, tmp_path):
    net = Net()
    offset = net.op("Mul", net.op("Sub", net.op("GlobalAveragePool", "x"), 0.5), 0.5)
    model = net.save(net.op("Add", net.enlarge(), offset), tmp_path / "m.onnx")
    ramp = np.add.outer(np.arange(330), np.arange(401)) / 5 + 50
    pixels = np.dstack([ramp] * 3).astype(np.uint8)
    whole, said = upscaled(kiln, tmp_path, pixels, "-m", model)
    assert "receptive field global" in said
    assert distance(whole, reference(model, pixels)) <= 0.51
    tiled, said = upscaled(kiln, tmp_path, pixels, "-m", model, "-t", 80)
    added = tiled.astype(int) - repeat(pixels)
    assert "blended" in said
    assert np.ptp(added) > 30  # the tiles disagree by 8 levels each
    assert max(np.abs(np.diff(added, axis=axis)).max() for axis in (0, 1)) <= 2


@pytest.mark.parametrize(
    ("name", "border"), [("waifu2x_upconv7_photo_x2", 7), ("waifu2x_cunet_x2", 18), ("realcugan_se_x2", 18)]
)
def test_waifu2x_and_real_cugan(kiln, data, tmp_path, name, border):
    pixels = load(data("expected/input.png"), "RGB")[:33, :41]
    result, said = upscaled(kiln, tmp_path, pixels, "-m", data(f"models/ncnn/{name}.param"))
    assert f"border {border}" in said
    assert psnr(result, np.asarray(Image.fromarray(pixels).resize((82, 66), Image.Resampling.BICUBIC))) > 27


def test_residual_model(kiln, tmp_path):
    """As Real-CUGAN's x4: a cropped border, and no enlarged input in the graph."""
    net, pixels = Net(), noise(21, 30)
    edges = net.op(
        "Sub", net.op("Slice", "x", [1, 1], [-1, -1], [2, 3]), net.op("AveragePool", "x", kernel_shape=[3, 3])
    )
    model = net.save(net.enlarge(net.op("Mul", edges, 0.3), 4), tmp_path / "m.onnx")
    padded = np.pad(pixels, ((1, 1), (1, 1), (0, 0)), "reflect").transpose(2, 0, 1) / 255
    wanted = np.clip(repeat(pixels, 4) + run_floats(model, padded).transpose(1, 2, 0) * 255, 0, 255)
    assert distance(upscaled(kiln, tmp_path, pixels, "-m", model, "-t", 8)[0], wanted) <= 0.51


def test_model_that_counts_to_255(kiln, tmp_path):
    net, pixels = Net(), noise(8, 9) // 2
    model = net.save(net.op("Add", net.enlarge(), 2.0), tmp_path / "m.onnx")
    assert distance(upscaled(kiln, tmp_path, pixels, "-m", model)[0], repeat(pixels) + 2) == 0


@pytest.mark.parametrize(
    ("build", "words"),
    [
        (lambda net: net.op("Flatten", net.op("GlobalAveragePool", "x")), "shape 1x3, which is no picture"),
        (lambda net: net.enlarge(scale=1.5), "no enlargement by a whole number"),
        (lambda net: net.op("Mul", net.enlarge(), 90.0), "output is not a picture"),
        (lambda net: net.op("Sqrt", net.op("Sub", net.enlarge(), 0.1)), "not finite"),
    ],
)
def test_what_is_no_picture_is_refused(kiln, tmp_path, build, words):
    net = Net()
    model = net.save(build(net), tmp_path / "m.onnx")
    assert (
        words in upscale(kiln, save(noise(9, 9), tmp_path / "in.png"), tmp_path / "o.png", "-m", model, status=1).stderr
    )
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.png", "m.onnx"]


def test_overflow_in_fp16_is_redone(kiln, device, tmp_path):
    if device == "cpu":
        pytest.skip("the CPU has no fp16")
    net, pixels = Net(), noise(12, 32) // 4
    pixels[:, 16:] += 190
    identity = np.eye(3).reshape(3, 3, 1, 1)
    large = net.op("Conv", net.op("Relu", net.op("Conv", "x", identity * 400)), identity * 400)
    model = net.save(net.enlarge(net.op("Conv", net.op("Relu", large), identity / 160000)), tmp_path / "m.onnx")
    result, said = upscaled(kiln, tmp_path, pixels, "-m", model, "-t", 16, "--precision", "fp16", device=device)
    assert said.count("again in fp32") == 1
    assert distance(result, repeat(pixels)) <= 1


@pytest.mark.parametrize(
    ("options", "size"),
    [
        (("-s", 2), (62, 46)),
        (("-s", 2.5), (78, 58)),
        (("-s", 6), (186, 138)),
        (("-w", 100), (100, 74)),
        (("-r", "40x90"), (40, 90)),
    ],
)
def test_another_size_is_resized(kiln, tmp_path, options, size):
    pixels = noise(23, 31) // 2 + 64
    result, _ = upscaled(kiln, tmp_path, pixels, "-m", nearest_model(tmp_path, 4), "-t", 8, *options)
    assert distance(result, np.asarray(Image.fromarray(repeat(pixels, 4)).resize(size, Image.Resampling.LANCZOS))) <= 1


def test_augmentation(kiln, tmp_path):
    net, pixels = Net(), noise(29, 40)
    model = net.save(plain(net), tmp_path / "m.onnx")
    planes, results = pixels.transpose(2, 0, 1) / 255, []
    for turn in range(4):
        for step in (1, -1):
            result = run_floats(model, np.rot90(planes, turn, (1, 2))[..., ::step])
            results.append(np.rot90(result[..., ::step], -turn, (1, 2)))
    wanted = np.clip(np.mean(results, 0).transpose(1, 2, 0) * 255, 0, 255)
    assert distance(upscaled(kiln, tmp_path, pixels, "-m", model, "-x", "-t", 24)[0], wanted) <= 0.51


def test_new_size_costs_no_tuning(kiln, tmp_path):
    for i in range(12):
        save(noise(90, 100, seed=i), tmp_path / f"first/{i}.png")
        save(noise(20 + 13 * i, 150 - 9 * i), tmp_path / f"second/{i}.png")
    options = ("--json", "--cache", tmp_path / "cache")
    upscale(kiln, tmp_path / "first", tmp_path / "a", *options)
    assert json.loads(upscale(kiln, tmp_path / "second", tmp_path / "b", *options).stdout)["tuning_trials"] == 0
