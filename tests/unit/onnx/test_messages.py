"""What a refusal says, and an error from a run."""

import numpy as np
import pytest
from graphs import model

import topi_ext
from topi_ext.cli import main
from topi_ext.relax.frontend.onnx.node import OPERATORS, Entry


def refusal(proto):
    with pytest.raises(ValueError) as caught:
        topi_ext.compile_model(proto)
    return str(caught.value)


def test_a_refusal_groups_nodes_and_misses_none_behind_the_first():
    many = " ".join(f"d{n + 1} = Det(d{n})" for n in range(500))
    body = f"""d0 = local.Custom(x) {many} r = Resize<mode="area">(d500, , x)
        b, m, v = BatchNormalization<training_mode=1>(r, x, x, x, x) c = Cast<to=8>(b)
        y = If<then_branch = t () => (u) {{ u = Unique(c) }},
               else_branch = e () => (i) {{ i = Neg(c) }}>(c)"""
    text = refusal(model("float[2,2] x", body))
    assert text.splitlines()[1:7] == [
        "  local::Custom: operators of other domains are not supported (d0)",
        "  Det: the operator is not supported (d1, d2, d3 and 497 more)",
        "  Resize: mode must be one of nearest, linear, cubic; got 'area' (r)",
        "  BatchNormalization: training mode is not supported (b)",
        "  Cast: the type string is not supported (c)",
        "  Unique: the operator is not supported (u)",
    ]
    assert "onnx.utils.extract_model" in text and len(text) < 1000


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("y = Add(x, z)", r"Add: 'z' is not defined \(y\)"),
        ("y = Add(x, i)", "B is int64, and should be float32"),
        ("y = Gather(x, x)", "indices cannot be float32"),
        ("y = Add(x)", "the inputs must be A, B"),
        ("y = Relu<slope=1.0>(x)", "the attribute slope is not supported"),
        ('y = Softmax<axis="last">(x)', "the attribute axis must be of type int"),
        ("y = Softmax<axis=2>(x)", "axis 2 is out of range for 2 dimensions"),
        ("y = Reshape(x, i)", r"the shape \(2, 3\) cannot become \(5\)"),
        ("y = Gather(x, i)", "the index 5 is out of range for a size of 2"),
        ("y = MatMul(x, x)", r"the shapes \(2, 3\) and \(2, 3\) cannot be multiplied"),
        ('y = Einsum<equation="ij->k">(x)', "'ij->k' does not fit"),
        ("a = Neg(y) y = Neg(a)", "the graph has a cycle"),
        ("y = SequenceConstruct(x)", "the output 'y' is not a tensor"),
    ],
)
def test_a_malformed_node_is_named(body, message):
    with pytest.raises(ValueError, match=message):
        topi_ext.compile_model(model("float[2,3] x", body, i=[5]))


def test_an_opset_from_the_future_is_refused():
    assert "the opset must be from 1 to" in refusal(model("float[2] x", "y = Neg(x)", opset=99))


def test_a_compiler_failure_is_no_refusal(monkeypatch, tmp_path, capsys):
    proto = model("float[2] x", "y = Neg(x)")
    with monkeypatch.context() as patch, pytest.raises(RuntimeError, match="failed on Neg 'y'"):
        patch.setitem(OPERATORS, "Neg", Entry(lambda node: [][0], False))
        topi_ext.compile_model(proto)
    monkeypatch.setattr("topi_ext.executor.kernels.built", lambda *_, **__: int("no"))
    with pytest.raises(RuntimeError, match="failed on a model that it accepted"):
        topi_ext.compile_model(proto)
    (tmp_path / "m.onnx").write_bytes(proto.SerializeToString())
    assert main(["compile", str(tmp_path / "m.onnx"), "-o", str(tmp_path / "m.so")]) == 1
    assert "the compiler failed" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("i = Cast<to=7>(x) y = Gather(x, i)", "an index is out of range for the sizes (2)"),
        ("i = Cast<to=7>(x) j = Sub(i, i) y = Div(i, j)", "an integer is divided by zero"),
        ("t = Transpose(x) y = Add(x, t)", "the shapes (2, 3) and (3, 2) do not broadcast"),
        ("y = Reshape(x, five)", "the shape (2, 3) cannot become (5)"),
        ("y = MatMul(x, x)", "the shapes (2, 3) and (2, 3) cannot be multiplied"),
    ],
)
def test_an_error_from_a_run_names_the_node_and_the_sizes(body, message):
    proto = model("float[n,m] x", body, five=[5])
    node = proto.graph.node[-1]
    node.name = "/head/%s%n{}"
    with pytest.raises(ValueError) as caught:
        topi_ext.compile_model(proto).run(None, {"x": np.full((2, 3), 1e9, "float32")})
    assert str(caught.value) == f"{node.op_type} '/head/%s%n{{}}': {message}"
