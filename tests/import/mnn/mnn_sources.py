"""Writes small TensorFlow, TFLite and Caffe models without those frameworks, and converts them with MNN's converter."""

import struct

import flatbuffers.flexbuffers
import mnn_peer
import numpy as np


def converted(source, kind, *options):
    assert mnn_peer.convert(source, source.with_suffix(".mnn"), *options, kind=kind)
    return source.with_suffix(".mnn")


def varint(number):
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number, value):
    """A protobuf field, or several for a list."""
    if isinstance(value, list | tuple):
        return b"".join(field(number, item) for item in value)
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 5) + struct.pack("<f", value)
    value = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(value)) + value


class TensorFlow:
    """A frozen GraphDef. Calling it adds a node, whose inputs are nodes' names or constants, and gives its name."""

    TYPES = {np.float32: 1, np.int32: 3}  # noqa: RUF012

    def __init__(self, shape):
        self.nodes = []
        self.add("x", "Placeholder", [], dtype=np.float32, shape=field(7, self.shape(shape)))

    @staticmethod
    def shape(sizes):
        return field(2, [field(1, size) for size in sizes])

    def attribute(self, value):
        if isinstance(value, type):
            return field(6, self.TYPES[value])
        numbers = {str: 2, int: 3, float: 4, bool: 5}
        if type(value) in numbers:
            return field(numbers[type(value)], value)
        return value if isinstance(value, bytes) else field(1, field(3, value))

    def add(self, name, op, inputs, **attributes):
        pairs = [field(1, key) + field(2, self.attribute(value)) for key, value in attributes.items()]
        self.nodes.append(field(1, name) + field(2, op) + field(3, inputs) + field(5, pairs))
        return name

    def constant(self, value):
        kind = np.int32 if np.asarray(value).dtype.kind == "i" else np.float32
        array = np.asarray(value, kind)
        contents = field(4, array.tobytes()) if array.ndim else field(7 if kind is np.int32 else 5, array.item())
        tensor = field(1, self.TYPES[kind]) + field(2, self.shape(array.shape)) + contents
        return self.add(f"n{len(self.nodes)}", "Const", [], dtype=kind, value=field(8, tensor))

    def __call__(self, op, *inputs, **attributes):
        names = [x if isinstance(x, str) else self.constant(x) for x in inputs]
        return self.add(f"n{len(self.nodes)}", op, names, T=np.float32, **attributes)

    def convert(self, folder, *options):
        (folder / "m.pb").write_bytes(field(1, self.nodes))
        return converted(folder / "m.pb", "TF", *options)


def flatten(builder, value):
    """A dict of field numbers is a table, a list is a vector of tables, and numbers are NumPy's."""
    if isinstance(value, str):
        return builder.CreateString(value)
    if isinstance(value, np.ndarray):
        return builder.CreateNumpyVector(value.ravel())
    if isinstance(value, list):
        items = [flatten(builder, item) for item in value]
        builder.StartVector(4, len(items), 4)
        for item in reversed(items):
            builder.PrependUOffsetTRelative(item)
        return builder.EndVector()
    children = {
        key: flatten(builder, item) for key, item in value.items() if not np.isscalar(item) or type(item) is str
    }
    builder.StartObject(max(value, default=0) + 1)
    for key, item in value.items():
        if key in children:
            builder.PrependUOffsetTRelativeSlot(key, children[key], 0)
        else:
            kind = {np.int8: builder.PrependInt8Slot, float: builder.PrependFloat32Slot}
            kind.get(type(item), builder.PrependInt32Slot)(key, item, None)
    return builder.EndObject()


class TFLite:
    """Operators and their options are given by their numbers in TFLite's schema."""

    TYPES = ("float32", "float16", "int32", "uint8", "int64", "string", "bool", "int16", "complex64", "int8")

    def __init__(self):
        self.tensors, self.buffers, self.codes, self.operators = [], [{}], [], []

    def tensor(self, shape, kind="float32", scale=None, zero=0, data=None, name=None):
        tensor = {0: np.int32(shape), 1: np.int8(self.TYPES.index(kind)), 3: name or f"t{len(self.tensors)}"}
        if scale is not None:
            tensor[4] = {2: np.float32([scale]), 3: np.full(np.size(scale), zero, np.int64)}
        if data is not None:
            tensor[2] = len(self.buffers)
            self.buffers.append({0: np.frombuffer(data.tobytes(), np.uint8)})
        self.tensors.append(tensor)
        return len(self.tensors) - 1

    def constant(self, array, scale=None, zero=0):
        return self.tensor(array.shape, array.dtype.name, scale, zero, array)

    def __call__(self, code, inputs, outputs, kind=0, options=None, custom=None):
        operator = {0: len(self.codes), 1: np.int32(inputs), 2: np.int32([outputs])}
        self.codes.append({0: np.int8(code), 3: code} | ({1: custom} if custom else {}))
        if custom:
            operator[5] = np.frombuffer(flatbuffers.flexbuffers.Dumps(options), np.uint8)
        elif kind:
            operator |= {3: np.int8(kind), 4: options}
        self.operators.append(operator)
        return outputs

    def convert(self, folder, outputs, *options):
        """The input is the first tensor, t0."""
        graph = {0: self.tensors, 1: np.int32([0]), 2: np.int32([outputs]), 3: self.operators}
        builder = flatbuffers.Builder()
        builder.Finish(flatten(builder, {0: 3, 1: self.codes, 2: [graph], 4: self.buffers}), b"TFL3")
        (folder / "m.tflite").write_bytes(builder.Output())
        return converted(folder / "m.tflite", "TFLITE", *options)


class Caffe:
    """Calling it adds a layer, with its settings as text, and gives the name of its top."""

    def __init__(self, shape):
        self.text = 'input: "x" input_shape {' + " ".join(f"dim: {size}" for size in shape) + "}\n"
        self.layers = []

    def __call__(self, kind, bottoms, settings="", *weights, tops=1):
        name = f"layer{len(self.layers)}"
        names = [name + "_" * i for i in range(tops)]
        ends = [f'bottom: "{x}"' for x in bottoms.split()] + [f'top: "{y}"' for y in names]
        self.text += f'layer {{ name: "{name}" type: "{kind}" {" ".join(ends)} {settings} }}\n'
        blobs = [field(7, field(1, w.shape)) + field(5, np.float32(w).tobytes()) for w in weights]
        self.layers.append(field(1, name) + field(7, blobs))
        return " ".join(names)

    def convert(self, folder, *options):
        (folder / "m.prototxt").write_text(self.text)
        (folder / "m.caffemodel").write_bytes(field(100, self.layers))
        return converted(folder / "m.caffemodel", "CAFFE", "--prototxt", str(folder / "m.prototxt"), *options)
