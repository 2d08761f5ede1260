"""Lowerings on data that breaks shortcuts: NaN, infinities, empty tensors and very large ones."""

import cases
import numpy as np
import pytest
from cases import Fixed, floats, i64, integers, label, reference, runtime, single


def spoiled(*shape, value=np.nan):
    x = floats(*shape)
    x.flat[[0, x.size // 2 + 1]] = value
    return x


def transposed(x, *kernel, **attributes):
    return single("ConvTranspose", x, Fixed(floats(x.shape[1], 3, *kernel)), Fixed(floats(3)), **attributes)


LOCAL = [
    transposed(spoiled(1, 4, 6, 7), 3, 3, strides=[2, 2]),
    transposed(spoiled(1, 4, 9, value=np.inf), 3, strides=[2], dilations=[2]),
    transposed(spoiled(1, 4, 5, 5), 1, 2, strides=[3, 3]),
    single("Col2Im", spoiled(1, 4, 9), Fixed(i64(4, 4)), Fixed(i64(2, 2))),
    single("Col2Im", spoiled(1, 4, 4, value=-np.inf), Fixed(i64(5, 5)), Fixed(i64(2, 2)), strides=[3, 3]),
]


@pytest.mark.parametrize("case", LOCAL, ids=label)
def test_nan_and_infinity_reach_only_the_outputs_that_read_them(check, case):
    assert 0 < np.isfinite(runtime(case)[0]).mean() < 1
    check(case, atol=1e-5)


def test_lrn_of_an_infinity(check):
    x = floats(1, 7, 2, 2)
    x[0, 1] = np.inf
    sums = np.stack([(x[:, max(c - 1, 0) : c + 2] ** 2).sum(1) for c in range(7)], 1)
    with np.errstate(invalid="ignore"):
        check(single("LRN", x, size=3), [x / (1 + 1e-4 / 3 * sums) ** 0.75])


def test_antialiasing_reads_only_under_its_filter(check):
    x = floats(1, 1, 1, 25)
    case = single("Resize", x, None, None, Fixed(i64(1, 1, 1, 10)), mode="linear", antialias=1)
    (expected,) = runtime(case)
    x[..., 11] = np.nan
    expected[..., np.abs((np.arange(10) + 0.5) * 2.5 - 11.5) < 2.5] = np.nan
    check(case, [expected], atol=1e-5)


@pytest.mark.parametrize("mode", ["SAME_UPPER", "SAME_LOWER"])
@pytest.mark.parametrize(("size", "stride"), [(1, 2), (1, 3), (2, 5), (3, 2)])
def test_same_padding_of_a_transposed_convolution(check, mode, size, stride):
    check(transposed(floats(1, 2, 5), size, strides=[stride], auto_pad=mode), reference, atol=1e-5)


@pytest.mark.parametrize("empty", [(0,), (0, 0), (0, 4), (0, 7, 0)])
def test_an_empty_tensor_joins_any_other(check, empty):
    x, nothing = floats(3, 4), np.zeros(empty, np.float32)
    check(single("Concat", nothing, x, nothing, x, axis=0), [np.concatenate([x, x])])


@pytest.mark.parametrize(
    ("op", "dtype", "axes", "function"),
    [
        ("ReduceMax", np.uint8, (0, 1), np.max),
        ("ReduceMin", np.int8, (1,), np.min),
        ("ReduceMean", np.float16, (0,), lambda x, axes: x.mean(axes, np.float32)),
        ("ArgMax", np.uint8, 1, np.argmax),
    ],
)
def test_a_reduction_needs_little_memory_beside_its_input(kiln, tmp_path, op, dtype, axes, function):
    """20 million elements would take 80 MB in 32 bits."""
    x = np.resize(integers(1, 100, 70001, dtype=np.int8), (5003, 4001)).astype(dtype)
    x[-1, -1], x[-2, 0] = 101, 0
    arrays, attributes = ([x], {"axis": axes}) if op == "ArgMax" else ([x, Fixed(i64(*axes))], {})
    expected = function(x, axes).astype(np.int64 if op == "ArgMax" else dtype)
    cases.save(tmp_path, single(op, *arrays, keepdims=0, **attributes), [expected])
    kiln("check", tmp_path, "--device", "cpu", "--rtol", 1e-3, env={"KILN_MEMORY_LIMIT_MB": 24 + (x.nbytes >> 20)})
