"""Convolution, pooling, resizing, normalisation and sampling, on arguments that the conformance suite leaves out."""

import itertools

import numpy as np
import pytest
from cases import Fixed, floats, i64, integers, label, network, reference, single
from onnx import helper

LINE, PICTURE, VOLUME = floats(2, 4, 9), floats(2, 4, 7, 6), floats(1, 4, 4, 5, 3)
EMPTY = floats(0, 4, 7, 6)
NO_SCALES = np.zeros(0, np.float32)
COORDINATES = ["half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners", "asymmetric"]
ROUNDINGS = ["round_prefer_floor", "round_prefer_ceil", "floor", "ceil"]
REGIONS = np.float32([[0, 0, 5, 6], [1.3, 2.2, 4.1, 3.9], [-3.13, -2.37, 9.41, 11.2], [2, 2, 2, 2]])


def f32(*values):
    return np.array(values, np.float32)


def transposed(x, *kernel, maps=3, **attributes):
    bias = floats(maps * attributes.get("group", 1))
    return single("ConvTranspose", x, Fixed(floats(4, maps, *kernel)), Fixed(bias), **attributes)


CONVOLUTIONS = [
    single("Conv", floats(2, 33, 13, 17), Fixed(floats(35, 33, 3, 3) / 17), dilations=[3, 3], pads=[3] * 4),
    single("Conv", floats(1, 32, 8, 12), Fixed(floats(32, 32, 3, 3) / 17), floats(32), dilations=[2, 2], pads=[2] * 4),
    single("Conv", LINE, floats(6, 2, 3), floats(6), group=2, dilations=[2], strides=[2], pads=[3, 0]),
    single("Conv", PICTURE, floats(8, 1, 2, 3), group=4, auto_pad="SAME_LOWER", strides=[2, 1]),
    single("Conv", VOLUME, floats(2, 4, 2, 2, 2), auto_pad="SAME_UPPER"),
    single("Conv", EMPTY, floats(3, 4, 3, 3)),
    transposed(LINE, 5, strides=[3], pads=[4, 1], output_padding=[2]),
    transposed(LINE, 2, strides=[4]),
    transposed(LINE, 5, strides=[4], dilations=[6], pads=[3, 2]),
    transposed(LINE, 7, strides=[3], dilations=[2]),
    transposed(PICTURE, 3, 3, strides=[2, 2], pads=[1, 1, 1, 1], output_padding=[1, 1]),
    transposed(PICTURE, 3, 1, maps=1, group=4, strides=[2, 3]),
    transposed(PICTURE, 4, 4, strides=[2, 2], pads=[1, 1, 1, 1]),
    transposed(PICTURE, 2, 2, strides=[2, 2], maps=16),
    transposed(PICTURE, 3, 2, strides=[2, 3], dilations=[2, 2], group=2, pads=[1, 0, 2, 1], output_padding=[1, 0]),
    transposed(PICTURE, 3, 3, dilations=[1, 3], group=4, maps=1, pads=[3, 1, 0, 2]),
    transposed(PICTURE, 3, 4, strides=[2, 2], auto_pad="SAME_UPPER"),
    transposed(PICTURE, 3, 4, strides=[2, 2], auto_pad="SAME_LOWER"),
    transposed(PICTURE, 3, 3, strides=[2, 2], output_shape=[14, 10]),
    transposed(VOLUME, 3, 2, 3, strides=[2, 1, 2], group=2, pads=[1, 0, 1, 0, 1, 1]),
    single(
        "DeformConv",
        PICTURE,
        floats(6, 2, 3, 2),
        floats(2, 24, 4, 4),
        floats(6),
        floats(2, 12, 4, 4),
        group=2,
        offset_group=2,
        strides=[2, 1],
        dilations=[1, 2],
        pads=[1, 0, 1, 0],
    ),
    single("Col2Im", floats(2, 12, 12), i64(5, 6), i64(2, 3), strides=[2, 1], dilations=[2, 1], pads=[1, 0, 1, 0]),
]

