"""Ctrl-C while kernels are compiled, checked or timed."""

import json
import signal
import subprocess


def heed_ctrl_c():
    """A shell starts its background jobs with SIGINT ignored, which kiln respects."""
    signal.signal(signal.SIGINT, signal.SIG_DFL)


def test_ctrl_c_ends_tuning_and_leaves_no_mark_against_a_kernel(kiln, program, built_model, device, tmp_path):
    cache = tmp_path / "kiln.cache"
    command = [program, "tune", built_model("compact") / "model.onnx", "--shape", "1x3x96x96", "--cache", cache]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen([*command, "--device", device], preexec_fn=heed_ctrl_c, **pipes) as process:
        assert b"tuning kernels" in process.stderr.readline()
        process.send_signal(signal.SIGINT)
        assert b"trials" not in process.communicate(timeout=600)[0]
    assert process.returncode == -signal.SIGINT
    assert not any(entry["faults"] for entry in json.loads(kiln("cache", "list", cache, "--json").stdout)["devices"])
