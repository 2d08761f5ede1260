"""Weights beyond the 128 MiB that Vulkan promises a kernel can reach."""

import json

import numpy as np
import pytest
from cases import Fixed, floats, i64, network, save
from onnx import helper

WORDS, WIDTH = 70001, 500


@pytest.mark.slow
def test_a_large_table_stays_on_the_device(kiln, need_device, tmp_path):
    table = np.random.default_rng(0).standard_normal((WORDS, WIDTH), np.float32)
    ids, shares = i64(0, 35000, 35001, WORDS - 1, -1, -WORDS), floats(2, WORDS)
    nodes = [
        helper.make_node("Gather", ["table", "ids"], ["rows"]),
        helper.make_node("Gemm", ["rows", "table"], ["scores"], transB=1),
        helper.make_node("MatMul", ["shares", "table"], ["blend"]),
    ]
    case = network(nodes, {"ids": ids, "shares": shares, "table": Fixed(table)}, ["rows", "scores", "blend"])
    expected = [table[ids], table[ids] @ table.T, shares @ table]
    options = "--device", need_device("vulkan"), "--tune", "off", "--max-error", 1e-4
    limits = {"KILN_DEVICE_LIMITS": "minimum"}

    save(tmp_path, case, expected)
    report = json.loads(kiln("check", tmp_path, *options, "--json", env=limits).stdout)
    assert report["cases"][0]["host_steps"] == 0
    for outside in (WORDS, -WORDS - 1):
        case.inputs["ids"][0] = outside
        save(tmp_path, case, expected)
        assert "out of range" in kiln("check", tmp_path, *options, env=limits, status=1).stdout