POOLS = [
    *(
        single(
            "AveragePool",
            PICTURE,
            kernel_shape=[3, 2],
            strides=[2, 3],
            pads=[1, 1, 0, 1],
            ceil_mode=ceil,
            count_include_pad=padding,
        )
        for ceil in (0, 1)
        for padding in (0, 1)
    ),
    single("AveragePool", LINE, kernel_shape=[3], dilations=[2], pads=[2, 1]),
    *(
        single(
            "MaxPool",
            x,
            outputs=2,
            kernel_shape=[2] * (x.ndim - 2),
            strides=[2] * (x.ndim - 2),
            ceil_mode=1,
            pads=[1] * (2 * x.ndim - 4),
            storage_order=order,
        )
        for x in (LINE, PICTURE, VOLUME)
        for order in (0, 1)
    ),
    single("MaxPool", integers(-3, 0, 1, 2, 5, 5, dtype=np.int8), outputs=2, kernel_shape=[2, 2], dilations=[2, 1]),
    single("MaxPool", EMPTY, outputs=2, kernel_shape=[2, 2]),
    single(
        "MaxUnpool",
        floats(1, 1, 2, 2),
        i64(1, 3, 11, 18).reshape(1, 1, 2, 2),
        i64(1, 1, 5, 5),
        kernel_shape=[2, 2],
        strides=[2, 2],
    ),
    single("LpPool", PICTURE, kernel_shape=[3, 2], p=3, pads=[1, 0, 1, 1], strides=[2, 2], ceil_mode=1),
    single("GlobalLpPool", VOLUME, p=1),
    single("GlobalMaxPool", LINE),
    *(
        single(
            "RoiAlign",
            PICTURE,
            REGIONS,
            i64(0, 1, 1, 0),
            opset=opset,
            output_height=2,
            output_width=3,
            sampling_ratio=ratio,
            spatial_scale=0.8,
        )
        for opset in (10, 16)
        for ratio in (0, 2)
    ),
    single("RoiAlign", PICTURE, REGIONS[:0], i64()),
    single("MaxRoiPool", PICTURE, np.c_[f32(0, 1, 1, 0), REGIONS], pooled_shape=[2, 3], spatial_scale=0.8),
]

RESIZES = [
    *(
        single("Resize", PICTURE, None, f32(1, 1, 1.7, 0.6), mode=mode, coordinate_transformation_mode=coordinates)
        for mode in ("linear", "cubic")
        for coordinates in COORDINATES
    ),
    *(
        single(
            "Resize",
            PICTURE,
            None,
            None,
            i64(2, 4, 14, 3),
            nearest_mode=rounding,
            coordinate_transformation_mode=coordinates,
        )
        for rounding in ROUNDINGS
        for coordinates in COORDINATES[2:]
    ),
    *(single("Resize", PICTURE, None, None, i64(2, 4, 3, 9), mode=mode, antialias=1) for mode in ("linear", "cubic")),
    *(single("Resize", PICTURE, f32(1, 1, 0.6, 2.5), opset=10, mode=mode) for mode in ("nearest", "linear")),
    single(
        "Resize",
        PICTURE,
        NO_SCALES,
        NO_SCALES,
        i64(2, 4, 5, 8),
        opset=11,
        coordinate_transformation_mode="tf_half_pixel_for_nn",
        nearest_mode="floor",
    ),
    single("Resize", integers(0, 255, 1, 2, 3, 4, dtype=np.uint8), None, f32(1, 2, 3, 1.5)),
    single("Resize", floats(2, 10), None, f32(1, 0.7), mode="linear"),
    single("Resize", VOLUME, None, f32(1, 1, 2, 2, 2), mode="linear"),
    single("Upsample", PICTURE, opset=7, scales=[1.0, 1.0, 2.0, 3.0], mode="linear"),
    single("Upsample", PICTURE, f32(1, 1, 2, 1.5), opset=9),
]

