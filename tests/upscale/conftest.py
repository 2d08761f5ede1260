"""Running `kiln upscale` with a model that repeats each pixel, so that the right result is known exactly."""

import json

import pytest
from upscaling import nearest_model, upscale


@pytest.fixture
def convert(kiln, tmp_path):
    model = nearest_model(tmp_path)

    def run(source, name="out.png", *options, **settings):
        run.said = upscale(kiln, source, tmp_path / name, "-m", model, *options, **settings).stderr
        return tmp_path / name

    return run


@pytest.fixture
def batch(kiln, tmp_path):
    model = nearest_model(tmp_path)

    def run(*options, source="in", target="out", **settings):
        options += () if "-m" in options else ("-m", model)
        result = upscale(kiln, tmp_path / source, tmp_path / target, "--json", *options, **settings)
        return {**json.loads(result.stdout), "said": result.stderr}

    return run
