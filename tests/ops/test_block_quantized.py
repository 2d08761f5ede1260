"""MatMulNBits and GatherBlockQuantized, whose weights stay packed."""

import os

import numpy as np
import pytest
from cases import Fixed, floats, integers, single

MICROSOFT = "com.microsoft"
N = 53


def random_bytes(*shape):
    return integers(0, 256, *shape, dtype=np.uint8)


def unpacked(packed, bits):
    halves = np.stack([packed & 15, packed >> 4], -1).reshape(*packed.shape[:-1], -1)
    return (packed if bits == 8 else halves).astype(np.float64)


def rounded_to_int8(x, block):
    k = x.shape[-1]
    padded = np.pad(x.reshape(-1, k), [(0, 0), (0, -k % block)])
    blocks = padded.reshape(-1, block)
    peak = np.abs(blocks).max(1, keepdims=True)
    steps = np.rint(blocks * (np.float32(127) / np.where(peak, peak, 1)))
    return (steps * (peak / 127)).reshape(padded.shape)[:, :k].reshape(x.shape)


def product(x, block, bits=4, zeros=None, level=0):
    """A case, and its result. The first columns' scales are bfloat16 numbers, which the CPU stores in half the room."""
    k = x.shape[-1]
    blocks = -(-k // block)
    packed, scales = random_bytes(N, blocks, block * bits // 8), floats(N, blocks) / 2**bits / 3
    scales[:32] = (scales[:32].view(np.uint32) & 0xFFFF0000).view(np.float32)
    scales = scales.astype(x.dtype)
    stored, zero = None, np.full((N, blocks), 2 ** (bits - 1))
    if zeros == "packed":
        stored = random_bytes(N, -(-blocks * bits // 8))
        zero = unpacked(stored, bits)[:, :blocks]
    if zeros == "floats":
        stored = zero = (zero + floats(N, blocks)).astype(x.dtype)
    weights = ((unpacked(packed, bits) - zero[..., None]) * scales[..., None]).reshape(N, -1)[:, :k]
    attributes = {"K": k, "N": N, "bits": bits, "block_size": block, "accuracy_level": level, "domain": MICROSOFT}
    case = single("MatMulNBits", x, Fixed(packed), Fixed(scales), zeros and Fixed(stored), **attributes)
    return case, [((rounded_to_int8(x, block) if level == 4 else x) @ weights.T).astype(x.dtype)]


FORMS = [
    (rows, k, block, bits, zeros)
    for i, rows in enumerate([(), (1,), (2, 2), (5,), (3, 23), (0,)])
    for j, (k, block) in enumerate([(32, 32), (300, 32), (641, 64), (700, 512), (80, 16)])
    for bits, zeros in [(4, None), (4, ("packed", "floats")[(i + j) % 2]), (8, (None, "packed", "floats")[(i + j) % 3])]
]


@pytest.mark.parametrize(("rows", "k", "block", "bits", "zeros"), FORMS, ids=str)
def test_product_in_floats(check, rows, k, block, bits, zeros):
    check(*product(floats(*rows, k), block, bits, zeros), atol=5e-5)


def test_product_in_half_precision(check):
    check(*product(floats(3, 96).astype(np.float16), 32, zeros="packed"), rtol=2e-3, atol=2e-3)


on_the_cpu = pytest.mark.parametrize("run_check", ["cpu"], indirect=True)


@on_the_cpu
@pytest.mark.parametrize(("rows", "k", "block", "bits", "zeros"), [form for form in FORMS if form[2] > 16], ids=str)
def test_product_in_integers(check, rows, k, block, bits, zeros):
    check(*product(floats(*rows, k), block, bits, zeros, level=4), atol=5e-5)


@on_the_cpu
@pytest.mark.parametrize("isa", ["baseline", "avx2", "avx2-vnni", "avx512", None])
@pytest.mark.parametrize("bits", [4, 8])
def test_integer_sums_do_not_overflow(check, monkeypatch, isa, bits):
    """The rows are the largest inputs, zeros, and ordinary ones with an outlier."""
    if isa and os.uname().machine != "x86_64":
        pytest.skip("for x86-64")
    monkeypatch.setenv("KILN_CPU_ISA", isa or os.environ.get("KILN_CPU_ISA", ""))
    x = floats(7, 256)
    x[0], x[1], x[2], x[3, 40] = 1, -1, 0, 300
    check(*product(x, 64, bits, "packed", level=4), atol=2e-4)


@on_the_cpu
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_integers_keep_what_is_not_finite_to_its_row(check, value):
    x = floats(5, 64)
    case, (wanted,) = product(x, 32, level=4)
    x[1, 37], wanted[1] = value, np.nan
    check(case, [wanted], atol=5e-5)


@on_the_cpu
def test_integers_are_rounded_as_onnx_runtime_rounds_them(check):
    check(product(floats(9, 128), 32, level=4)[0], atol=5e-5)


@pytest.mark.parametrize("zeros", [False, True])
def test_lookup(check, zeros):
    packed, scales, stored, indices = (
        random_bytes(9, 32),
        floats(9, 4),
        random_bytes(9, 2),
        np.int64([[8, 0, -2], [3, 3, 1]]),
    )
    zero = unpacked(stored, 4) if zeros else 8
    table = ((unpacked(packed, 4).reshape(9, 4, 16).T - np.transpose(zero)) * scales.T).T.reshape(9, 64)
    inputs = [Fixed(packed), indices, Fixed(scales), Fixed(stored) if zeros else None]
    check(single("GatherBlockQuantized", *inputs, block_size=16, domain=MICROSOFT), [np.float32(table[indices])])