NORMS = [
    *(single(op, PICTURE, opset=11, axis=2) for op in ("Softmax", "LogSoftmax", "Hardmax")),
    single("Softmax", floats(3, 0)),
    single("BatchNormalization", LINE, *(floats(4, 9, seed=i) ** 2 for i in range(4)), opset=7, spatial=0),
    single("BatchNormalization", floats(5, 4), *(floats(4, seed=i) ** 2 for i in range(4))),
    single("InstanceNormalization", VOLUME, floats(4), floats(4, seed=1)),
    single("GroupNormalization", PICTURE, floats(4), floats(4, seed=1), num_groups=2),
    single("LayerNormalization", PICTURE, floats(7, 6), outputs=3, axis=2),
    single("SimplifiedLayerNormalization", LINE, floats(9), outputs=2),
    single("LpNormalization", np.zeros((2, 3), np.float32), axis=0),
    single("LRN", PICTURE, size=7, alpha=0.5, bias=2.0),
    network(
        [
            helper.make_node("Conv", ["x", "w"], ["c"]),
            helper.make_node("InstanceNormalization", ["c", "s", "s"], ["y"]),
            helper.make_node("GroupNormalization", ["c", "s", "s"], ["z"], num_groups=3),
        ],
        {"x": PICTURE, "w": Fixed(floats(6, 4, 3, 3)), "s": Fixed(floats(6))},
        ["y", "z"],
    ),
]

SAMPLERS = [
    single(
        "GridSample",
        x,
        1.5 * floats(len(x), *(3,) * (x.ndim - 2), x.ndim - 2),
        mode=mode,
        padding_mode=padding,
        align_corners=corners,
    )
    for (x, mode), padding, corners in itertools.product(
        [(PICTURE, "nearest"), (PICTURE, "linear"), (PICTURE, "cubic"), (VOLUME, "linear")],
        ["zeros", "border", "reflection"],
        [0, 1],
    )
]


@pytest.mark.parametrize("case", CONVOLUTIONS + POOLS + RESIZES + NORMS + SAMPLERS, ids=label)
def test_like_onnx_runtime(check, case):
    check(case, atol=2e-5)


@pytest.mark.parametrize(
    "case",
    [
        single("Conv", floats(1, 2, 5, dtype=np.float64), floats(3, 2, 2, dtype=np.float64)),
        single("GroupNormalization", PICTURE, floats(4), floats(4, seed=1), num_groups=4),
        single("MeanVarianceNormalization", PICTURE, opset=29, axes=[-1], epsilon=0.5),
        single("Resize", integers(0, 255, 1, 1, 4, 4, dtype=np.uint8), None, f32(1, 1, 1.8, 1.3), mode="cubic"),
        single("Resize", EMPTY, None, f32(1, 1, 2, 2)),
        single("GridSample", LINE, floats(2, 5, 1), mode="cubic"),
    ],
    ids=label,
)
def test_like_the_reference(check, case):
    check(case, reference, atol=2e-5)


@pytest.mark.parametrize("target", [(None, i64(6)), (f32(0.3),)], ids=["sizes", "scales"])
def test_nearest_breaks_ties_as_asked(check, target):
    case = single("Resize", np.arange(20, dtype=np.float32), None, *target, nearest_mode="round_prefer_ceil")
    check(case, [f32(1, 5, 8, 11, 15, 18)])


def after_convolution(*nodes, **constants):
    """The nodes read "c", which is channels-last in kiln, and end with "y"."""
    values = {name: Fixed(array) for name, array in {"w": floats(12, 4, 1, 1), **constants}.items()}
    return network([helper.make_node("Conv", ["x", "w"], ["c"]), *nodes], {"x": PICTURE, **values}, ["y"])


@pytest.mark.parametrize(
    "grouped", [(2, 3, -1), (2, 1, -1), (2, 12, -1), (2, 8, -1), (1, 4, -1), (2, 2, 9, -1)], ids=str
)
def test_instance_norm_between_reshapes(check, grouped):
    nodes = [
        helper.make_node("Reshape", ["c", "grouped"], ["rows"]),
        helper.make_node("InstanceNormalization", ["rows", "scale", "bias"], ["normal"]),
        helper.make_node("Reshape", ["normal", "shape"], ["y"]),
    ]
    affine = {"scale": floats(grouped[1]), "bias": floats(grouped[1], seed=1)}
    check(after_convolution(*nodes, grouped=i64(*grouped), shape=i64(2, 12, 7, 6), **affine), atol=1e-5)


