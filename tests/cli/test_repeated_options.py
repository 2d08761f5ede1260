"""An option that is given twice."""

import pytest


@pytest.mark.parametrize(
    "arguments",
    [
        ("upscale", "-i", "a", "--input", "b", "-o", "c"),
        ("upscale", "-i", "a", "-o", "c", "-s", "2", "-s3"),
        ("run", "m.onnx", "-o", "a", "-o", "b"),
        ("bench", "m.onnx", "--runs", "1", "--runs=2"),
        ("check", "a", "--rtol", "1", "--rtol", "2"),
    ],
)
def test_second_value_is_wrong_usage(kiln, arguments):
    assert "is given twice" in kiln(*arguments, status=2).stderr


def test_setting_is_replaced_with_a_warning(kiln):
    said = kiln("bench", "absent.onnx", "--tune", "off", "--tune", "off", "--tune", "full", status=1).stderr
    assert said.count("twice") == 1
    assert '"full" replaces "off"' in said
