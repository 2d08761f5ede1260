"""bench/gpu, with scripts in place of kiln's programs."""

import json
import subprocess
import sys
from pathlib import Path

BENCH = Path(__file__).resolve().parents[2] / "bench/gpu"
KILN = """#!/bin/sh
echo '[{"id": "vulkan:0", "name": "Mock", "driver": "1", "software": true}]'
"""
KERNELS = """#!/bin/sh
[ $# = 0 ] && exec printf 'trial\\tconv/row\\t%s\\n' first hanging wrong last
shift
for number; do
    [ $number = 1 ] && sleep 600
    [ $number = 2 ] && echo "WRONG element 7" && exit 1
    echo "passed $number"
done
"""


def test_a_hanging_kernel_is_reported_and_the_rest_go_on(tmp_path):
    for name, text in (("kiln", KILN), ("gpu_kernels", KERNELS)):
        (tmp_path / name).write_text(text)
        (tmp_path / name).chmod(0o755)
    command = [sys.executable, BENCH, "kernels", "--small", "--limit", "1", "--build", tmp_path, "--work", tmp_path]
    assert subprocess.run(command, timeout=120, check=False).returncode == 1

    verdicts = json.loads((tmp_path / "report.json").read_text())["results"]["kernels"]["vulkan:0"]["verdicts"]
    errors = [verdicts[str(number)].get("error") for number in range(4)]
    assert errors == [None, "no result in 5 s", "exit status 1", None]
    report = (tmp_path / "report.md").read_text()
    assert "hanging on conv/row (trial 1) | no result" in report
    assert "| vulkan:0 (software) | last | 1 of 1 | 1 of 1 | 0 |" in report
    assert "WRONG element 7" in report
