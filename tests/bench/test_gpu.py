"""bench/gpu, with a script in kiln's place."""

import json
import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

BENCH = Path(__file__).resolve().parents[2] / "bench/gpu"
# Its family conv_broken crashes whatever uses it. With a file `hang` beside it, timing starts a child and never ends.
KILN = """#!/bin/sh
here=$(dirname "$0")
echo "$1 $KILN_DISABLE_KERNELS" >>"$here/calls"
case "$* " in
devices*) echo '[{"id": "opencl:0", "name": "Mock", "driver": "1", "software": true}]' ;;
selftest*)
    echo '{"failed": 1, "results": [
        {"name": "conv_broken", "status": "crashed", "checked": 0, "kernel": "conv_broken 4"},
        {"name": "conv_sound", "status": "ok", "checked": 2}]}'
    exit 1 ;;
*"--device cpu"*) for last; do :; done; touch "$last/output_0.npy" ;;
*)
    [ "$KILN_DISABLE_KERNELS" = conv_broken ] || kill -SEGV $$
    if [ -e "$here/hang" ]; then sleep 600 & echo $! >"$here/pid" && mv "$here/pid" "$here/sleeper"; wait; fi
    for last; do :; done; touch "$last" ;;
esac
"""


@pytest.fixture
def command(tmp_path):
    (tmp_path / "kiln").write_text(KILN)
    (tmp_path / "kiln").chmod(0o755)
    folders = ["--build", tmp_path, "--work", tmp_path / "work", "--out", tmp_path / "out"]
    return [sys.executable, BENCH, "tune", "--small", "--limit", "300", *folders]


def results(tmp_path):
    return json.loads((tmp_path / "out/report.json").read_text())


def is_running(pid):
    status = Path(f"/proc/{pid}/stat")
    return status.exists() and status.read_text().split()[2] != "Z"


def wait_for(condition):
    end = time.monotonic() + 300
    while not condition():
        assert time.monotonic() < end
        time.sleep(0.05)


def test_a_killed_run_leaves_a_report_and_no_child_and_the_next_goes_on(command, tmp_path):
    (tmp_path / "hang").touch()
    with subprocess.Popen(command) as process:
        wait_for((tmp_path / "sleeper").exists)
        process.send_signal(signal.SIGKILL)
    wait_for(lambda: not is_running(int((tmp_path / "sleeper").read_text())))
    report = (tmp_path / "out/report.md").read_text()
    assert "Left out on opencl:0, as broken:** conv_broken" in report
    assert "crashed: conv_broken 4" in report
    assert results(tmp_path)["pending"] == ["tune: compact-23x19 opencl:0"]

    ended = subprocess.run([*command, "--deadline", "4"], capture_output=True, text=True, timeout=200, check=False)
    assert "the deadline has come" in ended.stdout
    assert results(tmp_path)["pending"] == ["tune: compact-23x19 opencl:0"]

    (tmp_path / "hang").unlink()
    assert subprocess.run(command, timeout=600, check=False).returncode == 1  # for the broken family
    assert results(tmp_path)["pending"] == []
    assert "error" not in results(tmp_path)["results"]["tune"]["compact-23x19 opencl:0"]
    assert (tmp_path / "calls").read_text().count("selftest") == 1
    assert {file.name for file in (tmp_path / "out").iterdir()} == {
        "report.md",
        "report.json",
        "kernels.cache",
        "log.txt",
    }
