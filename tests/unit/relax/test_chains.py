"""Layers that share a kernel or a loop pattern on a CPU, against onnxruntime."""

import dataclasses

import graphs
import numpy as np
import pytest
import tvm

import topi_ext
from topi_ext.bench import layers
from topi_ext.schedules.cpu import banding, tiling
from topi_ext.schedules.cpu import layers as cpu_layers


def normal(*shape):
    return np.random.default_rng(shape).standard_normal(shape, "float32")


def weight(*shape):
    return normal(*shape) / np.float32(np.prod(shape[1:]) ** 0.5)


def kernel_names(model):
    return [step.kernel for step in model.code.host.steps]


def chain(height="H", width="W"):
    """A stem, its pool, and a pointwise and a depthwise layer with uneven padding."""
    return graphs.model(
        f"float[N, 3, {height}, {width}] x",
        """a = Conv <strides = [2, 2], pads = [1, 1, 1, 1]> (x, stem)
           b = Relu(a)
           c = MaxPool <kernel_shape = [3, 3], strides = [2, 1], pads = [1, 0, 1, 2]> (b)
           d = Conv (c, wide, bias)
           e = Conv <group = 13, dilations = [2, 1], pads = [2, 0, 3, 4]> (d, depthwise)
           y = Sigmoid(e)""",
        stem=weight(10, 3, 3, 3),
        wide=weight(13, 10, 1, 1),
        bias=normal(13),
        depthwise=weight(13, 1, 3, 5),
    )


def test_a_chain_serves_every_size_of_image():
    shapes = (1, 3, 1, 1), (2, 3, 9, 14), (1, 3, 70, 45), (0, 3, 8, 8)
    model = graphs.check(chain(), *({"x": normal(*shape)} for shape in shapes))
    assert any("pool" in name and "depthwise" in name for name in kernel_names(model))


@pytest.mark.parametrize(("cuts", "tasks"), [(0, 8), (0b010, 1), (0b111, 0)])
def test_a_chain_is_right_wherever_tuning_cuts_it(monkeypatch, cuts, tasks):
    real = banding.plan
    monkeypatch.setattr(banding, "_LEAST_CHAINED_BYTES", 0)
    monkeypatch.setattr(
        banding, "plan", lambda *x: real(*x[:2], dataclasses.replace(x[2], cuts=cuts, tasks=tasks))
    )
    graphs.check(chain(37, 50), {"x": normal(2, 3, 37, 50)})


def test_many_cores_cut_a_chain_rather_than_repeat_its_rows(monkeypatch):
    cuts, real = [], banding.plan
    monkeypatch.setattr(banding, "plan", lambda *x: cuts.append(x[2].cuts) or real(*x))
    for cores in (1, 64):
        target = tvm.target.Target({"kind": "llvm", "num-cores": cores})
        topi_ext.compile_model(chain(), {"x": [1, 3, 400, 400]}, target=target)
    assert cuts[0] == 0 < cuts[-1]


@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("pattern", ["winograd", "bands", "matmul"])
def test_a_nan_reaches_just_its_windows_in_every_algorithm(monkeypatch, pattern, stride):
    config, used = tiling.Config(winograd=pattern == "winograd", bands=pattern == "bands"), []
    module = cpu_layers if pattern == "bands" else getattr(cpu_layers, pattern)
    real = getattr(module, pattern)
    monkeypatch.setattr(module, pattern, lambda *x: used.append(x) or real(*x))
    monkeypatch.setattr(cpu_layers.winograd, "pays", lambda _: config.winograd)
    monkeypatch.setattr(banding, "pays", lambda _: config.bands)
    body = f"y = Conv <strides = [{stride}, {stride}], pads = [1, 1, 0, 0]> (x, w)"
    proto = graphs.model("float[N, 8, 27, 29] x", body, w=weight(20, 8, 3, 3))
    # Each image has one, at every place of a patch that lies inside the map, and at the far corner.
    places = [(7 + y, 7 + x) for y in range(9) for x in range(9)] + [(26, 28)]
    data = normal(len(places), 8, 27, 29)
    for image, (y, x) in enumerate(places):
        data[image, image % 8, y, x] = np.nan if image % 2 else np.inf
    graphs.check(proto, {"x": data}, tolerance=1e-4)
    assert used


