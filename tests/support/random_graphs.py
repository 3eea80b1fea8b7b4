"""Seeded graphs of the layers that detectors hold, on an image of fixed or symbolic size."""

import graphs
import numpy as np

UNARY = ["Relu", "Sigmoid", "Tanh", "Neg", "Abs", "Erf", "HardSwish", "HardSigmoid", "Mish", "Elu"]
UNARY += ["LeakyRelu<alpha=0.1>", "Softplus", "Softsign", "Softmax<axis=1>", "Softmax", "Identity"]
CHANNELS = (1, 3, 8, 16, 19, 24, 32)


class Drawn:
    """Each value is (1, channels, height, width). Values of one `plane` have the same sides."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        self.lines, self.constants = [], {}
        self.channels = int(self.pick(CHANNELS))
        self.values = [("x", self.channels, 0)]
        layers = [self.conv] * 3 + [self.unary] * 2 + [self.binary] * 2
        layers += [self.pool, self.resize, self.concat, self.slice, self.pad, self.normalise]
        layers += [self.gate, self.shuffle, self.conv_transpose, self.linear, self.select]
        for _ in range(self.random.integers(4, 9)):
            self.pick(layers)(*self.pick(self.values[-2:]))

    def model(self, sides):
        outputs = ", ".join(name for name, *_ in self.values[-2:])
        inputs = f"float[1,{self.channels},{sides[0]},{sides[1]}] x"
        return graphs.model(inputs, "\n".join(self.lines), outputs, 19, **self.constants)

    def pick(self, options):
        return options[self.random.integers(len(options))]

    def constant(self, value):
        self.constants[name := f"c{len(self.constants)}"] = value
        return name

    def weights(self, *shape, fan=1):
        return self.constant(self.random.standard_normal(shape, "float32") / np.float32(fan**0.5))

    def node(self, call):
        self.lines.append(f"{(name := f'v{len(self.lines)}')} = {call}")
        return name

    def add(self, call, channels, plane=None):
        self.values.append(
            (self.node(call), channels, len(self.values) if plane is None else plane)
        )

    def peer(self, plane, channels=None):
        return self.pick([x for x in self.values if x[2] == plane and channels in (None, x[1])])

    def conv(self, x, channels, plane):
        kernel, stride, dilation = self.pick(
            [(1, 1, 1), (3, 1, 1), (3, 1, 1), (3, 2, 1), (5, 1, 1), (3, 1, 2), (2, 2, 1)]
        )
        groups = self.pick([1, 1, channels, 2 - channels % 2])
        outputs = channels if groups > 1 else self.pick(CHANNELS)
        same = dilation == 1 and self.pick([False, False, True])
        pads = 'auto_pad="SAME_UPPER"' if same else f"pads={[kernel // 2 * dilation] * 4}"
        weight = self.weights(
            outputs, channels // groups, kernel, kernel, fan=channels // groups * kernel**2
        )
        moves = f"strides={[stride] * 2}, dilations={[dilation] * 2}, group={groups}, {pads}"
        self.add(
            f"Conv<{moves}>({x}, {weight}, {self.weights(outputs)})",
            outputs,
            plane if stride == 1 else None,
        )

    def conv_transpose(self, x, channels, _):
        kernel, outputs = self.pick([2, 3, 4]), self.pick(CHANNELS)
        weight = self.weights(channels, outputs, kernel, kernel, fan=channels)
        self.add(
            f"ConvTranspose<strides=[2,2], pads={[(kernel - 1) // 2] * 4}>({x}, {weight})", outputs
        )

    def unary(self, x, channels, plane):
        self.add(f"{self.pick(UNARY)}({x})", channels, plane)

    def binary(self, x, channels, plane):
        others = [self.peer(plane, channels)[0], self.weights(channels, 1, 1), self.weights()]
        operands = [x, self.pick(others)][:: self.pick([1, -1])]
        self.add(
            f"{self.pick(['Add', 'Sub', 'Mul', 'Max', 'Min'])}({', '.join(operands)})",
            channels,
            plane,
        )

    def select(self, x, channels, plane):
        """Continuous at its threshold, so that rounding cannot flip it."""
        other = self.peer(plane, channels)[0]
        self.add(f"Where({self.node(f'Less({x}, {other})')}, {x}, {other})", channels, plane)

    def pool(self, x, channels, plane):
        kind = self.pick(["MaxPool<", "AveragePool<", "AveragePool<count_include_pad=1, "])
        kernel, stride = self.pick([(3, 1), (3, 2), (5, 1)])
        moves = f"kernel_shape={[kernel] * 2}, strides={[stride] * 2}, pads={[kernel // 2] * 4}"
        self.add(f"{kind}{moves}>({x})", channels, plane if stride == 1 else None)

    def resize(self, x, channels, _):
        scales = self.constant(np.float32([1, 1, self.pick([2, 1.5]), self.pick([2, 1.25])]))
        self.add(
            f'Resize<mode="{self.pick(["nearest", "linear", "cubic"])}">({x}, , {scales})', channels
        )

    def concat(self, x, channels, plane):
        other, more, _ = self.peer(plane)
        self.add(f"Concat<axis=1>({other}, {x})", channels + more, plane)

    def slice(self, x, channels, plane):
        axis, step = self.pick([1, 2, 3]), self.pick([1, 2, -1])
        start, end = (-1, -99) if step < 0 else (channels // 2 if axis == 1 else 0, 99)
        bounds = ", ".join(self.constant([n]) for n in (start, end, axis, step))
        kept = len(range(channels)[start:end:step]) if axis == 1 else channels
        self.add(f"Slice({x}, {bounds})", kept, plane if axis == 1 else None)

    def pad(self, x, channels, _):
        widths = self.constant([0, 0, self.pick([0, 1]), 2, 0, 0, 1, self.pick([0, 3])])
        self.add(f'Pad<mode="{self.pick(["constant", "edge"])}">({x}, {widths})', channels)

    def normalise(self, x, channels, plane):
        vectors = [self.weights(channels) for _ in range(3)]
        variance = self.constant(self.random.uniform(0.5, 2, channels).astype("f"))
        calls = (
            f"BatchNormalization({x}, {', '.join(vectors)}, {variance})",
            f"InstanceNormalization<epsilon=0.1>({x}, {', '.join(vectors[:2])})",
        )
        self.add(self.pick(calls), channels, plane)

    def gate(self, x, channels, plane):
        pooled = self.node(f"{self.pick(['GlobalAveragePool', 'GlobalMaxPool'])}({x})")
        self.add(f"Mul({x}, {self.node(f'Sigmoid({pooled})')})", channels, plane)

    def shuffle(self, x, channels, plane):
        groups = 2 - channels % 2
        split = self.node(f"Reshape({x}, {self.constant([1, groups, channels // groups, -1])})")
        swapped = self.node(f"Transpose<perm=[0,2,1,3]>({split})")
        self.add(f"Reshape({swapped}, {self.node(f'Shape({x})')})", channels, plane)

    def linear(self, x, channels, plane):
        last, outputs = self.node(f"Transpose<perm=[0,2,3,1]>({x})"), self.pick(CHANNELS)
        normal = self.node(f"LayerNormalization<epsilon=0.1>({last}, {self.weights(channels)})")
        product = self.node(f"MatMul({normal}, {self.weights(channels, outputs, fan=channels)})")
        self.add(f"Transpose<perm=[0,3,1,2]>({product})", outputs, plane)
