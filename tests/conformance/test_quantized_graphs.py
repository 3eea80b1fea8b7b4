"""Seeded random graphs, quantized by onnxruntime and then judged by it layer by layer."""

import onnx
import pytest
from graphs import merged
from newer_x86 import emulate
from quantizer import quantized
from random_graphs import Drawn

import topi_ext
from topi_ext.models.reference import Reference


@pytest.mark.parametrize(
    ("batch", "form"), [*enumerate(["qdq", "signed", "qlinear", "dynamic", "unsigned weights"])]
)
@pytest.mark.long
def test_quantized_graphs(batch, form, monkeypatch):
    """Every other batch is for a CPU with byte products, which takes other kernels."""
    protos, feeds, options = [], {}, {}
    for number in range(5):
        drawn = Drawn(seed := 1000 + 8 * batch + number)
        sides = drawn.random.integers(9, 34, 2).tolist()
        proto = drawn.model(sides if seed % 3 else [f"h{seed}", f"w{seed}"])
        feeds[f"{number}/x"] = x = drawn.random.standard_normal((1, drawn.channels, *sides), "f")
        del proto.opset_import[1]
        for output in proto.graph.output:
            output.CopyFrom(onnx.helper.make_tensor_value_info(output.name, 1, [None] * 4))
        protos.append(quantized(proto, form, [{"x": x}]))
    protos[0].opset_import.append(onnx.helper.make_opsetid("com.microsoft", 1))
    if batch % 2:
        emulate(monkeypatch)
        options["target"] = "znver4"
    whole = merged(protos)
    results = topi_ext.compile_model(whole, **options).run(None, feeds)
    assert Reference(whole, **options).disagreement(feeds, results) is None
