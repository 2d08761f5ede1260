"""`kiln pull`, against servers on loopback that misbehave to order."""

import ctypes
import hashlib
import http.server
import io
import json
import os
import pty
import resource
import ssl
import subprocess
import threading
import time
import zipfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from urllib.parse import unquote, urlsplit

import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper
from PIL import Image

ROOT = Path(__file__).parents[2]
MODEL = (ROOT / "models/builtin-x4.onnx").read_bytes()
CUT = 10_000


def sha256(contents):
    return hashlib.sha256(contents).hexdigest()


class Handler(http.server.BaseHTTPRequestHandler):
    """Serves `files`. Each request takes the next of `faults`, which is a reply's code or a word."""

    def do_GET(self):
        server = self.server
        server.requests.append((self.path, self.headers))
        fault = server.faults.pop(0) if server.faults else None
        body = server.files.get(unquote(urlsplit(self.path).path), 404)
        if isinstance(fault, int) or isinstance(body, int):
            return self.send_error(fault or body)
        if isinstance(body, str):
            return self.reply(302, {"Location": body}, b"")
        tag = f'"{sha256(body)}"'
        headers, start = {"ETag": tag} if server.tagged else {}, 0
        if (
            "Range" in self.headers
            and fault != "no ranges"
            and (self.headers["If-Range"] == tag or fault == "careless")
        ):
            start = int(self.headers["Range"][len("bytes=") : -1]) + (fault == "wrong range")
            if start >= len(body):
                return self.send_error(416)
            headers["Content-Range"] = f"bytes {start}-{len(body) - 1}/{len(body)}"
        return self.reply(206 if start else 200, headers, body[start:], fault)

    def reply(self, code, headers, body, fault=None):
        self.send_response(code)
        for name, value in {**headers, "Content-Length": len(body)}.items():
            self.send_header(name, str(value))
        self.end_headers()
        self.wfile.write(body[:CUT])
        if fault == "hold":
            self.server.release.wait(60)
        if fault != "cut":
            self.wfile.write(body[CUT:])

    def log_message(self, *_):
        pass


@pytest.fixture
def serve():
    servers = []

    def start(context=None):
        server = http.server.ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        if context:
            server.socket = context.wrap_socket(server.socket, server_side=True)
        server.files, server.faults, server.requests, server.tagged = {"/m.onnx": MODEL}, [], [], True
        server.release = threading.Event()
        server.handle_error = lambda *_: None  # clients hang up on purpose
        server.url = f"http{'s' * bool(context)}://127.0.0.1:{server.server_port}"
        server.model = f"{server.url}/m.onnx"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        servers.append(server)
        return server

    yield start
    for server in servers:
        server.release.set()
        server.shutdown()
        server.server_close()


@pytest.fixture
def server(serve):
    return serve()


