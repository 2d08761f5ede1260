"""libonnxruntime.so, as programs that were built for ONNX Runtime meet it.

KILN_TEST_ONNXRUNTIME_HEADERS  the folder with onnxruntime_c_api.h, which .ci/onnxruntime installs
"""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
import pytest

HERE = Path(__file__).parent
BINDING = HERE.parents[1] / "bindings/onnxruntime"

GRAPHS = {
    "sums": """sums (float[rows, 2] a, float[rows, 2] b) => (float[rows, columns] y, float[rows, 2] sum)
               { sum = Add(a, b) y = Relu(sum) }""",
    "loop": """g (float times) => (float count) <float zero = {0}, bool yes = {1}, int64[2] size = {256, 256}> {
                 count = Loop("", yes, zero) <body = body (int64 i, bool go, float n) => (bool on, float next) {
                   square = Expand(n, size) product = MatMul(square, square) top = ReduceMax<keepdims = 0>(product)
                   nothing = Mul(top, zero) one = Exp(nothing) next = Add(n, one) on = Less(next, times) }> }""",
    "defaults": """g (float[1] x, float[1] scale = {2}, float[1] shift = {1}) => (float[1] y)
                   { scaled = Mul(x, scale) y = Add(scaled, shift) }""",
    "strings": "g (string[n] x) => (string[m] twice) { twice = Concat<axis = 0>(x, x) }",
    "int4": """g (int4[3] x) => (float[3] wide, int4[3] negated)
               { wide = Cast<to = 1>(x) minus = Neg(wide) negated = Cast<to = 22>(minus) }""",
    "sequence": """g (seq(float[n]) items, float[m] last, optional(float[1]) maybe)
                   => (seq(float[k]) longer, bool present)
                   { longer = SequenceInsert(items, last) present = OptionalHasElement(maybe) }""",
    "zipmap": """g (float[n, 3] x) => (seq(map(string, float[])) maps)
                 { maps = ai.onnx.ml.ZipMap<classlabels_strings = ["dog", "ant", "cat"]>(x) }""",
    "external": "g (float[1] x) => (float[64] y) { y = Mul(x, weights) }",
}
HEADER = """<ir_version: 10, opset_import: ["": 21, "ai.onnx.ml": 1], producer_name: "a test", domain: "org.example",
             model_version: 7, doc_string: "It adds.", metadata_props: ["rate": "16000"]>"""


def run(*command, status=0, env=None, **options):
    result = subprocess.run(
        list(map(str, command)), env=os.environ | (env or {}), capture_output=True, text=True, timeout=600, **options
    )
    assert result.returncode == status, result.stdout + result.stderr
    return result


@pytest.fixture(scope="module")
def folder(program):
    return program.parent / "onnxruntime"


@pytest.fixture(scope="module")
def sanitizers(program):
    """The compiler's flags for those that the library was built with."""
    names = re.search("^KILN_SANITIZE:.*=(.*)", (program.parent / "CMakeCache.txt").read_text(), re.M)[1]
    return [f"-fsanitize={names}", "-fno-sanitize-recover=all"] if names else []


@pytest.fixture(scope="module")
def headers():
    if not (path := os.environ.get("KILN_TEST_ONNXRUNTIME_HEADERS")):
        pytest.skip("for want of ONNX Runtime's headers, which .ci/onnxruntime installs")
    return Path(path).absolute()


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    folder = tmp_path_factory.mktemp("models")
    parsed = {name: onnx.parser.parse_model(HEADER + graph) for name, graph in GRAPHS.items()}
    parsed["sums"].graph.doc_string = "Two nodes."
    parsed["sums"].graph.input[0].type.tensor_type.shape.dim[0].denotation = "DATA_BATCH"
    external = parsed.pop("external")
    external.graph.initializer.append(onnx.numpy_helper.from_array(np.arange(64, dtype=np.float32), "weights"))
    (folder / "elsewhere").mkdir()
    onnx.save(
        external,
        folder / "elsewhere/external.onnx",
        save_as_external_data=True,
        location="weights.bin",
        size_threshold=0,
    )
    for name, model in parsed.items():
        onnx.save(model, folder / f"{name}.onnx")
    return folder


# The interface


def test_slots_have_the_headers_positions_and_types(headers):
    run("c++", "-std=c++17", "-fsyntax-only", "-I", headers, "-I", BINDING, HERE / "slots.cpp")


def test_constants_and_structs_are_the_headers(headers, tmp_path):
    own = re.sub(r"/\*.*?\*/", "", (BINDING / "types.h").read_text(), flags=re.S)
    theirs = "".join(path.read_text() for path in headers.glob("onnxruntime_*.h"))
    facts = []
    for name, body in re.findall(r"typedef enum (\w+) {(.*?)}", own, re.S):
        facts += [f"sizeof({name})", *(word for word in re.findall(r"[A-Z]\w+", body) if word in theirs)]
    for name, body in re.findall(r"typedef struct (\w+) {(.*?)}", own, re.S):
        fields = re.findall(r"\(\*(\w+)\)|(\w+);", body)
        facts += [f"offsetof({name}, {a or b}) * 100 + sizeof((({name} *)0)->{a or b})" for a, b in fields]
    assert len(facts) > 60
    lines = "".join(f'printf("%s %ld\\n", "{fact}", (long)({fact}));' for fact in facts)
    (tmp_path / "facts.c").write_text(f"#include <stddef.h>\n#include <stdio.h>\nint main(void) {{ {lines} }}")
    printed = []
    for header in (BINDING / "types.h", headers / "onnxruntime_c_api.h"):
        run("cc", "-include", header, "facts.c", "-o", "facts", cwd=tmp_path)
        printed.append(run(tmp_path / "facts").stdout.splitlines())
    assert printed[0] == printed[1]


