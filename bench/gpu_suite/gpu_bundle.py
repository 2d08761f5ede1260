"""Makes the folder that bench/gpu runs from on a host with no network, and finds kiln in that folder or in a build."""

import json
import lzma
import os
import platform
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from pathlib import Path

from gpu_cases import ROOT

LIMIT_MIB = 60
PYTHONS = ("3.10", "3.11", "3.12", "3.13", "3.14")
WHEELS = ("ncnn", "onnx", "protobuf", "ml_dtypes")  # PyTorch brings what else they need
SCRIPTS = ("bench/gpu", "bench/gpu_suite/*.py", "docs/gpu-benchmark.md", "tools/models/*.py")
LIBC = re.compile(r"lib(c|m|dl|rt|pthread)\.so")
# The host's own are preferred, since its drivers may need newer ones.
SPARE = re.compile(r"libstdc\+\+|libgcc_s")
# Opened at run time, so ldd does not list them; and a GPU's host often lacks them.
OPENED = {"libEGL.so.1": ("libegl1", "NVIDIA's Vulkan"), "libOpenCL.so.1": ("ocl-icd-libopencl1", "OpenCL")}
BUNDLED = (ROOT / "wheels").is_dir()


def dependencies(files: list[Path], environment: dict[str, str] | None = None) -> str:
    listing = subprocess.run(["ldd", *files], env=environment, capture_output=True, text=True, check=False)
    return listing.stdout + listing.stderr


def copy_stripped(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    subprocess.run(["strip", "--strip-unneeded", "-o", target, source], check=True)


def find_opened_libraries() -> list[Path]:
    known = subprocess.run(["/sbin/ldconfig", "-p"], capture_output=True, text=True, check=True).stdout
    found = []
    for name, (package, user) in OPENED.items():
        found += [Path(path) for path in re.findall(rf"=> (\S+/{re.escape(name)})$", known, re.MULTILINE)[:1]]
        if not found or found[-1].name != name:
            print(f"warning: no {name} to carry (Debian: {package}); {user} needs one on the host")
    return found


def copy_binaries(build: Path, target: Path) -> None:
    programs, modules = [build / "kiln"], sorted(build.glob("kiln[_-]*.so"))
    opened = find_opened_libraries()
    listing = dependencies(programs + modules + opened)
    if "not found" in listing:
        raise SystemExit(f"a library is missing:\n{listing}")
    libraries = {file.name: file for file in modules + opened}
    # Of two versions the newer is kept: a shaderc from conda-forge needs its own libstdc++.
    found = re.findall(r"^\s*(\S+) => (.+) \(0x", listing, re.MULTILINE)
    for name, path in sorted(found, key=lambda entry: Path(entry[1]).resolve().name):
        if not LIBC.match(name):
            libraries[name] = Path(path)
    for file in programs:
        copy_stripped(file, target / "bin" / file.name)
    for name, file in libraries.items():
        copy_stripped(file, target / ("lib/spare" if SPARE.match(name) else "lib") / name)


def pack_wheels(wheels: list[Path], target: Path) -> None:
    """A folder for each, without test data and debugging symbols. A package's builds for different versions of Python
    are much alike, so they follow each other in one stream with a long window."""
    filters = [{"id": lzma.FILTER_LZMA2, "preset": 3, "dict_size": 64 << 20}]
    with lzma.open(target, "wb", filters=filters) as stream, tarfile.open(fileobj=stream, mode="w|") as archive:
        for wheel in sorted(wheels):
            with zipfile.ZipFile(wheel) as files:
                for name in (name for name in files.namelist() if "/test/" not in name and not name.endswith("/")):
                    file = files.extract(name, wheel.with_suffix(""))
                    if name.startswith("ml_dtypes/") and name.endswith(".so"):
                        subprocess.run(["strip", "--strip-debug", file], check=True)
                    archive.add(file, f"{wheel.stem}/{name}")


def fetch_wheels(pythons: list[str], target: Path) -> None:
    """index.json lists the wheels for each version of Python."""
    tags = ["manylinux2014", *(f"manylinux_2_{minor}" for minor in range(17, 29))]
    options = ["--quiet", "--no-deps", "--only-binary=:all:", *(f"--platform={t}_{platform.machine()}" for t in tags)]
    target.mkdir()
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        for python in pythons:
            command = [sys.executable, "-m", "pip", "download", *options, f"--python-version={python}"]
            subprocess.run([*command, f"--dest={folder / python}", *WHEELS], check=True)
        pack_wheels(list({wheel.name: wheel for wheel in folder.glob("*/*.whl")}.values()), target / "all.tar.xz")
        index = {python: [wheel.stem for wheel in (folder / python).glob("*.whl")] for python in pythons}
    (target / "index.json").write_text(json.dumps(index))


def unpack_wheels(wanted: list[str], target: Path) -> None:
    with tarfile.open(ROOT / "wheels/all.tar.xz", "r|xz") as archive:
        for member in archive:
            wheel, name = member.name.split("/", 1)
            if wheel in wanted and (contents := archive.extractfile(member)):
                (target / name).parent.mkdir(parents=True, exist_ok=True)
                (target / name).write_bytes(contents.read())


def make_bundle(build: Path, target: Path, pythons: list[str]) -> None:
    if target.exists() and any(target.iterdir()):
        raise SystemExit(f"{target} is not empty: remove it, or name another --bundle")
    copy_binaries(build, target)
    for file in (file for pattern in SCRIPTS for file in ROOT.glob(pattern)):
        (target / file.parent.relative_to(ROOT)).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target / file.relative_to(ROOT))
    fetch_wheels(pythons, target / "wheels")
    size = sum(file.stat().st_size for file in target.rglob("*") if file.is_file()) / 2**20
    print(f"{target}: {size:.1f} MiB, for Python {', '.join(pythons)}")
    if size >= LIMIT_MIB:
        raise SystemExit(f"that is over the limit of {LIMIT_MIB} MiB")


