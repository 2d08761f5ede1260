"""Random convolutional networks, which the CPU fuses depth-first in groups that differ with the number of threads."""

import random

import numpy as np
import pytest
from cases import Fixed, floats, i64, network, runtime, save
from onnx import helper


class Net:
    """Each layer takes the latest value, `x`, and replaces it."""

    def __init__(self, seed):
        self.random = random.Random(seed)
        self.channels, self.height, self.width = 3, self.random.randint(20, 90), self.random.randint(20, 90)
        self.batch = self.random.choice([1, 1, 2, 3])
        self.nodes, self.x, self.outputs = [], "input", []
        self.values = {"input": floats(self.batch, 3, self.height, self.width, seed=seed)}

    def add(self, op, *inputs, **attributes):
        names = [value if isinstance(value, str) else f"c{len(self.nodes)}_{i}" for i, value in enumerate(inputs)]
        self.values |= {name: Fixed(v) for name, v in zip(names, inputs, strict=True) if not isinstance(v, str)}
        self.x = f"v{len(self.nodes)}"
        self.nodes.append(helper.make_node(op, names, [self.x], **attributes))
        return self.x

    def window(self, size, stride, dilation=1, same=True):
        span = (size - 1) * dilation + 1
        pads = [span // 2 if same or min(self.height, self.width) < span else self.random.randrange(size)] * 4
        self.height, self.width = ((n + 2 * pads[0] - span) // stride + 1 for n in (self.height, self.width))
        return {"kernel_shape": [size] * 2, "strides": [stride] * 2, "dilations": [dilation] * 2, "pads": pads}

    def conv(self, channels, size=1, stride=1, groups=1, **window):
        weights = floats(channels, self.channels // groups, size, size, seed=len(self.nodes))
        weights /= np.sqrt(weights[0].size, dtype=np.float32)
        self.channels = channels
        self.add("Conv", self.x, weights, floats(channels), group=groups, **self.window(size, stride, **window))
        activation = self.random.choice(["Relu", "HardSwish", "Tanh", "Identity"])
        return self.add(activation, self.x)

    def stride(self):
        return self.random.choice([1, 1, 2]) if min(self.height, self.width) > 8 else 1

    def bottleneck(self):
        x, channels, stride = self.x, self.channels, self.stride()
        wide = self.random.choice([40, 58, 96])
        self.conv(wide)
        self.conv(wide, self.random.choice([3, 5]), stride, groups=wide, dilation=self.random.choice([1, 1, 2]))
        self.conv(channels)
        if stride == 1:
            self.add("Add", self.x, x)

    def plain(self):
        self.conv(self.random.choice([8, 22, 32]), self.random.choice([1, 2, 3, 3, 5]), self.stride(), same=False)

    def pool(self):
        window = self.window(self.random.choice([2, 3]), self.stride(), same=False)
        self.add(self.random.choice(["MaxPool", "AveragePool"]), self.x, **window)

    def fire(self):
        x, left = self.conv(16), self.conv(20)
        self.x, self.channels = x, 16
        self.add("Concat", left, self.conv(20, 3), axis=1)
        self.channels = 40

    def dense(self):
        x, channels = self.x, self.channels
        self.add("Concat", x, self.conv(16, 3), axis=1)
        self.channels += channels

    def shuffle(self):
        self.add("Reshape", self.x, i64(self.batch, 2, -1, self.height, self.width))
        self.add("Transpose", self.x, perm=[0, 2, 1, 3, 4])
        self.add("Reshape", self.x, i64(self.batch, -1, self.height, self.width))

    def excite(self):
        x = self.x
        self.add("Mul", x, self.add("Sigmoid", self.add("GlobalAveragePool", x)))

    def enlarge(self):
        if self.height * self.width < 1000:
            self.add("Resize", self.x, "", np.float32([1, 1, 2, 2]), mode=self.random.choice(["nearest", "linear"]))
            self.height, self.width = 2 * self.height, 2 * self.width

    def flip(self):
        self.add("Slice", self.x, i64(-1), i64(-9999), i64(2), i64(-1))

    def tap(self):
        self.outputs.append(self.add("Neg", self.x))


def random_network(seed):
    net = Net(seed)
    net.conv(16, 3)
    layers = [net.bottleneck, net.plain, net.pool] * 3
    layers += [net.fire, net.dense, net.shuffle, net.excite, net.enlarge, net.flip, net.tap]
    for layer in net.random.choices(layers, k=7):
        layer()
    net.tap()
    return network(net.nodes, net.values, net.outputs)


@pytest.mark.parametrize("threads", [1, 2, 5])
def test_random_networks(kiln, tmp_path, threads):
    for seed in range(12 * threads, 12 * threads + 12):
        case = random_network(seed)
        save(tmp_path / str(seed), case, runtime(case))
    options = "--device", "cpu", "--threads", threads, "--tune", "off", "--max-error", 1e-4, "-vv"
    assert kiln("check", tmp_path, *options).stderr.count("are fused depth-first") >= 6