TABLE = """
#include "types.h"
#include <stdio.h>
#include <stdlib.h>
const OrtApiBase *OrtGetApiBase(void);
typedef void *(*slot)(void *);
/* Prints the newest version, and the message of each slot whose position is an argument. */
int main(int argc, char **argv) {
    uint32_t version = 0;
    while (OrtGetApiBase()->GetApi(version + 1)) version++;
    printf("%u %s\\n", version, OrtGetApiBase()->GetVersionString());
    const slot *slots = (const slot *)OrtGetApiBase()->GetApi(version);
    for (int i = 1; i < argc; i++) {
        void *status = slots[atoi(argv[i])](NULL);
        puts(slots[2](status));
        slots[93](status);
    }
}
"""


@pytest.fixture
def link(tmp_path, sanitizers):
    """Links that program to a stand-in for a release of ONNX Runtime, which is then removed."""

    def build(release, soname):
        (tmp_path / "table.c").write_text(TABLE)
        (tmp_path / "release.c").write_text("void OrtGetApiBase(void) {}")
        (tmp_path / "release.map").write_text(f"VERS_{release} {{ global: OrtGetApiBase; }};")
        options = f"-Wl,--version-script=release.map,-soname={soname}"
        run("cc", "-shared", "-fPIC", "release.c", options, "-o", "release.so", cwd=tmp_path)
        run(
            "cc", *sanitizers, "-I", BINDING, "table.c", "release.so", "-Wl,-rpath,$ORIGIN", "-o", "table", cwd=tmp_path
        )
        (tmp_path / "release.so").unlink()
        return tmp_path / "table"

    return build


@pytest.mark.parametrize(
    "release, soname",
    [("1.17.1", "libonnxruntime.so.1.17.1"), ("1.24.4", "libonnxruntime.so.1"), ("1.28.2", "libonnxruntime.so")],
)
def test_loads_under_each_releases_name(link, folder, release, soname):
    result = run(link(release, soname), env={"LD_LIBRARY_PATH": str(folder)})
    assert (result.stdout, result.stderr) == ("32 1.32.0\n", "")


def test_a_copy_of_the_one_file_loads(link, folder, tmp_path):
    shutil.copy(folder / "libonnxruntime.so", tmp_path)
    assert run(link("1.32.0", "libonnxruntime.so")).stdout == "32 1.32.0\n"


def test_each_refusal_names_its_function(link, folder):
    slots = re.findall(r"^([A-Z_]+)\((?:[^,)]*, )??(\w+)[,)]", (BINDING / "slots.h").read_text(), re.M)
    refused = {position: name for position, (kind, name) in enumerate(slots) if kind == "REFUSED"}
    result = run(link("1.32.0", "libonnxruntime.so.1"), *refused, env={"LD_LIBRARY_PATH": str(folder)})
    assert len(slots) == 429
    assert [line.split(" is not implemented")[0] for line in result.stdout.splitlines()[1:]] == list(refused.values())


# A C++ program


@pytest.fixture(scope="module")
def client(headers, folder, sanitizers, models, tmp_path_factory):
    built = tmp_path_factory.mktemp("client")
    command = ["c++", "-std=c++17", "-Wall", "-Werror", *sanitizers, "-isystem", headers, HERE / "client.cpp"]
    run(*command, "-L", folder, "-lonnxruntime", "-pthread", "-o", built / "client")

    def run_client(*arguments, library=folder, status=0, **settings):
        settings = {"LD_LIBRARY_PATH": str(library), "KILN_CACHE": str(built / "cache"), "KILN_DEVICE": ""} | settings
        return run(built / "client", *arguments, status=status, env=settings, cwd=models).stdout

    return run_client


def test_client_passes(client, models):
    assert client().endswith("passed on kiln\n")
    for profile in models.glob("profile_*.json"):
        assert {event["cat"] for event in json.loads(profile.read_text())} == {"Node", "Session"}


def test_client_passes_on_onnx_runtime_too(client, tmp_path):
    real = next(Path(onnxruntime.__file__).parent.glob("capi/libonnxruntime.so.*"))
    (tmp_path / "libonnxruntime.so.1").symlink_to(real)
    assert client(library=tmp_path, ASAN_OPTIONS="detect_leaks=0").endswith("passed on ONNX Runtime\n")


def test_the_default_device_is_the_cpu(client):
    assert "client: the session runs on cpu\n" in client("none")


def test_the_setting_chooses_any_device(client, device):
    for provider in ("none", "CUDA_V1"):
        assert f"the session runs on {device}" in client(provider, KILN_DEVICE=device)


def test_a_provider_chooses_its_back_end(client, device):
    name = {"cpu": "CPU", "cuda": "CUDA", "vulkan": "Vulkan", "opencl": "OpenCL"}[device]
    assert f"the session runs on {device}" in client(name)


def test_an_absent_device_is_an_error(client):
    assert "CUDAExecutionProvider is not available" in client("CUDA_V1", status=1, CUDA_VISIBLE_DEVICES="")
    assert "vulkan:99" in client("none", status=1, KILN_DEVICE="vulkan:99")