@pytest.mark.parametrize(
    "case",
    [
        after_convolution(helper.make_node("GroupNormalization", ["c", "s", "s"], ["y"], num_groups=4), s=floats(12)),
        after_convolution(helper.make_node("Resize", ["c", "", "s"], ["y"], mode="linear"), s=f32(1, 1, 1.5, 7)),
        transposed(PICTURE, 4, 3, maps=1, group=4, strides=[2, 3], pads=[1, 0, 1, 2]),
        transposed(LINE, 3, maps=1, group=4, dilations=[2]),
        single("Conv", PICTURE, floats(5, 4, 3, 3), dilations=[7, 3], pads=[7, 3, 7, 3]),
        single("Conv", PICTURE, Fixed(floats(5, 4, 9, 13)), strides=[9, 1], pads=[1, 12, 1, 0]),
        single("MaxPool", floats(2, 3, 9, 37), kernel_shape=[3, 2], strides=[2, 2], pads=[1, 1, 1, 0], ceil_mode=1),
        single("AveragePool", floats(2, 3, 41), kernel_shape=[4], strides=[3], pads=[3, 1]),
        single("AveragePool", floats(1, 3, 5, 29), kernel_shape=[3, 3], pads=[1, 1, 1, 1], count_include_pad=1),
        single("Resize", floats(1, 3, 23, 67), None, Fixed(f32(1, 1, 0.7, 0.61)), mode="cubic"),
        single("Softmax", 9 * floats(8209, 3), axis=0),
    ],
    ids=label,
)
def test_layouts_and_sizes_with_a_way_of_their_own(check, case):
    check(case, atol=1e-5)


def test_ceil_mode_does_not_count_beyond_the_padding(check):
    x = np.arange(1, 17, dtype=np.float32).reshape(1, 1, 4, 4)
    case = single("AveragePool", x, kernel_shape=[3, 3], strides=[2, 2], pads=[1] * 4, ceil_mode=1, count_include_pad=1)
    check(case, [f32(14 / 9, 30 / 9, 2, 57 / 9, 11, 6, 4.5, 7.5, 4).reshape(1, 1, 3, 3)])


def test_zero_padding_is_seen_by_max_pooling(check):
    nodes = [
        helper.make_node("Pad", ["x", "pads"], ["padded"]),
        helper.make_node("MaxPool", ["padded"], ["y"], kernel_shape=[3, 3], strides=[3, 3]),
    ]
    values = {"x": -np.ones((1, 1, 4, 4), np.float32), "pads": Fixed(i64(0, 0, 1, 1, 0, 0, 1, 1))}
    check(network(nodes, values, ["y"]), [np.zeros((1, 1, 2, 2), np.float32)])


def test_half_precision_statistics_do_not_overflow(check):
    signs = (np.indices((1, 1, 16, 16)).sum(0) % 2 * 2 - 1).astype(np.float16)
    check(single("InstanceNormalization", 512 * signs, np.float16([1]), np.float16([0])), [signs])


@pytest.mark.parametrize("padding", ["zeros", "border", "reflection"])
@pytest.mark.parametrize("mode", ["nearest", "linear", "cubic"])
@pytest.mark.parametrize("channels", [1, 3, 19])
def test_grids_of_many_points(check, channels, mode, padding):
    """On the CPU, few channels are read where they lie, in either order, and many are rearranged."""
    x, grid = floats(3, channels, 5, 7), 0.8 * floats(3, 13, 11, 2)
    check(single("GridSample", x, grid, mode=mode, padding_mode=padding), atol=2e-5)
    nodes = [
        helper.make_node("Transpose", ["x"], ["planes"], perm=[0, 3, 1, 2]),
        helper.make_node("GridSample", ["planes", "grid"], ["y"], mode=mode, padding_mode=padding, align_corners=1),
    ]
    check(network(nodes, {"x": floats(3, 5, 7, channels), "grid": grid}, ["y"]), atol=2e-5)