def python_environment(work: Path) -> dict[str, str]:
    """For the scripts that build models and run ncnn. The wheels are unpacked on first use."""
    paths = [ROOT / "tools/models"]
    if BUNDLED:
        index, running = json.loads((ROOT / "wheels/index.json").read_text()), "{}.{}".format(*sys.version_info)
        if running not in index:
            print(f"warning: the bundle has no wheels for Python {running}, so the host's own onnx and ncnn are used")
        paths.append(work / f"python{running}")
        if running in index and not paths[-1].exists():
            unpack_wheels(index[running], work / "unpacking")
            (work / "unpacking").rename(paths[-1])
    return prepend(dict(os.environ), "PYTHONPATH", *paths)


def prepend(environment: dict[str, str], name: str, *paths: Path) -> dict[str, str]:
    return environment | {name: ":".join(filter(None, [*map(str, paths), environment.get(name)]))}


def device_environment(environment: dict[str, str]) -> dict[str, str]:
    """For kiln and ncnn. PyTorch never sees the bundle's libraries."""
    container = Path("/usr/local/nvidia/share")  # where GPU containers mount the driver's manifests
    if container.is_dir():
        environment = prepend(
            {"XDG_DATA_DIRS": "/usr/local/share:/usr/share"} | environment, "XDG_DATA_DIRS", container
        )
        environment.setdefault(
            "__EGL_VENDOR_LIBRARY_DIRS", f"{container}/glvnd/egl_vendor.d:/usr/share/glvnd/egl_vendor.d"
        )
    if not any(Path("/etc/OpenCL/vendors").glob("*.icd")):
        environment = {"OCL_ICD_VENDORS": "libnvidia-opencl.so.1"} | environment
    if not BUNDLED:
        return environment
    environment = prepend(prepend(environment, "LD_LIBRARY_PATH", ROOT / "lib"), "KILN_BACKEND_PATH", ROOT / "lib")
    if "not found" in dependencies([ROOT / "bin/kiln", *(ROOT / "lib").glob("kiln*.so")], environment):
        return prepend(environment, "LD_LIBRARY_PATH", ROOT / "lib/spare")
    return environment
