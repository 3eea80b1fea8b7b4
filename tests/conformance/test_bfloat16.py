"""`precision="bfloat16"`."""

import bfloat16_layers
import onnx
import pytest
from graphs import assert_same
from newer_x86 import emulate

import topi_ext
from topi_ext.cli import main
from topi_ext.models.reference import Reference


def test_operands_are_rounded_and_sums_are_float32(monkeypatch):
    proto, feeds, assembly = bfloat16_layers.MODEL, bfloat16_layers.FEEDS, emulate(monkeypatch)
    results = topi_ext.compile_model(proto, target="znver4", precision="bfloat16").run(None, feeds)
    assert_same(results, bfloat16_layers.expected(), 1e-4)
    assert "vdpbf16ps" in assembly[0] and "__truncsfbf2" not in assembly[0]
    assert Reference(proto, precision="bfloat16").disagreement(feeds, results) is None
    assert "dense differs" in Reference(proto).disagreement(feeds, results)


def test_it_is_never_the_default(monkeypatch):
    assembly = emulate(monkeypatch)
    topi_ext.compile_model(bfloat16_layers.MODEL, target="znver4")
    assert "vfmadd" in assembly[0] and "bf16" not in assembly[0]


@pytest.mark.parametrize("target", ["haswell", "cascadelake", "cortex-a76", "cuda"])
def test_a_target_without_it_is_refused(target):
    with pytest.raises(ValueError, match=f"the target {target} has no bfloat16"):
        topi_ext.compile_model(bfloat16_layers.MODEL, target=target, precision="bfloat16")


def test_the_command_takes_it(tmp_path, capsys):
    onnx.save(bfloat16_layers.MODEL, tmp_path / "m.onnx")
    command = ["compile", f"{tmp_path}/m.onnx", "--precision=bfloat16", f"-o{tmp_path}/m.so"]
    assert main([*command, "--target=haswell"]) and "no bfloat16" in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == ["m.onnx"]


def test_other_precisions_are_refused():
    with pytest.raises(ValueError, match=r"precision.*bfloat16.*int8"):
        topi_ext.compile_model(bfloat16_layers.MODEL, precision="int8")
