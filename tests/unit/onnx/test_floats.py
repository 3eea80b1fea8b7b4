"""Floats mean what the file says: narrow types, NaN, cancellation and Winograd's rounding."""

import ml_dtypes
import numpy as np
import onnx
import pytest
import tvm
from graphs import assert_same, check, model, onnxruntimes, run_together
from layer_models import HOST, kernels, lower
from relax_models import fast
from tvm import relax

import topi_ext
from topi_ext.relax import from_onnx

RANDOM = np.random.default_rng(0)
SPECIAL = np.float32([np.nan, np.inf, -np.inf, 0, -0.0, 1, -1, 1.3, 2.5, -2.5, 1e-30, 3e38] * 3)
TRAINED = RANDOM.standard_normal((32, 32, 3, 3), "float32") / 17


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_are_summed_in_float32(dtype):
    body = """mean = GlobalAveragePool(map) conv = Conv(deep, w) product = MatMul(row, column)
        zeros = Sub(long, long) soft = Softmax(zeros) total = ReduceSum(soft)
        running = CumSum(row, one) last = ReduceMax(running)"""
    shapes = {"map": (1, 1, 80, 80), "deep": (1, 512, 3, 3), "row": (1, 4096), "long": (1, 6400)}
    inputs = ", ".join(f"{dtype}{list(shape)} {name}" for name, shape in shapes.items())
    weights = {"w": np.ones((1, 512, 3, 3), dtype), "column": np.ones((4096, 1), dtype)}
    proto = model(inputs, body, "mean, conv, product, total, last", 22, one=1, **weights)
    feeds = {name: np.ones(shape, dtype) for name, shape in shapes.items()}
    results = topi_ext.compile_model(proto).run(None, feeds)
    assert {x.dtype.name for x in results} == {dtype}
    assert [float(x.item()) for x in results] == [1, 4608, 4096, 1, 4096]


def test_a_float16_model_has_the_kernels_of_its_float32_twin():
    def weights(dtype, kind):
        body = "a = Conv<pads=[1,1,1,1]>(x, w) s = Sigmoid(a) b = Mul(a, s) y = Conv(b, w)"
        mod = lower(from_onnx(model(f"{kind}[1,32,32,32] x", body, w=TRAINED.astype(dtype))))
        return sorted(str(f.params[1].shape) for name, f in kernels(mod).items() if "conv" in name)

    assert weights("float16", "float16") == weights("float32", "float") != []


def test_a_module_from_elsewhere_sums_float16_in_float32():
    x, builder = relax.Var("x", relax.TensorType([1, 4096], "float16")), relax.BlockBuilder()
    with builder.function("main", [x]):
        with builder.dataflow():
            product = relax.op.matmul(x, relax.const(np.ones((4096, 1), "float16")))
            both = builder.emit_output(relax.Tuple([product, relax.op.mean(x)]))
        builder.emit_func_output(both)
    assert [y.item() for y in fast(builder.get())(np.ones((1, 4096), "float16"))] == [4096, 1]


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_a_cast_rounds_even_if_it_is_undone(dtype):
    code = onnx.helper.np_dtype_to_tensor_dtype(np.dtype(dtype))
    x = np.concatenate([SPECIAL, RANDOM.standard_normal(64, "float32")])
    proto = model("float[100] x", f"h = Cast<to={code}>(x) y = Cast<to=1>(h)")
    with np.errstate(over="ignore"):
        assert_same(
            topi_ext.compile_model(proto).run(None, {"x": x}), [x.astype(dtype).astype("f")], 0
        )


#: Each with NumPy's answer, for x and for z, which is x shifted by one place.
IEEE = {
    "y = Relu(x)": lambda x, z: np.maximum(x, 0),
    "y = Mul(x, zero)": lambda x, z: x * 0,
    "y = Div(zero, x)": lambda x, z: 0 / x,
    "y = Div(x, zero)": lambda x, z: x / 0,
    "y = Sub(x, x)": lambda x, z: x - x,
    "a = Add(x, big) y = Sub(a, big)": lambda x, z: (x + 12582912) - 12582912,
    "a = Add(x, z) y = Sub(a, z)": lambda x, z: (x + z) - z,
    "a = Add(z, x) y = Sub(x, a)": lambda x, z: x - (z + x),
    "a = Greater(x, zero) y = Not(a)": lambda x, z: ~(x > 0),
    "a = Equal(x, one) y = Not(a)": lambda x, z: x != 1,
    "a = Equal(x, x) y = Not(a)": lambda x, z: np.isnan(x),
    "y = LessOrEqual(x, x)": lambda x, z: x <= x,
    "a = Less(x, z) b = GreaterOrEqual(x, z) y = Or(a, b)": lambda x, z: (x < z) | (x >= z),
    "a = Greater(x, zero) b = LessOrEqual(x, zero) c = Where(b, one, big) y = Where(a, zero, c)": (
        lambda x, z: np.where(x > 0, 0, np.where(x <= 0, 1, 12582912)).astype("f")
    ),
    "y = Max(x, z)": np.maximum,
    "y = Min(x, z)": np.minimum,
    "y = Max(x, one)": lambda x, z: np.maximum(x, 1),
    "y = Clip(x, zero, one)": lambda x, z: np.clip(x, 0, 1),
    "y = HardSigmoid<alpha=0.5>(x)": lambda x, z: np.clip(x / 2 + 0.5, 0, 1),
    "y = LeakyRelu<alpha=0.5>(x)": lambda x, z: np.where(x < 0, x / 2, x),
    "y = Sign(x)": lambda x, z: np.sign(x),
    "y = Cast<to=9>(x)": lambda x, z: x != 0,
    "y = ReduceMax(z)": lambda x, z: z.max(keepdims=True),
    "y = ReduceMin(z)": lambda x, z: z.min(keepdims=True),
    "y = ArgMax(z)": lambda x, z: z.argmax(keepdims=True),
    "y = NonZero(x)": lambda x, z: np.array(x.nonzero()),
    "a = Div(x, three) y = Floor(a)": lambda x, z: np.floor(x / 3),
}
NUMBERS = {"zero": 0, "one": 1, "three": 3, "big": 12582912}
NUMBERS = {name: np.float32(x) for name, x in NUMBERS.items()}


