"""The forms in which checkpoints are saved, and the causes that bad ones are refused with."""

import pickle
import zipfile

import numpy as np
import pytest
from checkpoints import assert_matches, compact, older_format, pickled, references, safetensors, state_pickle, zipped
from configurations import FORMS

STATE = compact()


@pytest.mark.parametrize("form", FORMS)
def test_as_pytorch_saves_it(kiln, store, tmp_path, form):
    assert_matches(kiln, references(store) / form, 0, tmp_path, "--device", "cpu")


def test_every_container_gives_one_result(kiln, tmp_path):
    np.save(tmp_path / "x.npy", np.random.default_rng(0).random((1, 3, 4, 5), np.float32))
    results = set()
    for data in (safetensors(STATE), zipped(STATE), zipped(STATE, None, zipfile.ZIP_DEFLATED), older_format(STATE)):
        (tmp_path / "m.PTH").write_bytes(data)
        kiln("run", tmp_path / "m.PTH", "-i", tmp_path / "x.npy", "-o", tmp_path, "--device", "cpu")
        results.add((tmp_path / "output_0.npy").read_bytes())
    assert len(results) == 1


def with_a_changed_weight(data):
    at = data.index(STATE["body.0.weight"].tobytes())
    return data[:at] + bytes([data[at] ^ 1]) + data[at + 1 :]


def without(name):
    return {key: array for key, array in STATE.items() if key != name}


BAD_FILES = {
    "empty": (b"", "the file is empty"),
    "web page": (b"<!DOCTYPE html><html>", "a web page"),
    "pointer": (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
    "other": (b"\x08\x07\x12\x07pytorch", "neither a PyTorch checkpoint nor a safetensors file"),
    "cut zip": (zipped(STATE)[:-40], "damaged or truncated"),
    "cut older format": (older_format(STATE)[:-4], "truncated"),
    "cut pickle": (older_format(STATE)[:100], "truncated"),
    "cut safetensors": (safetensors(STATE)[:-4], "truncated"),
    "bad JSON": (safetensors(STATE).replace(b'"shape":', b'"shape";'), "JSON header is damaged"),
    "wrong size": (safetensors(STATE).replace(b"[2, 3, 3, 3]", b"[2, 3, 3, 4]"), "shape does not fit its data"),
    "changed bit": (with_a_changed_weight(zipped(STATE)), 'tensor "body.0.weight": its data is damaged'),
    "no data": (zipped({}, state_pickle(STATE)), "its data is missing"),
    "past its storage": (
        zipped(STATE, state_pickle(STATE, lambda array: (1, (array.size,), (1,)))),
        "shape does not fit its data",
    ),
    "repeated without end": (
        zipped(STATE, state_pickle(STATE, lambda _: (0, (2**16, 2**15), (0, 0)))),
        "the tensors expand to over",
    ),
    "long pickle": (zipped({}, b"\x80\x02" + b"N" * 3_000_000 + b"."), "over the limit"),
    "plain pickle": (pickle.dumps({"a": 1}), "torch.save() did not write it"),
    "no dict": (zipped({}, b"\x80\x02]."), "no dict of weights"),
    "dict within itself": (zipped({}, b"\x80\x02}q\x00" + pickled("params") + b"h\x00s."), "no named tensors"),
    "unknown": (safetensors({"encoder.weight": STATE["body.0.bias"]}), "torch.onnx.export"),
    "missing weight": (safetensors(without("body.2.weight")), '"body.2.weight" is missing'),
    "further layer": (safetensors(STATE | {"tail.weight": STATE["body.0.bias"]}), '"tail.weight" is no part'),
    "misfit": (safetensors(STATE | {"body.1.weight": np.ones(5, np.float32)}), '"body.1.weight" has the shape [5]'),
}


@pytest.mark.parametrize("kind", BAD_FILES)
def test_bad_file_is_refused_with_its_cause(kiln, tmp_path, kind):
    data, cause = BAD_FILES[kind]
    (tmp_path / "m.pth").write_bytes(data)
    said = kiln("info", tmp_path / "m.pth", status=1).stderr
    assert cause in said
    assert "m.pth" in said


@pytest.mark.parametrize("name", [b"cos\nmkdir\n", pickled("os") + pickled("mkdir") + b"\x93"])
def test_code_is_refused_by_name(kiln, tmp_path, name):
    (tmp_path / "m.pth").write_bytes(zipped({}, b"\x80\x04" + name + pickled((str(tmp_path / "made"),)) + b"R."))
    assert '"os.mkdir"' in kiln("info", tmp_path / "m.pth", status=1).stderr
    assert not (tmp_path / "made").exists()


def test_whole_module_is_refused(kiln, store):
    said = kiln("info", references(store) / "whole_module.pth", status=1).stderr
    assert "SRVGGNetCompact" in said
    assert "state_dict()" in said
