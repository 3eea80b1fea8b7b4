"""The untuned CPU schedules for convolutions, products and their epilogues, against NumPy."""

import math
import re

import numpy as np
import pytest
import relax_models
import tvm
from layer_models import HOST, kernels, load, lower, schedule_layer
from tvm import relax, te
from tvm.relax import op

from topi_ext.schedules.cpu import tiling

X86 = {"kind": "llvm", "mtriple": "x86_64-linux-gnu"}
TARGETS = {
    "avx512": tvm.target.Target({**X86, "mcpu": "skylake-avx512"}),
    "avx2": tvm.target.Target({**X86, "mcpu": "haswell"}),
    "neon": tvm.target.Target({"kind": "llvm", "mtriple": "aarch64-linux-gnu", "mattr": ["+neon"]}),
}


def normal(*shape, seed=0, dtype="float32"):
    return np.random.default_rng([seed, *shape]).standard_normal(shape).astype(dtype)


def module(body, *shapes, dtype="float32"):
    """A function of tensors; a string in a shape is a symbolic size."""
    return relax_models.module(body, *((shape, dtype) for shape in shapes))


def convolve(data, weight, strides=(1, 1), padding=(0, 0, 0, 0), dilation=(1, 1), groups=1):
    top, left, bottom, right = padding
    data = np.pad(data.astype("float64"), [(0, 0), (0, 0), (top, bottom), (left, right)])
    reach = [(size - 1) * step + 1 for size, step in zip(weight.shape[2:], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(data, reach, (2, 3))
    windows = windows[:, :, :: strides[0], :: strides[1], :: dilation[0], :: dilation[1]]
    pairs = zip(np.split(windows, groups, 1), np.split(weight, groups), strict=True)
    return np.concatenate([np.einsum("nihwyx,oiyx->nohw", *pair) for pair in pairs], 1)


def assert_close(actual, expected):
    assert actual.shape == expected.shape
    np.testing.assert_allclose(actual, expected, rtol=1e-4, atol=1e-4)


def is_tiled(func):
    return "sums = T.alloc_buffer" in func.script()


CONVOLUTIONS = {
    "pointwise": ((1, 5, 3, 13), (37, 5, 1, 1), {}),
    "one pixel": ((1, 20, 1, 1), (72, 20, 1, 1), {}),
    "one channel": ((2, 1, 6, 7), (1, 1, 3, 3), {"padding": (1, 1, 1, 1)}),
    "threaded": ((1, 16, 17, 23), (40, 16, 3, 3), {"padding": (1, 1, 1, 1)}),
    "lopsided": (
        (2, 3, 12, 19),
        (10, 3, 2, 3),
        {"strides": (1, 2), "padding": (0, 3, 2, 1), "dilation": (3, 2)},
    ),
    "depthwise": ((1, 24, 9, 21), (24, 1, 5, 5), {"groups": 24, "strides": (2, 2)}),
    "odd depthwise": ((1, 7, 5, 6), (7, 1, 3, 3), {"groups": 7, "padding": (1, 1, 1, 1)}),
    "multiplier": ((1, 4, 5, 6), (8, 1, 3, 3), {"groups": 4}),
    "deep": ((1, 900, 3, 5), (20, 900, 1, 1), {}),
    "deep taps": ((1, 300, 5, 5), (600, 300, 3, 3), {"strides": (2, 2), "padding": (1, 1, 1, 1)}),
    "winograd": ((2, 19, 13, 18), (21, 19, 3, 3), {"padding": (0, 1, 2, 0)}),
    "strided winograd": (
        (1, 17, 31, 34),
        (35, 17, 3, 3),
        {"strides": (2, 2), "padding": (1, 0, 1, 1)},
    ),
    "winograd in place": ((1, 16, 22, 19), (8, 16, 3, 3), {"padding": (1, 1, 1, 1)}),
    "grouped": ((1, 6, 5, 13), (36, 2, 3, 1), {"groups": 3}),
}


@pytest.mark.parametrize("case", CONVOLUTIONS)
def test_convolution_with_an_epilogue(case):
    shape, weight_shape, window = CONVOLUTIONS[case]
    data, weight, bias = normal(*shape), normal(*weight_shape), normal(weight_shape[0], 1, 1)
    weight /= weight[0].size ** 0.5

    def body(x):
        return op.nn.relu(op.nn.conv2d(x, relax.const(weight), **window) + relax.const(bias))

    lowered = lower(module(body, shape))
    (fused,) = (func for name, func in kernels(lowered).items() if "conv2d" in name)
    assert is_tiled(fused)
    assert case != "threaded" or "T.parallel" in fused.script()
    assert_close(load(lowered)(data)[0], np.maximum(convolve(data, weight, **window) + bias, 0))


@pytest.mark.parametrize("target", TARGETS)
def test_each_targets_tiles_are_right_with_run_time_weights(target):
    # Tiled for that target, then compiled for this machine.
    arrays = normal(1, 5, 4, 17), normal(24, 5, 1, 3), normal(24, 1, 3, 3), normal(13, 70)

    def body(x, dense, depthwise, matrix):
        return op.matmul(op.nn.conv2d(op.nn.conv2d(x, dense), depthwise, groups=24), matrix)

    run = load(lower(module(body, *(x.shape for x in arrays)), TARGETS[target]))
    expected = convolve(convolve(*arrays[:2]), arrays[2], groups=24) @ arrays[3]
    np.testing.assert_allclose(run(*arrays)[0], expected, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize(
    ("target", "lanes", "multiply_add"),
    [("avx512", 16, r"vfmadd.*zmm"), ("avx2", 8, r"vfmadd.*ymm"), ("neon", 4, r"fmla\s+v.*\.4s")],
)
def test_sums_stay_in_the_targets_widest_registers(target, lanes, multiply_add):
    target = TARGETS[target]
    mod = module(lambda x: op.matmul(x, relax.const(normal(300, 96))), (60, 300))
    (func,) = kernels(lower(mod, target)).values()
    assembly = tvm.compile(func.with_attr("global_symbol", "f"), target).mod.inspect_source("s")
    config = tiling.fit(tiling.Config(), target, 1, 60, 96)
    sums = [line for line in assembly.splitlines() if re.search(multiply_add, line)]
    assert len(sums) >= config.tile_rows * config.tile_columns // lanes >= 8
    assert not any("rsp" in line for line in sums)


def test_symbolic_box_count_through_a_head():
    weight, matrix, bias = normal(12, 4, 3, 3), normal(21, 12 * 9), normal(21)

    def body(x):
        pooled = op.nn.relu(op.nn.conv2d(x, relax.const(weight)))
        rows = op.reshape(pooled, (x.ty.shape[0], 12 * 9))
        logits = op.linear(rows, relax.const(matrix), relax.const(bias))
        return relax.Tuple([logits, op.nn.softmax(logits)])

    lowered = lower(module(body, ("n", 4, 5, 5)))
    assert sum(map(is_tiled, kernels(lowered).values())) == 2
    run = load(lowered)
    for count in (0, 1, 13, 60):
        data = normal(count, 4, 5, 5) / 10
        logits = np.maximum(convolve(data, weight), 0).reshape(count, 12 * 9) @ matrix.T + bias
        actual = run(data)
        assert_close(actual[0], logits)
        assert_close(actual[1], np.exp(logits) / np.exp(logits).sum(1, keepdims=True))


def test_symbolic_map_size():
    weight, window = normal(20, 3, 3, 3), {"strides": (2, 2), "padding": (1, 1, 1, 1)}
    mod = module(lambda x: op.nn.conv2d(x, relax.const(weight), **window), ("n", 3, "h", "w"))
    lowered = lower(mod)
    assert any(map(is_tiled, kernels(lowered).values()))
    run = load(lowered)
    for data in normal(1, 3, 1, 1), normal(2, 3, 8, 27):
        assert_close(run(data)[0], convolve(data, weight, **window))


@pytest.mark.parametrize("constants", [True, False])
def test_batch_norm(constants):
    data, weight, bias = normal(1, 3, 4, 5), normal(6, 3, 1, 1), normal(1, 6, 1, 1)
    gamma, beta, mean = (normal(6, seed=seed) for seed in range(3))
    statistics = gamma, beta, mean, normal(6, seed=3) ** 2

    def body(x, *given):
        y = op.nn.conv2d(x, relax.const(weight)) + relax.const(bias)
        given = given or map(relax.const, statistics)
        return op.nn.batch_norm(y, *given, axis=1, epsilon=0.1, training=False)[0]

    inputs = [data] if constants else [data, *statistics]
    lowered = lower(module(body, *(x.shape for x in inputs)))
    if constants:
        assert [name for name in kernels(lowered) if "conv2d" in name] == ["fused_conv2d_add"]
    gamma, beta, mean, variance = (x[:, None, None] for x in statistics)
    expected = (convolve(data, weight) + bias - mean) / np.sqrt(variance + 0.1) * gamma + beta
    assert_close(load(lowered)(*inputs)[0], expected)


def test_channels_stay_last_between_convolutions():
    data, weight, ramp = normal(1, 8, 4, 6), normal(8, 8, 1, 1), normal(6)

    def body(x):
        emit = relax.BlockBuilder.current().emit
        y = emit(op.nn.conv2d(x, relax.const(weight)))
        gate = op.sigmoid(op.nn.conv2d(op.mean(y, [-1, -2], keepdims=True), relax.const(weight)))
        both = op.concat([y * gate, y - relax.const(ramp)], axis=-1)
        return op.image.resize2d(
            op.nn.max_pool2d(both, 2, 2),
            (4, 12),
            method="nearest_neighbor",
            coordinate_transformation_mode="asymmetric",
            rounding_method="floor",
        )

    lowered = lower(module(body, data.shape))
    assert sum("transpose" in name for name in kernels(lowered)) <= 2
    y = convolve(data, weight)
    gate = 1 / (1 + np.exp(-convolve(y.mean((2, 3), keepdims=True), weight)))
    pooled = np.concatenate([y * gate, y - ramp], -1).reshape(1, 8, 2, 2, 6, 2).max((3, 5))
    assert_close(load(lowered)(data)[0], pooled.repeat(2, 2).repeat(2, 3))
    # Pooling and resizing, too, run on vectors of channels.
    for name, func in kernels(lowered).items():
        assert "transpose" in name or "resize" in name or "T.vectorized" in func.script(), name


def test_values_cross_dataflow_blocks():
    data, weight = normal(1, 4, 3, 3), normal(4, 4, 1, 1)
    x = value = relax.Var("x", relax.TensorType(data.shape, "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        for _ in range(2):
            with builder.dataflow():
                value = builder.emit_output(op.nn.conv2d(value, relax.const(weight)))
            doubled = builder.emit(value + value)
        builder.emit_func_output(doubled)
    assert_close(load(lower(builder.get()))(data)[0], 2 * convolve(convolve(data, weight), weight))


UNTILED = {
    "batched matmul": (op.matmul, np.matmul, [(2, 3, 5), (2, 5, 8)], "float32"),
    "vector matmul": (op.matmul, np.matmul, [(5,), (5, 8)], "float32"),
    "double conv": (op.nn.conv2d, convolve, [(1, 2, 4, 6), (3, 2, 3, 3)], "float64"),
    "total": (op.sum, np.sum, [(300, 200)], "float32"),
    "row maximum": (lambda x: op.max(x, 1), lambda x: x.max(1), [(400, 91)], "float32"),
    "argmax": (lambda x: op.argmax(x, 0), lambda x: x.argmax(0), [(300, 128)], "float32"),
    "compare": (op.less, np.less, [(300, 128), (128,)], "float32"),
    "cumsum": (lambda x: op.cumsum(x, 1), lambda x: x.cumsum(1), [(200, 200)], "float32"),
    "sinh": (op.sinh, np.sinh, [(3, 16)], "float32"),
    "sort": (op.sort, np.sort, [(3, 16)], "float32"),
}


@pytest.mark.parametrize("case", UNTILED)
def test_everything_else_stays_right(case):
    body, reference, shapes, dtype = UNTILED[case]
    arrays = [normal(*shape, dtype=dtype) for shape in shapes]
    (actual,) = load(lower(module(body, *shapes, dtype=dtype)))(*arrays)
    np.testing.assert_allclose(actual, reference(*arrays), rtol=1e-4, atol=1e-3)


def test_scheduled_kernels_pass_through():
    data = te.placeholder((1, 8, 64, 64), "float32")
    func = te.create_prim_func([data, te.compute(data.shape, lambda *i: data(*i) + 1)])
    func = func.without_attr("global_symbol").with_attr("op_pattern", 8)
    marked = func.with_attr("tirx.is_scheduled", True)
    weight = normal(8, 8, 1, 1)

    def body(x):
        builder = relax.BlockBuilder.current()
        y = builder.emit(op.nn.conv2d(x, relax.const(weight)))
        return op.nn.relu(relax.call_tir(builder.add_func(marked, "region"), [y], y.ty))

    lowered = lower(module(body, (1, 8, 64, 64)))
    tvm.ir.assert_structural_equal(lowered["region"], marked)
    array = normal(1, 8, 64, 64)
    assert_close(load(lowered)(array)[0], np.maximum(convolve(array, weight) + 1, 0))
    assert "T.parallel" in schedule_layer(func, HOST).script()


@pytest.mark.parametrize("rows", [70, tvm.tirx.Var("rows", "int32")], ids=str)
def test_a_kernel_with_int32_sizes_is_scheduled(rows):
    data, k = te.placeholder((rows, 600)), te.reduce_axis((0, 600))
    total = te.compute((rows,), lambda i: te.sum(data[i, 599 - k], k))
    out = te.compute(
        (600, rows), lambda j, i: data[i, j] - total[i] + (i * 2 - j).astype("float32")
    )
    func = schedule_layer(te.create_prim_func([data, out]), HOST)
    assert "T.parallel" in func.script()
    array, result = normal(70, 600), tvm.runtime.tensor(normal(600, 70))
    tvm.compile(func, HOST)(tvm.runtime.tensor(array), result)
    ramp = 2 * np.arange(70) - np.arange(600)[:, None]
    assert_close(result.numpy(), array.T - array.sum(1) + ramp)


@pytest.mark.parametrize(
    ("shape", "order"),
    [
        ((2, 37, 19, 21), (0, 2, 3, 1)),
        (("n", 300, "w"), (2, 0, 1)),
        ((40, 5, 3, 270), (3, 1, 2, 0)),
    ],
)
def test_permutations_are_transposed_in_registers(shape, order):
    lowered = lower(module(lambda x: op.permute_dims(x, order), shape))
    (kernel,) = kernels(lowered).values()
    assert "Shuffle" in kernel.script()
    for free in (3, 41):
        array = normal(*(free if isinstance(n, str) else n for n in shape))
        np.testing.assert_array_equal(load(lowered)(array)[0], array.transpose(order))


@pytest.mark.parametrize("winograd", [True, False])
def test_winograd_is_chosen_by_shape_unless_switched_off(winograd):
    weight, window = normal(16, 16, 3, 3) / 12, {"padding": (1, 1, 1, 1)}
    mod = module(lambda x: op.nn.conv2d(x, relax.const(weight), **window), ("n", 16, "h", "w"))
    lowered = lower(mod, winograd=winograd)
    assert any("spread" in func.script() for func in kernels(lowered).values()) == winograd
    run = load(lowered)
    for data in normal(1, 16, 1, 1), normal(2, 16, 23, 26):
        assert_close(run(data)[0], convolve(data, weight, **window))


@pytest.mark.parametrize("target", TARGETS)
def test_a_split_a_concat_and_a_residual_take_no_kernels(target):
    data, first, second, third = (
        normal(1, 3, 17, 16),
        normal(40, 3, 1, 1),
        normal(20, 20, 3, 3) / 13,
        normal(9, 60, 1, 1) / 8,
    )

    def body(x):
        emit = relax.BlockBuilder.current().emit
        halves = emit(op.split(op.nn.conv2d(x, relax.const(first)), 2, 1))
        a, b = emit(halves[0]), emit(halves[1])
        c = b + op.nn.silu(op.nn.conv2d(b, relax.const(second), padding=1))
        return op.nn.conv2d(op.concat([a, b, c], 1), relax.const(third))

    lowered = lower(module(body, data.shape), TARGETS[target])
    assert len(kernels(lowered)) == 4  # Three convolutions, and the result's transpose.
    a, b = np.split(convolve(data, first), 2, 1)
    c = convolve(b, second, padding=(1, 1, 1, 1))
    assert_close(
        load(lowered)(data)[0], convolve(np.hstack([a, b, b + c / (1 + np.exp(-c))]), third)
    )


@pytest.mark.parametrize(
    ("function", "exact"),
    [
        (op.exp, np.exp),
        (op.sigmoid, lambda x: 1 / (1 + np.exp(-x))),
        (op.tanh, np.tanh),
        (op.erf, np.vectorize(math.erf)),
    ],
    ids=["exp", "sigmoid", "tanh", "erf"],
)
def test_vector_math_has_its_stated_error(function, exact):
    sizes = np.concatenate([np.geomspace(1e-30, 1e30, 20000), np.linspace(0, 90, 200000)])
    x = np.float32([0, np.nan, np.inf, -np.inf, *sizes, *-sizes])
    (result,) = load(lower(module(function, x.shape)))(x)
    with np.errstate(all="ignore"):
        np.testing.assert_allclose(result, np.float32(exact(np.float64(x))), 4e-7, 2e-38)
    np.testing.assert_array_equal(result[:4], exact(np.float64(x[:4])))


def test_the_mean_of_a_large_flat_map_is_accurate():
    data = np.full((1, 300, 300, 16), 0.1, "float32")
    mod = module(lambda x: op.mean(x, [1, 2]), data.shape)
    (result,) = relax_models.load(relax_models.build(mod))(data)
    np.testing.assert_allclose(result, 0.1, rtol=1e-5)