@pytest.mark.parametrize("fed", [True, False], ids=["tensors", "constants"])
def test_nan_and_rounding_survive_the_simplifier(fed):
    arrays = {"x": SPECIAL, "z": np.roll(SPECIAL, 1)}
    inputs, feeds = ("float[36] x, float[36] z", arrays) if fed else ("", {})
    protos = [model(inputs, body, **NUMBERS, **({} if fed else arrays)) for body in IEEE]
    for (body, formula), actual in zip(
        IEEE.items(), run_together(protos, [feeds] * len(IEEE)), strict=True
    ):
        with np.errstate(all="ignore"):
            assert_same(actual, [formula(*arrays.values())], 0, body)


def test_biases_that_round_a_convolution_are_not_merged():
    big = np.full((1, 1, 1), 12582912, "float32")
    body = "c = Conv(x, w) a = Add(c, up) y = Add(a, down)"
    proto = model("float[1,1,1,2] x", body, w=np.ones((1, 1, 1, 1), "f"), up=big, down=-big)
    (y,) = topi_ext.compile_model(proto).run(None, {"x": [[[[1.3, -2.7]]]]})
    assert y.ravel().tolist() == [1, -3]


def touched(shape, pixel, kernel, stride=1, dilation=1, start=0):
    mask = np.zeros(shape, bool)
    rows, columns = (start + n * stride + np.arange(kernel) * dilation for n in pixel)
    mask[..., rows[:, None], columns] = True
    return mask


@pytest.mark.parametrize(
    ("node", "window"),
    [
        ("Conv<pads=[1,1,1,1]>(x, w)", {"start": -1}),
        ("ConvTranspose<strides=[2,2]>(x, w)", {"stride": 2}),
        ("ConvTranspose<strides=[4,4]>(x, w)", {"stride": 4}),
        ("ConvTranspose<strides=[2,2], dilations=[2,2]>(x, w)", {"stride": 2, "dilation": 2}),
        ("MaxPool<kernel_shape=[3,3], pads=[1,1,1,1]>(x)", {"start": -1}),
    ],
)
def test_a_nan_or_an_infinity_stays_in_its_window(node, window):
    proto = model("float[1,32,22,22] x", f"y = {node}", w=TRAINED)
    clean = RANDOM.standard_normal((1, 32, 22, 22), "float32")
    compiled, (expected,) = (
        check(proto, {"x": clean}, tolerance=1e-4),
        onnxruntimes(proto, {"x": clean}),
    )
    for value, pixel in ((np.nan, (7, 8)), (np.inf, (20, 3)), (np.nan, (4, 19))):
        x = clean.copy()
        x[(0, 5, *pixel)] = value
        (y,) = compiled.run(None, {"x": x})
        inside = touched(y.shape, pixel, 3, **window)
        inside[:, np.arange(32) != 5] &= "Conv" in node
        assert np.array_equal(np.isnan(y) if np.isnan(value) else np.isinf(y), inside)
        np.testing.assert_allclose(y[~inside], expected[~inside], atol=1e-4)


def test_a_dilated_mask_is_exact():
    mask = np.float32(RANDOM.random((1, 16, 32, 32)) < 0.002)
    body = "c = Conv<pads=[1,1,1,1]>(x, w) y = Greater(c, zero)"
    proto = model("float[1,16,32,32] x", body, "y, c", w=np.ones((16, 16, 3, 3), "f"), **NUMBERS)
    check(proto, {"x": mask}, tolerance=0)


@pytest.mark.parametrize(
    ("weights", "after", "uses_it"),
    [
        (TRAINED, "y = Relu(c)", True),
        (TRAINED, "y = PRelu(c, three)", True),
        (TRAINED, "d = Conv(c, pointwise) y = Greater(d, zero)", True),
        (TRAINED, "d = Add(c, three) s = Sigmoid(d) y = Greater(s, zero)", True),
        (np.rint(TRAINED * 500), "y = Relu(c)", False),
        (np.full_like(TRAINED, 1 / 9), "y = Relu(c)", False),
        (TRAINED, "y = Greater(c, zero)", False),
        (TRAINED, "s = Sigmoid(c) y = Less(s, one)", False),
        (TRAINED, "d = Add(c, three) r = Relu(d) t = Transpose(r) y = Round(t)", False),
        (TRAINED, "p = MaxPool<kernel_shape=[2,2]>(c) y = Cast<to=6>(p)", False),
        (TRAINED, "y = ArgMax<axis=1>(c)", False),
        (TRAINED, "y = NonZero(c)", False),
        (TRAINED, "y = QuantizeLinear(c, one)", False),
    ],
)
def test_winograd_is_for_trained_layers_that_nothing_compares(weights, after, uses_it):
    constants = {"w": weights, "pointwise": TRAINED[..., :1, :1], **NUMBERS}
    proto = model("float[1,32,32,32] x", f"c = Conv<pads=[1,1,1,1]>(x, w) {after}", **constants)
    fused = topi_ext.relax.FuseKernels(HOST)(from_onnx(proto))
    assert (
        '"winograd": true' in tvm.IRModule(kernels(fused)).script().replace("\\", "")
    ) == uses_it
