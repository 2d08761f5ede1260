"""Times a run of a one-node model from Java, beside the same from C: wrapping the input, running, reading the output
and releasing both.

    tools/build -DKILN_BUILD_TESTS=ON
    tools/setup/python bench/requirements.txt && .venv/bin/python bench/api/java_call.py
"""

import subprocess
import tempfile
from pathlib import Path

from c_api import BUILD
from call import one_node_model


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        model = Path(folder, "model.onnx")
        model.write_bytes(one_node_model())
        subprocess.run([BUILD / "bench_onnxruntime_call", model], check=True)
        source = Path(__file__).with_name("JavaCall.java")
        subprocess.run(["java", "-cp", BUILD / "kiln.jar", f"-Djava.library.path={BUILD}", source, model], check=True)


if __name__ == "__main__":
    main()
