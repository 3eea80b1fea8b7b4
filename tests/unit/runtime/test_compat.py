"""A new TVM that drops a private name fails the test that carries that name."""

import re
from pathlib import Path

import pytest
from tvm import relax
from tvm.relax.frontend import nn

from topi_ext.runtime import _compat

#: The others need torch or a CUDA driver, and are looked for by the tests that have one.
ALWAYS_THERE = [name for name in _compat.PRIVATE_NAMES if not re.search(r"\.(torch|cuda)\b", name)]


@pytest.mark.parametrize("name", ALWAYS_THERE)
def test_tvm_has(name):
    assert _compat.find(name) is not None


def test_nn_tensors_wrap_an_expression():
    variable = relax.Var("x", relax.TensorType((2,), "float32"))
    tensor = _compat.as_nn_tensor(variable)
    assert isinstance(tensor, nn.Tensor) and _compat.expression_of(tensor).same_as(variable)


def test_a_missing_name_is_reported():
    with pytest.raises(ImportError, match=r"needs FFI:no.such.thing, which TVM 0"):
        _compat.find("FFI:no.such.thing")


def test_no_other_file_reaches_for_one():
    private = re.compile(r"_ZN\d|\._ffi_api|\._create_view|\._expr\b|\._sock\b|load_from_file")
    sources = Path(_compat.__file__).parents[1].rglob("*.py")
    assert [path.name for path in sources if private.search(path.read_text())] == ["_compat.py"]
