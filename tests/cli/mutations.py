"""Test cases with one thing changed: an attribute, a link between nodes, or an input's values, shape or type."""

import cases
import numpy as np
import onnx
from onnx import AttributeProto, helper, numpy_helper

INTEGERS = [-1, 0, 1, 2, 3, -2, 5, -7, 64, 2**31, -(2**31) - 1, 2**62, 2**63 - 1, -(2**63)]
REALS = [0.0, -1.0, 0.5, 3.0, 1e30, float("nan"), float("inf")]
TYPES = [np.float32, np.float16, np.float64, np.int64, np.int32, np.uint8, np.bool_]


def change_list(rng, values, choices):
    values = list(values)
    at = rng.randrange(len(values)) if values else 0
    values[at : at + rng.choice([1, 1, 1, 1, 0])] = rng.choice([[rng.choice(choices)]] * 5 + [[]])
    return values


def change_attribute(rng, node):
    attribute = rng.choice(node.attribute)
    if attribute.type == AttributeProto.INT:
        attribute.i = rng.choice(INTEGERS)
    elif attribute.type == AttributeProto.FLOAT:
        attribute.f = rng.choice(REALS)
    elif attribute.type == AttributeProto.INTS:
        attribute.ints[:] = change_list(rng, attribute.ints, INTEGERS)
    else:
        node.attribute.remove(attribute)


def change_array(rng, array):
    way = rng.randrange(4)
    if way == 0 and array.size and array.dtype.kind in "iuf":
        array = array.copy()
        array.flat[rng.randrange(array.size)] = np.array(
            rng.choice(REALS if array.dtype.kind == "f" else INTEGERS)
        ).astype(array.dtype)
        return array
    if way == 1 and array.dtype.kind in "iuf":
        return array.astype(rng.choice(TYPES))
    shape = change_list(rng, array.shape, [0, 1, 1, 2, 3, 9])
    return np.resize(array, shape) if array.size else array


def mutate(rng, model, inputs):
    """Changes the model, or the list of its input arrays, in place."""
    for value in [*model.graph.input, *model.graph.output]:
        value.ClearField("type")  # so that the operators see what was changed
    model.graph.ClearField("value_info")
    node = rng.choice(model.graph.node)
    way = rng.random()
    if way < 0.35 and node.attribute:
        change_attribute(rng, node)
    elif way < 0.45 or not inputs:
        links = rng.choice([node.input, node.input, node.output])
        links[:] = change_list(rng, links, ["", *[value.name for value in model.graph.input]])
    else:
        at = rng.randrange(len(inputs))
        with np.errstate(all="ignore"):
            inputs[at] = change_array(rng, inputs[at])
    for value, array in zip(model.graph.input, inputs, strict=False):
        value.type.CopyFrom(helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(array.dtype), None))


def mutated_case(rng, folder):
    """None for a case that is large, or whose inputs are not plain arrays."""
    if sum(path.stat().st_size for path in folder.rglob("*.*")) > 200_000:
        return None
    model = onnx.load(folder / "model.onnx")
    if not model.graph.node or not all(value.type.HasField("tensor_type") for value in model.graph.input):
        return None
    paths = sorted((folder / "test_data_set_0").glob("input_*.pb"), key=lambda path: (len(path.name), path.name))
    inputs = [numpy_helper.to_array(onnx.load_tensor(path)) for path in paths]
    mutate(rng, model, inputs)
    return cases.Case(model, {value.name: array for value, array in zip(model.graph.input, inputs, strict=False)})