SHUFFLES = {
    "interleave": (
        """b = Reshape(a, halves)
           c = Transpose <perm = [0, 2, 1, 3, 4]> (b)
           d = Reshape(c, whole)""",
        {"halves": [-1, 2, 11, 5, 6], "whole": [-1, 22, 5, 6]},
    ),
    "odd channels, with the batch folded in": (
        """b = Reshape(a, pairs)
           c = Transpose <perm = [1, 0, 2]> (b)
           r = Reshape(c, halves)
           d = Gather <axis = 0> (r, one)""",
        {"pairs": [-1, 2, 30], "halves": [2, -1, 11, 5, 6], "one": 1},
    ),
}


@pytest.mark.parametrize("images", ["N", 3])
@pytest.mark.parametrize("case", SHUFFLES)
def test_a_channel_shuffle_stays_channels_last(case, images):
    body, constants = SHUFFLES[case]
    proto = graphs.model(
        f"float[{images}, 4, 5, 6] x",
        f"p = Conv(x, w) q = Conv(x, v) a = Concat <axis = 1> (p, q) {body} y = MaxPool"
        "<kernel_shape = [2, 2]> (d)",
        w=weight(19, 4, 1, 1),
        v=weight(3, 4, 1, 1),
        **constants,
    )
    names = kernel_names(graphs.check(proto, {"x": normal(3, 4, 5, 6)}))
    assert sum("shuffle" in name for name in names) == 1


def test_moving_planes_between_images_is_no_shuffle():
    body = """a = Conv(x, w)
              b = Transpose <perm = [1, 0, 2, 3]> (a)
              c = Reshape(b, shape)
              y = Conv(c, w)"""
    proto = graphs.model("float[2, 4, 3, 3] x", body, w=weight(4, 4, 1, 1), shape=[2, 4, 3, 3])
    assert "shuffle" not in kernel_names(graphs.check(proto, {"x": normal(2, 4, 3, 3)}))


def test_narrow_heads_of_one_map_are_one_convolution():
    heads = {"a": 1, "b": 4, "c": 10}
    body = " ".join(f"{name} = Conv(x, w{name}, b{name})" for name in heads) + " d = Relu(b)"
    constants = {f"w{x}": weight(n, 12, 1, 1) for x, n in heads.items()}
    constants |= {f"b{x}": normal(n) for x, n in heads.items()}
    proto = graphs.model("float[1, 12, H, W] x", body, "a, c, d", **constants)
    model = graphs.check(proto, {"x": normal(1, 12, 7, 9)})
    assert sum("conv2d" in name for name in kernel_names(model)) == 1


@pytest.mark.parametrize("queries", ["Q", 131])
@pytest.mark.parametrize(
    "product", ["y = MatMul(p, v)", "t = Transpose <perm = [0, 2, 1]> (p) y = MatMul(k, t)"]
)
def test_attention_is_one_kernel(queries, product):
    inputs = f"float[2, {queries}, 9] q, float[2, 9, 270] k, float[2, 270, 17] v, float[270] mask"
    body = f"s = MatMul(q, k) m = Add(s, mask) p = Softmax <axis = -1> (m) {product}"
    fixed = {"k": normal(2, 9, 270), "v": normal(2, 270, 17), "mask": normal(270)}
    counts = (1, 24, 131) if queries == "Q" else (queries,)
    feeds = ({"q": normal(2, n, 9), **fixed} for n in counts)
    names = kernel_names(graphs.check(graphs.model(inputs, body), *feeds))
    assert [name.count("matmul") for name in names if "softmax" in name] == [2]


@pytest.mark.slow
def test_the_sweeps_blocks_agree_with_onnxruntime():
    blocks = layers.draw(20, seed=7)
    feeds = [{"x": normal(*block.shape)} for block in blocks]
    results = graphs.run_together([block.model for block in blocks], feeds)
    for block, own, result in zip(blocks, feeds, results, strict=True):
        graphs.assert_same(result, graphs.onnxruntimes(block.model, own), 1e-3, block.label)
