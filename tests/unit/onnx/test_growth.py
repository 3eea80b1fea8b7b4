"""The compiler's work grows with the graph, and no faster. Sizes of IR stand in for its time."""

import numpy as np
import pytest
import tvm
from graphs import check, model
from layer_models import HOST, kernels, lower
from tvm import tirx

from topi_ext.core.operator import OPERATORS
from topi_ext.relax import from_onnx
from topi_ext.runtime import build
from topi_ext.schedules.lowering.ir import collect

RANDOM = np.random.default_rng(0)
CONSTANTS = {"w": RANDOM.standard_normal((8, 8, 3, 3), "float32") / 8, "two": np.float32(2)}
CONSTANTS |= {"one": [1], "last": [-1], "rows": [2], "pads": [0, 0, 1, 1, 0, 0, 1, 1]}
#: Each takes a to b.
LINKS = {
    "tanh": "{b} = Tanh({a})",
    "silu": "s{b} = Sigmoid({a}) {b} = Mul({a}, s{b})",
    "mish": "{b} = Mish({a})",
    "gelu": "{b} = Gelu({a})",
    "square": "s{b} = Mul({a}, {a}) {b} = Min(s{b}, {a})",
    "same conv": '{b} = Conv<strides=[2,2], auto_pad="SAME_UPPER">({a}, w)',
    "same pool": '{b} = MaxPool<kernel_shape=[3,3], strides=[2,2], auto_pad="SAME_LOWER">({a})',
    "ceil pool": "{b} = AveragePool<kernel_shape=[2,2], strides=[2,2], ceil_mode=1>({a})",
    "reflect and crop": 'p{b} = Pad<mode="reflect">({a}, pads) {b} = Slice(p{b}, one, last, rows)',
}


def chain(link, length, start=""):
    body = " ".join(LINKS[link].format(a=f"v{n}", b=f"v{n + 1}") for n in range(length))
    body = f"v0 = {start or 'Identity(x)'} {body} y = Identity(v{length})"
    return model("float[1,8,h,w] x", body, opset=20, **CONSTANTS)


def expanded_size(root):
    """The nodes of a function once every named value stands in its uses, as in TVM's simplifier."""
    sizes = {}

    def size(expr):
        return sum(
            sizes.get(node, 1) if isinstance(node, tvm.ir.Var) else 1
            for node in collect(expr, tvm.ir.Expr)
        )

    for _ in range(8):  # Names nest, and are met in no useful order.
        sizes |= {
            x.var: size(x.value) for kind in (tirx.Let, tirx.Bind) for x in collect(root, kind)
        }
    return sum(size(store.value) for store in collect(root, tirx.BufferStore))


def largest_kernel(proto):
    return max(expanded_size(func.body) for func in kernels(lower(from_onnx(proto))).values())


@pytest.mark.parametrize("start", ["", "Conv(x, w)"], ids=["alone", "after a convolution"])
@pytest.mark.parametrize("link", ["tanh", "silu", "mish", "gelu", "square"])
def test_chains_of_activations(link, start):
    assert largest_kernel(chain(link, 8, start)) < 40 * largest_kernel(chain(link, 1, start))


@pytest.mark.parametrize("link", ["same conv", "same pool", "ceil pool", "reflect and crop"])
def test_chains_of_layers_that_change_a_symbolic_size(link):
    short, long = (len(lower(from_onnx(chain(link, n))).script()) for n in (3, 6))
    assert long < 3 * short


@pytest.mark.parametrize("link", LINKS)
def test_such_chains_are_right(link):
    shapes = (1, 8, 37, 64), (1, 8, 50, 33)
    check(
        chain(link, 5),
        *({"x": RANDOM.standard_normal(s, "float32")} for s in shapes),
        tolerance=1e-4,
    )


def test_the_position_sensitive_gradient_divides_its_task_number_once():
    operator = OPERATORS["ps_roi_align_grad"](5, 0.25, -1)
    func = build.scheduled_func(operator, operator.generalise(operator.example_specs(2)), HOST)
    assert (
        sum(
            not isinstance(x.b, tirx.IntImm)
            for kind in (tirx.Div, tirx.FloorDiv)
            for x in collect(func.body, kind)
            if "int" in str(x.ty)
        )
        < 10
    )
