"""If, Loop, and tensors whose rank a run decides."""

import numpy as np
import onnx
import pytest
from graphs import check, model

import topi_ext

RANDOM = np.random.default_rng(0)
#: What torch exports for `x.squeeze(1)`, if that size is not known.
SQUEEZE = """shape = Shape(x) size = Gather(shape, one) is_one = Equal(size, one)
    s = If<then_branch = a () => (t) { t = Squeeze(x, one) },
           else_branch = b () => (e) { e = Identity(x) }>(is_one)"""


def feeds(*shapes):
    return [{"x": RANDOM.standard_normal(shape, "float32")} for shape in shapes]


def test_the_arms_of_an_if_may_differ_in_rank():
    body = f"{SQUEEZE} y = Exp(s) twice = Add(s, y) flat = Reshape(twice, last)"
    proto = model("float[n,m,3] x", body, "y, flat", one=[1], last=[-1])
    compiled = check(proto, *feeds((2, 1, 3), (2, 4, 3), (0, 1, 3)))
    assert compiled.get_outputs()[0].shape is None


def test_a_rank_that_a_later_node_cannot_take_fails_the_run():
    proto = model("float[n,m,3] x", f"{SQUEEZE} y = Transpose<perm=[1,0]>(s)", one=[1])
    compiled, (fits, other) = topi_ext.compile_model(proto), feeds((2, 1, 3), (2, 2, 3))
    assert np.array_equal(compiled.run(None, fits)[0], fits["x"][:, 0].T)
    with pytest.raises(ValueError, match="Transpose 'y': an input has 3 axes"):
        compiled.run(None, other)


def test_squeeze_with_no_axes_when_one_box_is_kept():
    body = """kept = NonMaxSuppression(boxes, scores, most, iou, floor)
        c = Gather<axis=1>(kept, two) i = Squeeze(c) y = Gather<axis=1>(boxes, i)"""
    limits = {"most": [9], "iou": np.float32([0.5]), "floor": np.float32([0.5]), "two": [2]}
    proto = model("float[1,3,4] boxes, float[1,1,3] scores", body, **limits)
    boxes = np.float32([[[0, 0, 1, 1], [2, 2, 3, 3], [4, 4, 5, 5]]])
    scores = np.float32([[0.9, 0.1, 0.8], [0.1, 0.9, 0.1], [0.1, 0.1, 0.1]])[:, None, None]
    check(proto, *({"boxes": boxes, "scores": x} for x in scores))


@pytest.mark.parametrize("dtype", ["float", "float16"])
def test_a_loop_stacks_its_scan_outputs(dtype):
    body = f"""total, rows, steps = Loop<body = iteration (int64 i, bool c, {dtype}[3] sum) =>
            (bool d, {dtype}[3] more, {dtype}[3] row, int64 step) {{
        r = Gather(x, i) more = Add(sum, r) row = Neg(more) step = Identity(i) d = Less(i, stop)
    }}>(n, yes, zeros)"""
    kind = "float32" if dtype == "float" else dtype
    inputs, constants = (
        f"{dtype}[k,3] x, int64 n, int64 stop",
        {"yes": True, "zeros": np.zeros(3, kind)},
    )
    x = RANDOM.integers(-9, 9, (7, 3)).astype(kind)
    limits = (7, 99), (1, 99), (0, 99), (7, 2), (2**62, 4)
    given = ({"x": x, "n": np.array(n), "stop": np.array(stop)} for n, stop in limits)
    check(model(inputs, body, "total, rows, steps", **constants), *given)


def test_a_bodys_initializer_hides_an_outer_value():
    body = """k = Neg(x) y = Loop<body = iteration (int64 i, bool c, float[2] v) =>
        (bool d, float[2] w) { d = Identity(c) w = Add(v, k) }>(n, yes, k)"""
    proto = model("float[2] x", body, n=3, yes=True)
    inner = onnx.numpy_helper.from_array(np.float32([10, 20]), "k")
    proto.graph.node[1].attribute[0].g.initializer.append(inner)
    assert topi_ext.compile_model(proto).run(None, {"x": [1, 2]})[0].tolist() == [29, 58]