@pytest.fixture
def store(tmp_path, monkeypatch):
    for name in [name for name in os.environ if name.lower().endswith("_proxy") or name.startswith("HF_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("KILN_MODELS", str(tmp_path / "store"))
    return tmp_path / "store"


@pytest.fixture
def pull(kiln, store):
    return lambda *arguments, **options: Path(kiln("pull", *arguments, **options).stdout.rstrip("\n"))


@pytest.fixture
def refusal(kiln, store):
    """The message of a pull that fails, and places nothing."""

    def run(*arguments, **options):
        message = kiln("pull", *arguments, status=1, **options).stderr
        assert not list(store.glob("[!.]*"))
        return message

    return run


def ranges(server):
    return [headers["Range"] for _, headers in server.requests]


def wait_for_part(store):
    for _ in range(3000):
        if any(part.stat().st_size == CUT for part in store.glob(".partial/*/files/*")):
            return
        time.sleep(0.01)
    pytest.fail("nothing arrived")


def with_weights(*locations):
    """A model that sums its input and a tensor from each location; the last is a Constant in a branch."""
    tensors = []
    for i, location in enumerate(locations):
        tensors.append(
            TensorProto(name=f"w{i}", data_type=TensorProto.FLOAT, dims=[4], data_location=TensorProto.EXTERNAL)
        )
        tensors[-1].external_data.add(key="location", value=location)
    x, y, z = (helper.make_tensor_value_info(name, TensorProto.FLOAT, [4]) for name in "xyz")
    branch = helper.make_graph([helper.make_node("Constant", [], ["z"], value=tensors.pop())], "branch", [], [z])
    nodes = [
        helper.make_node("If", ["yes"], ["inner"], then_branch=branch, else_branch=branch),
        helper.make_node("Sum", ["x", "inner", *(tensor.name for tensor in tensors)], ["y"]),
    ]
    graph = helper.make_graph(nodes, "sum", [x], [y], [*tensors, onnx.numpy_helper.from_array(np.array(True), "yes")])
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", 17)]).SerializeToString()


def test_a_stored_model_needs_no_network(kiln, pull, server, store):
    path = pull(server.model, "--sha256", sha256(MODEL).upper())
    assert path.read_bytes() == MODEL
    assert path.parent.parent == store
    again = kiln("pull", server.model, "--json", "--sha256", sha256(MODEL))
    assert (json.loads(again.stdout), again.stderr) == ({"path": str(path)}, "")
    assert "remove that folder" in kiln("pull", server.model, "--sha256", "0" * 64, status=1).stderr
    assert len(server.requests) == 1
    path.unlink()
    assert pull(server.model).read_bytes() == MODEL


def test_libcurl_is_loaded_only_to_download(kiln, server, store):
    assert "libcurl" in kiln("pull", server.model, env={"LD_DEBUG": "files"}).stderr
    assert "libcurl" not in kiln("info", server.model, env={"LD_DEBUG": "files"}).stderr


def test_the_default_folder(pull, server, tmp_path):
    settings = {"KILN_MODELS": "", "XDG_DATA_HOME": "", "HOME": tmp_path}
    assert pull(server.model, env=settings).parents[1] == tmp_path / ".local/share/kiln/models"
    assert pull(server.model, env=settings | {"XDG_DATA_HOME": tmp_path}).parents[1] == tmp_path / "kiln/models"
    assert pull(server.model, "--folder", tmp_path / "a/b").parents[1] == tmp_path / "a/b"


def test_retries_resume_and_go_on_while_they_gain(pull, server):
    server.faults = ["cut", "cut", "cut", 503]
    assert pull(server.model, "--attempts", 3).read_bytes() == MODEL
    assert ranges(server) == [None, *(f"bytes={n * (CUT - 1)}-" for n in (1, 2, 3, 3))]


@pytest.mark.parametrize("fault", ["no ranges", "wrong range", "untagged"])
def test_servers_that_cannot_resume(pull, server, fault):
    server.faults, server.tagged = ["cut", fault], fault != "untagged"
    assert pull(server.model).read_bytes() == MODEL


@pytest.mark.parametrize(("fault", "size"), [(None, 3 * CUT), ("careless", 3 * CUT), ("careless", 10)])
def test_two_versions_are_never_joined(pull, refusal, server, fault, size):
    server.files["/file"], server.faults = b"a" * 2 * CUT, ["cut", fault]
    refusal(f"{server.url}/file", "--attempts", 1)
    server.files["/file"] = b"b" * size
    assert pull(f"{server.url}/file").read_bytes() == b"b" * size


@pytest.mark.parametrize(("code", "requests"), [(404, 1), (403, 1), (429, 2), (500, 2)])
def test_only_transient_faults_are_retried(refusal, server, code, requests):
    server.faults = [code] * 9
    message = refusal(server.model.replace("//", "//me:secret@") + "?key=secret", "--attempts", 2)
    assert f"HTTP {code}" in message
    assert "secret" not in message
    assert len(server.requests) == requests


def zipped():
    with zipfile.ZipFile(buffer := io.BytesIO(), "w") as archive:
        archive.writestr("net/data.pkl", MODEL)
    return buffer.getvalue()


def safetensors():
    header = json.dumps({"w": {"dtype": "U8", "shape": [len(MODEL)], "data_offsets": [0, len(MODEL)]}}).encode()
    return len(header).to_bytes(8, "little") + header + MODEL


BAD_DOWNLOADS = {
    "page": (b"\n<!DOCTYPE html><p>Sign in", MODEL, "web page"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", MODEL, "Git LFS"),
    "empty": (b"", MODEL, "empty"),
    "cut ONNX": (MODEL[:CUT], MODEL, "damaged"),
    "cut zip": (zipped()[:CUT], zipped(), "truncated"),
    "cut safetensors": (safetensors()[:CUT], safetensors(), "truncated"),
}


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        *[(kind, name) for kind in BAD_DOWNLOADS for name in ("download", "get.php", "m.pth")],
        *[(kind, "m.onnx") for kind in ("page", "empty", "cut ONNX")],
        ("page", "tokenizer.json"),
    ],
)
def test_wrong_contents_are_not_kept(pull, refusal, server, kind, name):
    bad, good, cause = BAD_DOWNLOADS[kind]
    server.files[f"/{name}"] = bad
    assert cause in refusal(f"{server.url}/{name}?id=1")
    server.files[f"/{name}"] = good
    for _ in range(2):
        assert pull(f"{server.url}/{name}?id=1").read_bytes() == good
    assert ranges(server) == [None, None]


def test_a_wrong_hash_is_not_kept(pull, refusal, server):
    assert sha256(MODEL) in refusal(server.model, "--sha256", "0" * 64)
    assert pull(server.model).read_bytes() == MODEL
    assert ranges(server) == [None, None]


@pytest.mark.parametrize("kind", BAD_DOWNLOADS)
def test_a_bad_download_that_is_already_stored_is_replaced(pull, server, kind):
    bad, good, _ = BAD_DOWNLOADS[kind]
    server.files["/download"] = good
    path = pull(f"{server.url}/download")
    path.write_bytes(bad)
    path.with_name("notes.txt").write_text("mine")
    assert pull(f"{server.url}/download").read_bytes() == good
    assert path.with_name("notes.txt").read_text() == "mine"


def test_what_may_be_an_error_message_is_fetched_again(pull, server):
    address, message = f"{server.url}/download", b'{"error": "quota exceeded"}'
    server.files["/download"] = message
    pull(address)
    server.faults = [503]
    assert pull(address).read_bytes() == message
    assert pull(address, "--sha256", sha256(message)).read_bytes() == message
    server.files["/download"] = MODEL
    assert pull(address).read_bytes() == MODEL
    assert len(server.requests) == 3


@pytest.mark.parametrize(("name", "body"), [("config.json", b"{}"), ("net.xml", b"<?xml ?>"), ("voices.bin", bytes(9))])
def test_other_files_are_kept(pull, server, name, body):
    server.files[f"/{name}"] = body
    for _ in range(2):
        assert pull(f"{server.url}/{name}").read_bytes() == body
    assert len(server.requests) == 1


def test_a_web_page_is_not_taken_for_weights(refusal, server):
    server.files = {"/m.onnx": with_weights("w.bin"), "/w.bin": b"<html>Sign in, and then try again</html>"}
    assert "web page" in refusal(server.model)


def test_a_full_disk(pull, refusal, server):
    assert "too large" in refusal(
        server.model, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (CUT, CUT))
    )
    assert pull(server.model).read_bytes() == MODEL


