"""kiln.ray on a local cluster of two nodes."""

import os
import signal
from pathlib import Path

import numpy as np
import onnx
import pytest
from PIL import Image

pytestmark = pytest.mark.slow
CAT = Path(__file__).parents[2] / "samples/cat.png"


@pytest.fixture
def cluster(tmp_path):
    package = pytest.importorskip("kiln")
    # Without this file, Ray asks the clouds' metadata services where it is, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HOME", str(tmp_path))
        patch.setenv("PYTHONPATH", str(Path(package.__file__).parents[1]))
        patch.setenv("RAY_USAGE_STATS_ENABLED", "0")
        patch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")  # on any system, keeps Ray to the loopback address
        ray = pytest.importorskip("ray")
        nodes = pytest.importorskip("ray.cluster_utils").Cluster()
        try:
            for _ in range(2):
                nodes.add_node(num_cpus=1, node_ip_address="127.0.0.1", include_dashboard=False)
            ray.init(address=nodes.address, _node_ip_address="127.0.0.1")
            yield ray
        finally:
            ray.shutdown()
            nodes.shutdown()


def contents(folder):
    return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*") if path.is_file()}


def test_a_folder_is_the_commands_though_a_worker_dies(cluster, kiln, tmp_path):
    from kiln.ray import Error, upscale_folder

    source, cache, seen = tmp_path / "in", tmp_path / "cache", []
    for i in range(40):
        (source / f"{i % 2}").mkdir(parents=True, exist_ok=True)
        Image.open(CAT).resize((256, 192)).rotate(9 * i).save(source / f"{i % 2}/{i}.{'png' if i % 3 else 'jpg'}")
    (source / "notes.txt").write_text("no picture")

    def kill_midway(outcome):
        seen.append(outcome)
        if len(seen) == 10:
            assert len(list((tmp_path / "ray").rglob("*.png"))) < 40
            os.kill(outcome.process, signal.SIGKILL)

    options = {"device": "cpu", "cache": cache, "tune": "full", "actors": 2}
    outcomes = upscale_folder(source, tmp_path / "ray", report=kill_midway, **options)
    kiln("upscale", "-i", source, "-o", tmp_path / "command", "--device", "cpu", "--threads", 1, "--cache", cache)
    assert contents(tmp_path / "ray") == contents(tmp_path / "command") and len(outcomes) == 40
    assert len({outcome.node for outcome in outcomes}) == 2
    assert all(outcome.tuning_trials == 0 for outcome in outcomes)
    assert all(outcome.cache_hits > 0 for outcome in outcomes if outcome.kind == "done")

    seen.clear()
    (source / "0/!.png").write_bytes(CAT.read_bytes()[:200])
    with pytest.raises(Error, match="1 of 41 .*!.png"):
        upscale_folder(source, tmp_path / "ray", report=seen.append, **options)
    assert sorted(outcome.kind for outcome in seen) == ["failed"] + ["up_to_date"] * 40


def test_inference_adds_columns(cluster):
    from kiln.ray import infer

    graph = '<ir_version: 10, opset_import: ["": 21]> g (float[n, 3] x) => (float[n, 3] y) { y = Mul(x, x) }'
    values = np.arange(150, dtype=np.float32).reshape(50, 3)
    model = onnx.parser.parse_model(graph).SerializeToString()
    rows = infer(cluster.data.from_numpy(values), model, columns={"x": "data"}, batch_size=8, device="cpu").take_all()
    assert len(rows) == 50 and all((row["y"] == row["data"] ** 2).all() for row in rows)
