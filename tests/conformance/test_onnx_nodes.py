"""Every one of ONNX's own node tests is right, or is refused for a reason that the docs give."""

import re

import node_cases
import pytest

from topi_ext.relax.frontend.onnx.operators import OPERATORS

pytestmark = pytest.mark.slow

#: The cases are dealt into this many tests, which workers share.
PARTS = 6
REASONS = (
    "the operator is not supported|operators of other domains",
    r"the type \w+ (of the (in|out)put .* )?is not supported|quantization to float",
    "is not a tensor|only tensors can leave|a sequence, or a tensor whose rank",
    "training mode|engines disagree|must be a constant|must be known at compile time",
    r"reduction must be one of .*'mean'|Gemm: \[1, 0\] is not an order of 3 axes",
)


def judge(cases, least):
    right, refused, wrong = node_cases.outcomes(cases)
    assert not wrong
    assert not {name: why for name, why in refused.items() if not re.search("|".join(REASONS), why)}
    assert len(right) >= least * len(cases), refused


def dealt(cases, part):
    """Neighbours stay together, as they often share kernels."""
    return cases[len(cases) * part // PARTS : len(cases) * (part + 1) // PARTS]


def single_nodes():
    return [case for case in node_cases.every_case() if "_expanded" not in case.name]


@pytest.mark.parametrize("part", range(PARTS))
@pytest.mark.parametrize("fed", [0, 1, 99], ids=["constants", "first fed", "all fed"])
def test_single_nodes(fed, part):
    cases = [case for case in dealt(single_nodes(), part) if fed < 99 or len(case.feeds) > 1]
    judge([node_cases.feeding(case, fed) for case in cases], 0.3)


@pytest.mark.long
@pytest.mark.parametrize("part", range(PARTS))
def test_operators_spelled_out_in_others(part):
    cases = [case for case in node_cases.every_case() if "_expanded" in case.name]
    judge([node_cases.feeding(case, 1) for case in dealt(cases, part)], 0.1)


def test_no_operator_in_the_table_is_refused_throughout():
    """Sequences and optionals leave ONNX's cases as outputs, so our own tests cover those."""
    import topi_ext.relax

    accepted = set()
    for case in single_nodes():
        kinds = {node.op_type for node in case.model.graph.node}
        if not kinds <= accepted:
            try:
                topi_ext.relax.from_onnx(node_cases.feeding(case, 1).model)
            except ValueError:
                continue
            accepted |= kinds
    missing = {
        name for name in OPERATORS.keys() - accepted if not re.search("Sequence|Optional", name)
    }
    assert missing <= {"GlobalLpPool", "MaxRoiPool"}, "ONNX has cases for all but these"