def test_a_killed_pull_is_resumed(program, pull, server, store):
    server.faults = ["hold"]
    with subprocess.Popen([program, "pull", "-q", server.model]) as process:
        wait_for_part(store)
        process.kill()
    assert not list(store.glob("[!.]*"))
    assert pull(server.model).read_bytes() == MODEL
    assert ranges(server) == [None, f"bytes={CUT - 1}-"]


def test_processes_share_one_download(program, pull, server, store):
    server.faults = ["hold"]
    with ThreadPoolExecutor() as pool:
        first = pool.submit(pull, server.model)
        wait_for_part(store)
        second = subprocess.Popen(
            [program, "pull", server.model], stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True
        )
        assert "pulling" in second.stderr.readline()  # it is waiting for the lock
        server.release.set()
        assert second.communicate()[0] == f"{first.result()}\n"
    assert first.result().read_bytes() == MODEL
    assert len(server.requests) == 1


def test_a_terminal_shows_progress(program, server, store):
    server.faults = ["hold"]
    screen, terminal = pty.openpty()
    with subprocess.Popen([program, "pull", server.model], stdout=subprocess.DEVNULL, stderr=terminal):
        os.close(terminal)
        shown = b""
        while b"%" not in shown:
            shown += os.read(screen, 1000)
        server.release.set()
    os.close(screen)
    assert f"of {len(MODEL) / 1e6:.1f} MB, {100 * CUT / len(MODEL):.0f}%" in shown.decode()


