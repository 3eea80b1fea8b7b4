"""Operators on the inputs where importers go wrong, beside onnxruntime."""

import sys

import numpy as np
import onnx
import pytest
from graphs import assert_same, check, model, onnxruntimes, run_together

import topi_ext

RANDOM = np.random.default_rng(0)


def floats(*shape):
    return RANDOM.standard_normal(shape, "float32")


def declared(feeds):
    names = {"float32": "float", "float64": "double"}
    return ", ".join(
        f"{names.get(x.dtype.name, x.dtype.name)}{list(x.shape)} {n}" for n, x in feeds.items()
    )


IMAGE = RANDOM.integers(0, 256, (1, 3, 17, 23), "uint8")
#: For each opset: a body, its inputs, and its constants.
CASES = {
    11: [
        ("y = Softmax<axis=1>(x)", {"x": floats(1, 2, 3)}, {}),
        ("y = Hardmax<axis=1>(x)", {"x": floats(2, 2, 3)}, {}),
        ("y = Unsqueeze<axes=[1,0]>(x)", {"x": floats(2, 3)}, {}),
        ("y = OneHot(x, d, v)", {"x": np.int64([1, -1, 7])}, {"d": 4, "v": np.float32([2, 5])}),
        ("y = ReduceMean<axes=[1]>(x)", {"x": np.int32([[1, 2, 4], [-1, -2, -4]])}, {}),
        ("y = ReduceL2(x)", {"x": np.int32([3, 4, 1])}, {}),
        ("y = DequantizeLinear(x, s, z)", {"x": IMAGE}, {"s": np.float32(0.1), "z": np.uint8(7)}),
        (
            "s = SplitToSequence(x, six) a = SequenceAt(s, one) b = SequenceErase(s, one)"
            "c = SequenceInsert(b, a, zero) y = ConcatFromSequence<axis=0>(c)",
            {"x": floats(10)},
            {"six": 6, "one": 1, "zero": 0},
        ),
    ],
    19: [
        (
            "y = LpPool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>(x)",
            {"x": np.ones((1, 1, 3, 3), "f")},
            {},
        ),
        ("y = LRN<size=3, alpha=0.5>(x)", {"x": floats(1, 5, 2, 3)}, {}),
        (
            'y = Einsum<equation="bchw,bkc->bkhw">(x, z)',
            {"x": floats(2, 3, 4, 5), "z": floats(2, 6, 3)},
            {},
        ),
        (
            'y = Einsum<equation="...ii,...j,jk">(x, z, w)',
            {"x": floats(2, 3, 3), "z": floats(1, 4)},
            {"w": floats(4, 5)},
        ),
        (
            "w = DequantizeLinear<axis=0>(q, s) c = Conv(x, w) r = QuantizeLinear(c, t, z)"
            "y = DequantizeLinear(r, t, z)",
            {"x": floats(1, 3, 5, 5)},
            {
                "q": RANDOM.integers(-128, 128, (4, 3, 3, 3), "int8"),
                "s": np.float32([0.01, 0.02, 0.03, 0.04]),
                "t": np.float32(0.1),
                "z": np.int8(-3),
            },
        ),
        *(
            (f"y = Resize<{how}>(x, , , s)", {"x": x}, {"s": sizes})
            for sizes in ([1, 3, 7, 10], [1, 3, 40, 9])
            for x, how in (
                (IMAGE, 'mode="linear"'),
                (IMAGE * 0 + 100, 'mode="linear", coordinate_transformation_mode="asymmetric"'),
                (IMAGE, 'mode="linear", antialias=1'),
                (IMAGE, 'mode="cubic", antialias=1'),
                (np.float32(IMAGE / 255), 'mode="linear", antialias=1'),
                (np.float32(IMAGE / 255), 'mode="cubic", antialias=1, exclude_outside=1'),
            )
        ),
        (
            'y = Resize<mode="linear">(x, , , s)',
            {"x": IMAGE.transpose(0, 2, 3, 1)},
            {"s": [1, 7, 30, 3]},
        ),
    ],
}


@pytest.mark.parametrize("fed", [True, False], ids=["tensors", "constants"])
@pytest.mark.parametrize("opset", CASES)
def test_tensors_and_constants_get_onnxruntimes_values(opset, fed):
    cases = CASES[opset]
    protos = [model(declared(x), body, opset=opset, **given) for body, x, given in cases]
    expected = [onnxruntimes(proto, x) for proto, (_, x, _) in zip(protos, cases, strict=True)]
    if not fed:
        protos = [model("", body, opset=opset, **x, **given) for body, x, given in cases]
    results = run_together(protos, [x if fed else {} for _, x, _ in cases])
    for actual, wanted, (body, *_) in zip(results, expected, cases, strict=True):
        assert_same(actual, wanted, label=body)


def test_einsum_broadcasts_a_size_of_one():
    proto = model("float[n] x, float[m] z", 'y = Einsum<equation="i,i->i">(x, z)')
    compiled, x = topi_ext.compile_model(proto), np.float32([1, 2, 3])
    assert compiled.run(None, {"x": x, "z": np.float32([10])})[0].tolist() == [10, 20, 30]
    with pytest.raises(
        ValueError, match=r"Einsum 'y': the shapes \(3\) and \(2\) do not broadcast"
    ):
        compiled.run(None, {"x": x, "z": x[:2]})


