"""Small models with their inputs, and the oracles that say what they should give."""

from dataclasses import dataclass

import numpy as np
import onnx
import onnxruntime
from onnx import helper, numpy_helper
from onnx.reference import ReferenceEvaluator

OTHER_DOMAINS = ("com.microsoft", "ai.onnx.preview.training")


@dataclass
class Case:
    model: onnx.ModelProto
    inputs: dict


@dataclass
class Fixed:
    """An input that is stored in the model."""

    array: np.ndarray


def floats(*shape, dtype=np.float32, seed=0):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def integers(low, high, *shape, dtype=np.int64, seed=0):
    return np.random.default_rng([seed, *shape]).integers(low, high, shape, dtype=dtype)


def i64(*values):
    return np.array(values, np.int64)


def port(name, array):
    return helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(array.dtype), array.shape)


def graph(nodes, inputs, outputs, constants=None):
    """`inputs` and `outputs` hold declarations, or bare names."""

    def declared(values):
        return [helper.make_empty_tensor_value_info(v) if isinstance(v, str) else v for v in values]

    stored = [numpy_helper.from_array(np.asarray(array), name) for name, array in (constants or {}).items()]
    return helper.make_graph(nodes, "graph", declared(inputs), declared(outputs), stored)


def network(nodes, values, outputs, opset=21):
    inputs = {name: np.asarray(v) for name, v in values.items() if not isinstance(v, Fixed)}
    constants = {name: v.array for name, v in values.items() if isinstance(v, Fixed)}
    opsets = [helper.make_opsetid("", opset), *(helper.make_opsetid(domain, 1) for domain in OTHER_DOMAINS)]
    main = graph(nodes, [port(name, array) for name, array in inputs.items()], outputs, constants)
    return Case(helper.make_model(main, opset_imports=opsets, ir_version=10), inputs)


def single(op, *arrays, opset=21, outputs=1, **attributes):
    """One node. An input of None is left out."""
    names = ["" if array is None else f"x{i}" for i, array in enumerate(arrays)]
    results = [f"y{i}" for i in range(outputs)]
    values = {name: array for name, array in zip(names, arrays, strict=True) if name}
    return network([helper.make_node(op, names, results, **attributes)], values, results, opset)


def label(value):
    """A test's id."""
    if isinstance(value, Case):
        return f"{value.model.graph.node[-1].op_type}{value.model.opset_import[0].version}"
    return None


def open_runtime(case):
    options = onnxruntime.SessionOptions()
    options.graph_optimization_level = onnxruntime.GraphOptimizationLevel.ORT_DISABLE_ALL
    options.intra_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(case.model.SerializeToString(), options)


def runtime(case):
    return open_runtime(case).run(None, case.inputs)


def reference(case):
    with np.errstate(all="ignore"):
        return ReferenceEvaluator(case.model).run(None, case.inputs)


def save(folder, case, expected):
    """Writes the ONNX test-data layout."""
    data = folder / "test_data_set_0"
    data.mkdir(parents=True, exist_ok=True)
    onnx.save(case.model, folder / "model.onnx")
    for kind, arrays in (("input", case.inputs.values()), ("output", expected)):
        for i, array in enumerate(arrays):
            onnx.save_tensor(numpy_helper.from_array(np.asarray(array)), data / f"{kind}_{i}.pb")