@pytest.mark.skipif("LSAN_OPTIONS" in os.environ, reason="Python cannot load a sanitised library")
def test_the_caller_may_cancel(program, server, store):
    progress = ctypes.CFUNCTYPE(ctypes.c_bool, ctypes.c_void_p, ctypes.c_char_p, ctypes.c_uint64, ctypes.c_uint64)

    class Options(ctypes.Structure):
        _fields_ = (
            ("texts", ctypes.c_char_p * 2),
            ("attempts", ctypes.c_int),
            ("progress", progress),
            ("user", ctypes.c_void_p),
        )

    library, path = ctypes.CDLL(program.parent / "libkiln_pull.so"), ctypes.create_string_buffer(4096)
    options, cancelled = Options(progress=progress(lambda user, file, done, total: done < CUT)), 8
    assert library.kiln_pull(server.model.encode(), ctypes.byref(options), path, None) == cancelled
    assert library.kiln_pull(server.model.encode(), None, path, None) == 0
    assert Path(path.value.decode()).read_bytes() == MODEL
    assert ranges(server)[1]


def test_external_weights_come_too(kiln, refusal, server, tmp_path):
    server.files = {
        "/a/m n.onnx": with_weights("w.bin", "./w.bin", "sub/é #?%41.bin"),
        "/a/w.bin": np.float32([1, 2, 3, 4]).tobytes(),
    }
    assert 'weights, "sub/é #?%41.bin"' in refusal(f"{server.url}/a/m n.onnx?raw=1")
    server.files["/a/sub/é #?%41.bin"] = np.float32([10] * 4).tobytes()
    server.requests.clear()
    np.save(tmp_path / "x.npy", np.float32([100] * 4))
    kiln("run", f"{server.url}/a/m n.onnx?raw=1", "-i", tmp_path / "x.npy", "-o", tmp_path, "--device", "cpu")
    assert np.load(tmp_path / "output_0.npy").tolist() == [112, 114, 116, 118]
    assert [path.endswith("?raw=1") for path, _ in server.requests] == [True] * 3


@pytest.mark.parametrize("options", [(), ("--saveExternalData",)], ids=["inside", "outside"])
def test_an_mnn_models_weights_come_too(kiln, refusal, server, tmp_path, monkeypatch, options):
    monkeypatch.syspath_prepend(ROOT / "tests/import/mnn")
    peer = pytest.importorskip("mnn_peer", reason="for want of the MNN package")
    assert peer.convert(ROOT / "models/builtin-x4.onnx", tmp_path / "m.mnn", *options)
    server.files = {f"/{path.name}": path.read_bytes() for path in tmp_path.glob("m.mnn*") if path.stat().st_size}
    if options:
        server.faults = [None, "cut"]
        assert "m.mnn.weight" in refusal(f"{server.url}/m.mnn", "--attempts", 1)
    kiln("info", f"{server.url}/m.mnn")
    assert {path for path, _ in server.requests} == ({"/m.mnn", "/m.mnn.weight"} if options else {"/m.mnn"})


@pytest.mark.parametrize(
    "location", ["../w", "a/../../../../../w", "{}/w", ".", "w\0x", "w" * 5000], ids=lambda text: ascii(text[:20])
)
def test_names_stay_in_the_folder(refusal, server, tmp_path, location):
    server.files["/m.onnx"] = with_weights(location.format(tmp_path))
    assert any(cause in refusal(server.model) for cause in ("within the model's folder", "a file's name"))
    assert {path for path, _ in server.requests} == {"/m.onnx"}
    assert not list(tmp_path.rglob("w"))


def test_upscale_takes_an_ncnn_address(kiln, data, server, store, tmp_path):
    param = data("models/upscalers/realesr-animevideov3-x2.param")
    server.files = {"/n.param": param.read_bytes(), "/n.bin": param.with_suffix(".bin").read_bytes()}
    for model, output in ((param, "local.png"), (f"{server.url}/n.param", "pulled.png")):
        kiln(
            "upscale",
            "-i",
            data("images/awkward/clean.png"),
            "-o",
            tmp_path / output,
            "-m",
            model,
            "--device",
            "cpu",
            "--tune",
            "off",
        )
    from_file, pulled = (Image.open(tmp_path / name).tobytes() for name in ("local.png", "pulled.png"))
    assert from_file == pulled


