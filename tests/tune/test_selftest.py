"""`kiln selftest`, with kernels that are broken on purpose."""

import json

import pytest


def selftest(kiln, *options, status=0, env=None):
    report = json.loads(kiln("selftest", "--json", *options, status=status, env=env).stdout)
    return {result["name"]: result for result in report["results"]}


def test_the_cpu_passes_and_its_main_kernels_are_timed(kiln):
    results = selftest(kiln, "--device", "cpu", "--only", "attention")
    assert {result["status"] for result in results.values()} == {"ok"}
    assert all(result["checked"] > 0 for result in results.values())
    assert any(result.get("gflops", 0) > 0 for result in results.values())
    assert "1 passed, 0 failed" in kiln("selftest", "--device", "cpu", "--only", "built-in").stdout


@pytest.mark.slow
def test_every_family_passes(kiln, device):
    assert len(selftest(kiln, "--device", device, "--limit", 600)) > 20


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("wrong", "wrong"),
        ("crash", "crashed"),
        ("lose", "failed"),
        pytest.param("hang", "hung", marks=pytest.mark.slow),
    ],
)
def test_a_broken_kernel_costs_only_its_own_line(kiln, faulty_vulkan, tmp_path, fault, status):
    env = faulty_vulkan | {"FAULT_faulty": fault, "FAULTY_ONCE": tmp_path / "broken"}
    limit = 20 if fault == "hang" else 600
    results = selftest(kiln, "--device", "faulty", "--only", "gather", "--limit", limit, status=1, env=env)
    assert {name: result["status"] for name, result in results.items()} == {"gather": status, "gather_vector": "ok"}
    assert results["gather"]["kernel"] == "gather"


def test_wrong_requests_are_named(kiln):
    assert "no such back end" in kiln("selftest", "--device", "metal", status=1).stderr
    assert 'holds "nothing"' in kiln("selftest", "--device", "cpu", "--only", "nothing", status=1).stderr
