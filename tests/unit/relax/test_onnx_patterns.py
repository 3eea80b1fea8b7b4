"""A small graph for each pattern that exported detectors hold, beside onnxruntime."""

import numpy as np
import onnx
import onnxruntime
import pytest
from relax_models import CUDA, build, plain

import topi_ext
from topi_ext.testing import nvcc

CONSTANTS = """<int64[1] zero = {0}, int64[1] one = {1}, int64[1] two = {2}, int64[1] three = {3},
    int64[1] last = {-1}, int64 first = {0}, int64 step = {1}, float half = {0.5}>"""

#: Each computes y from x, which is (n, m).
PATTERNS = {
    "arithmetic on a shape": """
        s = Shape(x) t = Add(s, one) u = Min(t, three) p = ReduceProd(u) q = ReduceMin(s)
        r = Tile(q, two) v = Mul(p, r) c = Concat<axis=0>(v, s) y = Cast<to=1>(c)""",
    "top k of a computed k": """
        s = Shape<start=1>(x) c = Concat<axis=0>(s, three) k = ReduceMin(c) v, i = TopK(x, k)
        g = GatherElements<axis=1>(x, i) y = Add(g, v)""",
    "resize to sizes from the data": """
        b = Greater(x, half) i = NonZero(b) n = Shape<start=1>(i) w = Add(n, one)
        wide = Expand(half, w) k = ReduceSum(wide) l = Cast<to=7>(k) h = Add(l, two)
        s = Concat<axis=0>(h, w) y = Resize<mode="linear">(x, , , s)""",
    "reshape to a computed tensor": """
        z = ReduceMax<keepdims=0>(x) f = Floor(z) i = Cast<to=7>(f) j = Add(i, last)
        s = Concat<axis=0>(j, one) y = Reshape(x, s)""",
    "a constant of an empty shape, expanded": """
        e = Shape(half) c = ConstantOfShape<value=float[1] {2}>(e) s = Shape(x) w = Expand(c, s)
        y = Mul(w, x)""",
    "slices with computed ends, joined": """
        m = Shape<start=1>(x) h = Div(m, two) a = Slice(x, zero, h, one) b = Slice(x, h, m, one)
        c = Concat<axis=1>(b, a) y = Sub(c, x)""",
    "the first few that are kept, padded": """
        r = ReduceMax<axes=[1], keepdims=0>(x) b = Greater(r, half) i = NonZero(b)
        k = Squeeze(i, zero) f = Slice(k, zero, three) g = Gather(x, f) n = Shape<end=1>(g)
        d = Sub(three, n) p = Concat<axis=0>(zero, zero, d, zero) y = Pad(g, p)""",
    "rows scattered back": """
        r = ReduceMax<axes=[1], keepdims=0>(x) b = Greater(r, half) i = NonZero(b) t = Transpose(i)
        g = GatherND(x, t) n = Neg(g) s = Shape(n) e = Expand(t, s) a = ScatterElements(x, e, n)
        y = ScatterND(a, t, g)""",
    "a branch on whether anything is found": """
        b = Greater(x, half) i = NonZero(b) n = Size(i) none = Equal(n, first)
        k = If<then_branch = a () => (int64[0] e) { e = Constant<value=int64[0] {}>() },
               else_branch = c () => (int64[k] f) {
                   j = Gather(i, zero) f = Squeeze(j, zero) }>(none)
        g = Gather(x, k) y = Exp(g)""",
    "a loop that appends": """
        s = Shape(x) n = Gather(s, first) e = Slice(x, zero, zero) go = Equal(first, first)
        y = Loop<body = body (int64 i, bool c, float[k, m] rows) => (bool d, float[l, m] more) {
            d = Identity(c) j = Unsqueeze(i, zero) r = Gather(x, j) q = CumSum(r, step)
            more = Concat<axis=0>(q, rows) }>(n, go, e)""",
    "a loop that stops itself": """
        go = Equal(first, first)
        y = Loop<body = body (int64 i, bool c, float[k, l] v) => (bool d, float[k, l] w) {
            w = Add(v, half) low = ReduceMin<keepdims=0>(w) bar = Constant<value_float=5000.0>()
            d = Less(low, bar) }>(, go, x)""",
    "a range from a size": """
        s = Shape(x) m = Gather(s, step) f = Cast<to=1>(m) r = Range(half, f, half)
        t = Unsqueeze(r, one) u = Unsqueeze(x, one) y = Mul(u, t)""",
}


def parsed(body, inputs="float[n, m] x"):
    header = '<ir_version: 10, opset_import: ["" : 17, "mmcv" : 1]>'
    return onnx.parser.parse_model(f"{header} graph ({inputs}) => (y) {CONSTANTS} {{ {body} }}")


def samples():
    random = np.random.default_rng(0)
    return [
        random.random(shape, "float32") * top
        for shape, top in (((9, 5), 0.6), ((1, 2), 0.9), ((3, 20), 0.4))
    ]


@pytest.mark.parametrize("name", PATTERNS)
@pytest.mark.slow
def test_one_model_serves_every_size(name):
    proto = parsed(PATTERNS[name])
    model, session = (
        topi_ext.compile_model(proto),
        onnxruntime.InferenceSession(proto.SerializeToString()),
    )
    for x in samples():
        (result,), (expected,) = (engine.run(None, {"x": x}) for engine in (model, session))
        np.testing.assert_allclose(result, expected, 1e-5, 1e-5, strict=True)


@pytest.mark.parametrize("name", ["the first few that are kept, padded", "a loop that appends"])
def test_is_right_with_tvms_own_pipeline(name):
    proto, x = parsed(PATTERNS[name]), samples()[0]
    (expected,) = onnxruntime.InferenceSession(proto.SerializeToString()).run(None, {"x": x})
    np.testing.assert_allclose(plain(topi_ext.relax.from_onnx(proto))(x)[0], expected, atol=1e-5)


@pytest.mark.toolkit
@pytest.mark.slow
@pytest.mark.parametrize("name", ["top k of a computed k", "rows scattered back"])
def test_compiles_for_cuda(name):
    with nvcc.keeping_source():
        executable = build(topi_ext.relax.from_onnx(parsed(PATTERNS[name])), CUDA)
    assert nvcc.compile_source(executable)


def test_resize_keeps_the_scale_that_it_is_given():
    body = 's = Constant<value=float[2] {1, 0.7}>() y = Resize<mode="linear">(x, , s)'
    (result,) = topi_ext.compile_model(parsed(body)).run(None, {"x": [[0, 10, 20, 30, 40]]})
    np.testing.assert_allclose(result, [[2.14, 16.43, 30.71]], atol=0.01)