def test_grid_positions_may_be_anything(check):
    grid = f32(np.nan, 0, np.inf, -np.inf, 1e30, 0).reshape(1, 1, 3, 2)
    check(single("GridSample", PICTURE[:1], grid), [np.zeros((1, 4, 1, 3), np.float32)])


@pytest.mark.parametrize(
    ("case", "message"),
    [
        (single("Conv", PICTURE, floats(2, 3, 3, 3)), "W expects 3"),
        (single("Conv", PICTURE, floats(2, 4, 8, 3)), "less than the kernel's span"),
        (single("Conv", PICTURE, floats(2, 4, 3, 3), strides=[0, 1]), "strides[0] = 0"),
        (single("Conv", PICTURE, floats(2, 4, 3, 3), dilations=[2**62, 1]), "dilations[0]"),
        (single("Conv", PICTURE, floats(2, 4, 3, 3), group=0), "group = 0"),
        (transposed(LINE, 3, pads=[9, 9]), "would have size -7"),
        (transposed(LINE, 3, strides=[2**31 - 1]), "would have size"),
        (single("MaxPool", PICTURE, kernel_shape=[2]), "must have rank 3"),
        (single("MaxUnpool", floats(1, 1, 1), i64(2).reshape(1, 1, 1), kernel_shape=[2]), "out of range"),
        (single("Resize", PICTURE, None, f32(1, 1, np.nan, 1)), "scale nan"),
        (single("Resize", PICTURE, None, f32(1, 1, 2, 2), i64(2, 4, 3, 3)), "exactly one of"),
        (single("Resize", EMPTY, None, None, i64(1, 4, 3, 3)), "size 0 cannot be resized"),
        (single("BatchNormalization", PICTURE, *[floats(3)] * 4), "must have 4"),
        (single("Dropout", PICTURE, np.float32(0.5), np.True_), "training_mode"),
        (single("RoiAlign", PICTURE, REGIONS, i64(0, 1, 2, 0)), "in picture 2"),
        (single("RoiAlign", PICTURE, REGIONS * 1e20, i64(0, 1, 1, 0)), "samples"),
        (single("Col2Im", floats(1, 4, 5), i64(3, 3), i64(2, 2)), "4 blocks of 4"),
    ],
    ids=label,
)
def test_refused(refused, case, message):
    refused(case, message)


@pytest.mark.parametrize("samples", [0, 1, 3])
def test_regions_beyond_the_edges(check, samples):
    regions = np.sort(floats(9, 2, 2) * 9 + 6, axis=1).reshape(9, 4)
    attributes = {"output_height": 3, "output_width": 5, "sampling_ratio": samples}
    check(single("RoiAlign", floats(2, 19, 11, 13), regions, np.arange(9) % 2, **attributes), atol=1e-5)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("mode", ["avg", "max"])
def test_regions_of_each_type_and_mode(check, dtype, mode):
    regions = np.sort(floats(7, 2, 2, dtype=dtype) * 7 + 6, axis=1).reshape(7, 4)
    picture, attributes = floats(2, 11, 9, 13, dtype=dtype), {"output_height": 3, "output_width": 2, "mode": mode}
    check(single("RoiAlign", picture, regions, np.arange(7) % 2, **attributes), reference, atol=1e-5)


def test_largest_pixels_of_regions_beyond_the_edges(check):
    regions = np.sort(floats(9, 2, 2) * 9 + 6, axis=1).reshape(9, 4)
    check(
        single("MaxRoiPool", floats(2, 19, 11, 13), np.c_[np.float32(np.arange(9) % 2), regions], pooled_shape=[3, 4])
    )


def test_samples_outside_ignore_an_infinite_border(check):
    picture = np.full((1, 2, 3, 3), np.inf, np.float32)
    check(single("GridSample", picture, np.full((1, 1, 2, 2), 3, np.float32)), [np.zeros((1, 2, 1, 2), np.float32)])