@pytest.mark.parametrize("rounding", ["round_prefer_floor", "round_prefer_ceil"])
@pytest.mark.skipif(sys.version_info < (3, 11), reason="needs onnxruntime 1.27, and so Python 3.11")
def test_nearest_resize_breaks_ties_as_onnxruntime_does(rounding):
    sizes = [(old, new) for old in range(1, 65) for new in range(1, 65)]
    proto = model("float[n] x, int64[1] s", f'y = Resize<nearest_mode="{rounding}">(x, , , s)')
    check(proto, *({"x": np.arange(old, dtype="f"), "s": np.int64([new])} for old, new in sizes))


@pytest.mark.parametrize("how", ['mode="nearest"', 'mode="linear"', 'mode="linear", antialias=1'])
def test_resize_by_scales_that_come_from_a_shape(how):
    body = f"""s = Shape<start=2>(x) f = Cast<to=1>(s) r = Div(wanted, f)
        scales = Concat<axis=0>(ones, r) y = Resize<{how}>(x, , scales)"""
    constants = {"wanted": np.float32([8, 12]), "ones": np.float32([1, 1])}
    proto = model("float[1,3,h,w] x", body, opset=19, **constants)
    check(proto, {"x": floats(1, 3, 16, 6)}, {"x": floats(1, 3, 5, 31)})


def test_a_size_of_zero_in_reshape_copies_the_inputs():
    body = "n = Shape<end=1>(x) s = Concat<axis=0>(last, n) y = Reshape(x, s)"
    check(model("float[n,8] x", body, last=[-1]), *({"x": floats(n, 8)} for n in (0, 1, 4)))


def test_split_to_sequence_by_computed_sizes():
    body = """n = Shape(x) rest = Sub(n, two) sizes = Concat<axis=0>(rest, two)
        parts = SplitToSequence(x, sizes)
        y = SequenceAt(parts, first) z = SequenceAt(parts, last)"""
    proto = model("float[n] x", body, "y, z", two=[2], first=0, last=-1)
    check(proto, {"x": floats(7)}, {"x": floats(2)})


def test_attention_on_any_number_of_tokens():
    body = "y = Attention<q_num_heads=4, kv_num_heads=2, is_causal=1>(q, k, k)"
    proto = model("float[b,n,16] q, float[b,n,8] k", body, opset=23)
    check(proto, *({"q": floats(b, n, 16), "k": floats(b, n, 8)} for b, n in ((1, 5), (2, 33))))


def test_nodes_may_be_out_of_order():
    proto = model("float[3] x", "y = Add(b, a) b = Neg(a) a = Exp(x)")
    assert topi_ext.compile_model(proto).run(None, {"x": floats(3)})[0].tolist() == [0, 0, 0]


def test_a_function_has_its_own_defaults_and_opset():
    functions = """
        <domain: "local", opset_import: ["" : 17]>
        leaky <slope: float = 0.5> (a) => (b) { b = LeakyRelu<alpha: float = @slope>(a) }
        <domain: "local", opset_import: ["" : 17, "local" : 1]>
        outer <gain> (a) => (b) { b = local.leaky<slope: float = @gain>(a) }
        <domain: "local", opset_import: ["" : 11]>
        old (a) => (b) { b = Unsqueeze<axes=[0]>(a) }"""
    body = """a = local.leaky(x) b = local.leaky<slope=0.25>(x) c = local.outer(x)
        d = local.outer<gain=2.0>(x) e = local.old(x)"""
    compiled = topi_ext.compile_model(model("float[1] x", body, "a, b, c, d, e", 17, functions))
    results = compiled.run(None, {"x": np.float32([-1])})
    assert [x.tolist() for x in results] == [[-0.5], [-0.25], [-0.5], [-2], [[-1]]]


def test_an_input_with_an_initializer_may_be_fed(tmp_path):
    x, bias = floats(3), floats(3)
    proto = model("float[3] x, float[3] bias", "y = Add(x, bias)", bias=np.float32([1, 2, 3]))
    compiled = check(proto, {"x": x}, {"x": x, "bias": bias}, {"x": x})
    assert [port.name for port in compiled.get_inputs()] == ["x"]
    compiled.save(tmp_path / "fixed.so")
    with pytest.raises(ValueError, match="has an initializer, give its shape when you compile"):
        topi_ext.load_model(tmp_path / "fixed.so").run(None, {"x": x, "bias": bias})
    topi_ext.compile_model(proto, {"bias": [3]}).save(tmp_path / "open.so")
    assert_same(
        topi_ext.load_model(tmp_path / "open.so").run(None, {"x": x, "bias": bias}), [x + bias]
    )


def test_a_large_constant_stays_a_formula(tmp_path):
    body = "c = ConstantOfShape<value=float[1] {2}>(size) y = Add(c, x)"
    compiled = check(model("float[1] x", body, size=[4096, 4096]), {"x": floats(1)})
    compiled.save(tmp_path / "model.so")
    assert (tmp_path / "model.so").stat().st_size < 2**20
    with pytest.raises(
        ValueError, match=r"ConstantOfShape: .*\(1000000, 1000000\) takes 3725 GiB.*\(c\)"
    ):
        topi_ext.compile_model(model("float[1] x", body, size=[10**6, 10**6]))
    with pytest.raises(MemoryError, match="too large"):
        proto = model("float[1] x, int64[2] size", body)
        topi_ext.compile_model(proto).run(None, {"x": floats(1), "size": np.int64([10**7] * 2)})


def test_weights_in_four_bits():
    proto = model(
        "float[4] x", "w = DequantizeLinear(q, s) y = Mul(x, w)", opset=21, s=np.float32(0.5)
    )
    proto.graph.initializer.append(
        onnx.helper.make_tensor("q", onnx.TensorProto.INT4, [4], [-8, -1, 2, 7])
    )
    check(proto, {"x": floats(4)})
