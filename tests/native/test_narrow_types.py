"""int8 and bfloat16 on Arm, under qemu."""

import subprocess

import bfloat16_layers
import pytest
from c_programs import run_model
from graphs import assert_same
from quantized_layers import every_layer

import topi_ext


def run_on_arm(proto, cpu, inputs, like, folder, **options):
    """The outputs, and the library's assembly."""
    compiled = topi_ext.compile_model(proto, target=cpu, **options)
    compiled.save(folder / "detector.a", abi="c")
    listing = ["aarch64-linux-gnu-objdump", "-d", folder / "detector.a"]
    return run_model(folder, "aarch64", inputs, like), subprocess.check_output(listing, text=True)


@pytest.mark.parametrize(("cpu", "instruction"), [("aarch64", "smlal"), ("cortex-a76", "sdot")])
def test_quantized_layers_give_the_references_bits(cpu, instruction, tmp_path):
    layers = every_layer()
    arrays = [*layers.feeds.values()], [*layers.expected.values()]
    results, assembly = run_on_arm(layers.model(), cpu, *arrays, tmp_path)
    layers.assert_right(results)
    assert instruction in assembly and "tbx" in assembly


def test_bfloat16(tmp_path):
    expected = bfloat16_layers.expected()
    given = bfloat16_layers.MODEL, "neoverse-n2", [*bfloat16_layers.FEEDS.values()], expected
    results, assembly = run_on_arm(*given, tmp_path, precision="bfloat16")
    assert_same(results, expected, 1e-4)
    assert "bfdot" in assembly