def test_the_token_goes_to_the_hub_alone(pull, refusal, serve):
    hub, other = serve(), serve()
    settings = {"HF_ENDPOINT": hub.url, "HF_TOKEN": "secret\n"}
    hub.faults = [401]
    assert "HF_TOKEN" in refusal("hf://me/net/a/m.onnx", env=settings)
    hub.files["/me/net/resolve/main/a/m.onnx"] = "/m.onnx"
    hub.files["/me/net/resolve/v2/m.onnx"] = other.model.replace("127.0.0.1", "localhost")
    hub.files["/me/net/resolve/v3/m.onnx"] = other.model
    for source in ("hf://me/net/a/m.onnx", "hf://me/net@v2/m.onnx", "hf://me/net@v3/m.onnx", other.model):
        assert pull(source, env=settings).read_bytes() == MODEL
    assert [headers["Authorization"] for _, headers in hub.requests] == ["Bearer secret"] * 5
    assert [headers["Authorization"] for _, headers in other.requests] == [None] * 3


def test_proxies(pull, serve):
    proxy, origin = serve(), serve()
    pull(origin.model, env={"http_proxy": proxy.url})
    pull(f"{origin.model}?direct", env={"http_proxy": proxy.url, "no_proxy": "127.0.0.1"})
    assert [path for path, _ in proxy.requests + origin.requests] == [origin.model, "/m.onnx?direct"]


def test_https_is_verified_and_never_left(pull, refusal, serve, tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test -addext subjectAltName=IP:127.0.0.1"
    subprocess.run([*request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    secure, plain, trust = serve(context), serve(), {"CURL_CA_BUNDLE": certificate}
    assert "certificate" in refusal(secure.model)
    secure.files |= {"/plain.onnx": plain.model, "/file.onnx": certificate.as_uri(), "/loop.onnx": "/loop.onnx"}
    for name, cause in (("plain", "http"), ("file", "file"), ("loop", "redirects")):
        assert cause in refusal(f"{secure.url}/{name}.onnx", env=trust).split('": ', 1)[1]
    assert not plain.requests
    assert pull(secure.model, env=trust).read_bytes() == MODEL


def test_wrong_sources(kiln, refusal, server):
    assert "--list" in refusal("no-such-name")
    assert "hf://OWNER" in refusal("hf://me/net", env={"HF_ENDPOINT": server.url})
    assert "names no file" in refusal(f"{server.url}/")
    assert "within the model's folder" in refusal(f"{server.url}/%2e%2e")
    assert "64 hexadecimal" in refusal(server.model, "--sha256", "abc")
    kiln("pull", status=2)
    assert not server.requests


def test_well_known_names_are_pinned_to_the_real_files(kiln, data):
    files = {
        sha256(path.read_bytes()): path for ending in ("onnx", "param") for path in data("models").rglob(f"*.{ending}")
    }
    known = json.loads(kiln("pull", "--list", "--json").stdout)
    assert known[0]["name"].startswith("realesr")
    for model in known:
        path = files[model["sha256"]]
        assert model["address"].endswith(path.suffix)
        assert model["weights_sha256"] == (
            sha256(path.with_suffix(".bin").read_bytes()) if path.suffix == ".param" else None
        )
        assert f"`{model['name']}`" in (ROOT / "docs/models.md").read_text()


def test_a_file_wins_over_a_name(kiln, server, store, tmp_path):
    """The proxy refuses every connection, so nothing leaves the machine."""
    options = {"cwd": tmp_path, "env": {"https_proxy": server.url}}
    assert "501" in kiln("pull", "silero-vad", "--attempts", 1, status=1, **options).stderr
    (tmp_path / "silero-vad").write_bytes(MODEL)
    assert kiln("info", "silero-vad", **options).stdout == kiln("info", ROOT / "models/builtin-x4.onnx").stdout


@pytest.mark.slow
def test_hugging_face(kiln, tmp_path):
    source, settings = "hf://Xenova/all-MiniLM-L6-v2/onnx/model.onnx", {"KILN_MODELS": tmp_path}
    onnx.checker.check_model(kiln("pull", source, env=settings).stdout.strip())
    described = kiln("info", source, "--json", env=settings)
    assert json.loads(described.stdout)["outputs"][0]["shape"][-1] == 384
    assert not described.stderr
