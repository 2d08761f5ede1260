"""What the tests of the `kiln` program share: the program, the devices to test on, and the test data.

KILN_PROGRAM       the program (build/kiln); one for Windows is run under Wine
KILN_TEST_DEVICES  the devices to test on (cpu,vulkan,opencl,cuda); an absent one is a skip
KILN_TEST_REQUIRE  those whose absence is a failure
KILN_TEST_DATA     the folder of models and suites that are not part of the project (../shared)
KILN_TEST_ALL      1 adds the slow tests
"""

import fcntl
import json
import os
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parent.parent
PROGRAM = Path(os.environ.get("KILN_PROGRAM") or ROOT / "build/kiln").resolve()
ON_WINDOWS = PROGRAM.suffix == ".exe"
DEVICES = (os.environ.get("KILN_TEST_DEVICES") or "cpu,vulkan,opencl,cuda").split(",")
DATA = Path(os.environ.get("KILN_TEST_DATA") or ROOT.parent / "shared").resolve()
EVERYTHING = os.environ.get("KILN_TEST_ALL", "0") not in ("", "0")


def pytest_ignore_collect(collection_path):
    return (collection_path == ROOT / "tests/windows" and not ON_WINDOWS) or None


def pytest_runtest_setup(item):
    if ON_WINDOWS and item.get_closest_marker("posix"):
        pytest.skip("for want of POSIX")


def pytest_collection_modifyitems(config, items):
    if not EVERYTHING:
        config.hook.pytest_deselected(items=[item for item in items if item.get_closest_marker("slow")])
        items[:] = [item for item in items if not item.get_closest_marker("slow")]


@pytest.fixture(scope="session")
def everything():
    return EVERYTHING


@pytest.fixture(scope="session")
def program():
    return PROGRAM


@pytest.fixture(scope="session")
def kiln(tmp_path_factory):
    """Runs the program, with a cache of the tests' own, and checks its exit status unless that is None."""
    settings = {"KILN_CACHE": str(tmp_path_factory.mktemp("cache") / "kiln.cache")}
    for sanitizer in ("ASAN_OPTIONS", "UBSAN_OPTIONS"):  # a finding must not pass for an expected failure
        settings[sanitizer] = f"{os.environ.get(sanitizer, '')}:exitcode=70"

    def run(*arguments, status=0, env=None, timeout=3600 if EVERYTHING else 600, **options):
        result = subprocess.run(
            [*["wine"] * ON_WINDOWS, PROGRAM, *map(str, arguments)],
            env={**os.environ, **settings, **{name: str(value) for name, value in (env or {}).items()}},
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
            check=False,
            **options,
        )
        assert result.returncode in ((0, 1, 2) if status is None else (status,)), result.stdout + result.stderr
        return result

    return run


@pytest.fixture(scope="session")
def need_device(kiln):
    """Skips the test, or fails it, if a device is absent."""
    listing = kiln("devices", "--json")
    ids = [entry["id"] for entry in json.loads(listing.stdout)]

    def need(name):
        if name not in DEVICES:
            pytest.skip(f"{name} is not in KILN_TEST_DEVICES")
        if not any(name in (id, id.split(":")[0]) for id in ids):
            reason = next((line for line in listing.stderr.splitlines() if name in line), f"{name} is absent")
            (pytest.fail if name in os.environ.get("KILN_TEST_REQUIRE", "").split(",") else pytest.skip)(reason)
        return name

    return need


@pytest.fixture(params=DEVICES)
def device(request, need_device):
    """Runs a test once on each device."""
    return need_device(request.param)


@pytest.fixture
def sample(device):
    """The --shard of many cases that a device has time for. A GPU back end must compile kernels for each."""
    return "1/1" if EVERYTHING else {"cpu": "1/1", "vulkan": "1/15"}.get(device, "1/60")


@pytest.fixture(scope="session")
def data():
    """Gives a path in the test data, or skips the test for want of it."""

    def find(relative):
        if not (DATA / relative).exists():
            pytest.skip(f"for want of {DATA / relative}")
        return DATA / relative

    return find


@pytest.fixture(scope="session")
def store(program):
    """For what is slow to make. It lasts between runs."""
    folder = program.parent / "test-models"
    folder.mkdir(exist_ok=True)
    return folder


@pytest.fixture(scope="session")
def built_model(store):
    """Gives the test-data folder of a model that tools/models/make_large.py builds."""

    def build(name):
        command = [sys.executable, ROOT / "tools/models/make_large.py", store, name]
        subprocess.run(command, env={**os.environ, "OPENBLAS_NUM_THREADS": "1"}, check=True)  # its idle threads spin
        return store / name

    return build


@pytest.fixture(scope="session")
def suite(data, store):
    archive = data("suites/onnx-1.21.0.tar.xz")
    with open(store / "suite.state", "a+") as state:
        fcntl.flock(state, fcntl.LOCK_EX)  # tests may run in parallel
        state.seek(0)
        if not state.read():
            subprocess.run(["tar", "-xf", archive, "-C", store], check=True)
            state.write("unpacked")
    return store / "onnx-1.21.0"
