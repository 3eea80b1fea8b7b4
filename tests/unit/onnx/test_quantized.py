"""Quantized files, as onnxruntime's quantizer writes them."""

import numpy as np
import onnx
import pytest
from graphs import check, model
from layer_models import HOST, kernels
from quantizer import FORMS, quantized

import topi_ext
from topi_ext.models.reference import Reference
from topi_ext.relax import from_onnx
from topi_ext.relax.frontend.onnx.operators.microsoft import MICROSOFT
from topi_ext.testing import small_models

RANDOM = np.random.default_rng(0)
FEEDS = {"x": RANDOM.standard_normal((2, 8, 10, 12), "float32")}
ONE, ZERO = np.float32(0.1), np.uint8(3)


def weights(*shape):
    return RANDOM.standard_normal(shape, "float32") / 5


#: It has every operator that the quantizer has a form of.
MODEL = model(
    "float[n,8,10,12] x",
    """a = Conv<pads=[1,1,1,1]>(x, w, bias) b = LeakyRelu<alpha=0.1>(a) c = Sigmoid(b) d = Mul(b, c)
    e = Add(d, x) f = Concat<axis=1>(e, c) g = AveragePool<kernel_shape=[2,2], strides=[2,2]>(f)
    h = Pad(g, widths) i = MaxPool<kernel_shape=[3,3]>(h) j = Resize<mode="linear">(i, , twice)
    k = GlobalAveragePool(g) l = Flatten(k) m = Gemm<transB=1>(l, dense, shift) o = Softmax(m)
    p = Where(chosen, m, o) q = Transpose<perm=[0,2,3,1]>(j) r = MatMul(q, matrix)
    y = Neg(p) z = Neg(r)""",
    "float[n,5] y, float[n,10,12,7] z",
    w=weights(8, 8, 3, 3),
    bias=weights(8),
    widths=[0, 0, 1, 1] * 2,
    twice=np.float32([1, 1, 2, 2]),
    dense=weights(5, 16),
    shift=weights(5),
    chosen=np.array([True, False] * 2 + [True]),
    matrix=weights(16, 7),
)
del MODEL.opset_import[1]


def agrees(proto, feeds):
    results = topi_ext.compile_model(proto).run(None, feeds)
    assert Reference(proto).disagreement(feeds, results) is None
    return results


@pytest.mark.parametrize(
    "form", [FORMS[0], *(pytest.param(form, marks=pytest.mark.slow) for form in FORMS[1:])]
)
def test_each_form_agrees_with_onnxruntime(form):
    proto = quantized(MODEL, form, [FEEDS])
    if form == "qlinear":
        written = {node.op_type for node in proto.graph.node}
        assert MICROSOFT.keys() <= written
    agrees(proto, FEEDS)


@pytest.mark.slow
@pytest.mark.parametrize("name", small_models.DETECTORS)
def test_a_quantized_detector_with_region_operators(name):
    feeds, layers = {"images": small_models.picture()}, ["Conv", "Gemm", "MaxPool", "Resize"]
    proto = onnx.shape_inference.infer_shapes(small_models.DETECTORS[name]())
    assert len(agrees(quantized(proto, "qdq", [feeds], op_types_to_quantize=layers), feeds)[0]) > 1


@pytest.mark.parametrize("form", ["qdq", "qlinear"])
def test_no_float_tensor_stands_between_quantized_layers(form):
    fused = topi_ext.relax.FuseKernels(HOST)(from_onnx(quantized(MODEL, form, [FEEDS])))
    results = {name: str(func.params[-1].dtype) for name, func in kernels(fused).items()}
    for layer in ("conv2d", "matmul", "pool", "mean", "resize", "softmax"):
        own = [name for name in results if layer in name]
        assert own and all(results[name] == "uint8" or "negative" in name for name in own), results
    assert not any("sigmoid" in name or "leaky" in name for name in results)


def test_weights_alone_in_8_bits_run_in_float32():
    body = """w = DequantizeLinear<axis=0>(q, s) a = Conv(x, w)
        m = DequantizeLinear(r, t) y = MatMul(a, m)"""
    whole = {
        "q": RANDOM.integers(-128, 128, (4, 8, 3, 3), "int8"),
        "r": np.int8(weights(10, 3) * 99),
    }
    check(
        model("float[2,8,10,12] x", body, s=np.float32([1, 2, 3, 4]) / 999, t=ONE, **whole), FEEDS
    )


def test_a_layer_after_a_branch_is_of_integers_too():
    body = """w = DequantizeLinear(q, s)
        a = If<then_branch = p () => (t) { t = Neg(x) },
            else_branch = r () => (e) { e = Abs(x) }>(c)
        b = QuantizeLinear(a, s, z) d = DequantizeLinear(b, s, z) y = Conv(d, w)"""
    whole = RANDOM.integers(-128, 128, (4, 8, 1, 1), "int8")
    proto = model("float[2,8,10,12] x, bool c", body, q=whole, s=ONE, z=ZERO)
    fused = kernels(topi_ext.relax.FuseKernels(HOST)(from_onnx(proto)))
    (conv,) = (func for name, func in fused.items() if "conv2d" in name)
    assert "int8" in [str(param.dtype) for param in conv.params]
    check(proto, {**FEEDS, "c": np.array(False)}, tolerance=1e-3)


def test_sums_that_could_pass_int32_stay_in_float32():
    body = "a = DequantizeLinear(x, s) b = DequantizeLinear(w, s) y = MatMul(a, b)"
    proto = model("uint8[1,40000] x", body, s=ONE, w=np.full((40000, 1), 255, "uint8"))
    check(proto, {"x": np.full((1, 40000), 255, "uint8")}, tolerance=1e-3)


@pytest.mark.parametrize(
    ("node", "cause"),
    [
        ("QLinearGlobalAveragePool<channels_last=1>(x, s, z, s, z)", "channels_last"),
        ("QLinearSigmoid(x, s, z)", "the inputs must be"),
        ("QLinearSigmoid(s, s, z, s, z)", "x cannot be float32"),
        ("QLinearConcat<axis=0>(s, z, x, s)", "followed by its scale"),
        ("QLinearConcat<axis=0>(s, z, x, z, s)", "followed by its scale"),
        ("QLinearAdd(x, pair, z, x, s, z, s, z)", "one number"),
        ("FusedConv(x, x)", "other domains"),
    ],
)
def test_a_wrong_node_of_microsofts_is_refused(node, cause):
    constants = {"s": ONE, "z": ZERO, "pair": np.float32([1, 2])}
    with pytest.raises(ValueError, match=cause):
        from_onnx(model("uint8[1,2,2,2] x", f"y = com.microsoft.{node}", **constants))


PAIRS = {"a": np.uint8(np.indices((256, 256))[0]), "b": np.uint8(np.indices((256, 256))[1])}


@pytest.mark.parametrize(
    ("body", "scales"),
    [
        ("y = com.microsoft.QLinearAdd(a, s, z, b, t, z, u, z)", (0.11, 0.13, 0.02)),
        ("y = com.microsoft.QLinearSoftmax<axis=1, opset=13>(b, s, z, t, z)", (0.5, 1 / 255.7, 1)),
        ("w = Cast<to=3>(b) y = MatMulInteger(a, w)", (1, 1, 1)),
    ],
    ids=["terms that cancel", "a scale that is floored", "sums that saturate in onnxruntime"],
)
def test_the_check_passes(body, scales):
    constants = dict(zip("stu", map(np.float32, scales), strict=True))
    proto = model("uint8[256,256] a, uint8[256,256] b", body, z=np.uint8(100), **constants)
    proto.opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    agrees(proto, PAIRS)


class TestTheCheck:
    """The judge is shown a compiled model that rounds otherwise."""

    BODY = "a = Add(x, shift) q = QuantizeLinear(a, s, z) b = DequantizeLinear(q, s, z) y = Exp(b)"

    def fault(self, monkeypatch, x, shift):
        def shifted(by):
            return model("float[3] x", self.BODY, s=np.float32(1), z=ZERO, shift=np.float32(by))

        def compile_shifted(proto, *_):
            proto.graph.ClearField("initializer")
            proto.graph.initializer.extend(shifted(shift).graph.initializer)
            return topi_ext.compile_model(proto)

        monkeypatch.setattr("topi_ext.models.reference.compile_onnx", compile_shifted)
        feeds = {"x": np.float32([0, x, 2])}
        results = topi_ext.compile_model(shifted(shift)).run(None, feeds)
        return Reference(shifted(0)).disagreement(feeds, results)

    def test_allows_a_step_at_a_tie(self, monkeypatch):
        assert self.fault(monkeypatch, 2.5, 1e-4) is None

    def test_allows_none_elsewhere(self, monkeypatch):
        fault = self.fault(monkeypatch, 2.45, 0.06)
        assert "q differs in 1 of 3 values" in fault and "it is 6, and should be 5" in fault

    def test_judges_what_follows_the_last_rounding(self):
        proto = model("float[3] x", self.BODY, s=np.float32(1), z=ZERO, shift=np.float32(0))
        feeds = {"x": np.float32([0, 1, 2])}
        assert Reference(proto).disagreement(feeds, [np.exp(feeds["x"])]) is None
        assert "y differs" in Reference(proto).disagreement(feeds, [np.exp(feeds["x"]) * 1.01])
