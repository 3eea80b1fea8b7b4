"""ONNX's own node tests, and what becomes of each."""

import collections
import functools
import warnings
from typing import NamedTuple

import graphs
import ml_dtypes
import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases

import topi_ext.relax

#: The nodes that are compiled at a time.
BATCH = 150


class Case(NamedTuple):
    name: str
    model: onnx.ModelProto
    feeds: dict
    expected: list
    rtol: float
    atol: float


def as_array(value):
    if isinstance(value, onnx.TensorProto):
        return onnx.numpy_helper.to_array(value)
    return np.asarray(value) if isinstance(value, np.generic) else value


@functools.cache
def every_case():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        found = collect_testcases(None)
    cases = []
    for case in sorted(found, key=lambda case: case.name):
        inputs, outputs = ([*map(as_array, values)] for values in case.data_sets[0])
        feeds = dict(zip((x.name for x in case.model.graph.input), inputs, strict=True))
        cases.append(Case(case.name, case.model, feeds, outputs, case.rtol, case.atol))
    return cases


def feeding(case, count):
    """With every tensor after the first `count` inputs made a constant."""
    later = list(case.feeds.items())[count:]
    constants = {name: x for name, x in later if isinstance(x, np.ndarray)}
    feeds = {name: x for name, x in case.feeds.items() if name not in constants}
    return case._replace(model=graphs.with_constants(case.model, constants), feeds=feeds)


def outcomes(cases):
    """The names of those that are right; and by name, why each other is refused or how it is wrong.

    Only the importer and a run may refuse. Any other error is the compiler's, and is raised.
    """
    right, refused, wrong, batches = [], {}, {}, collections.defaultdict(lambda: [[]])
    for case in cases:
        try:
            topi_ext.relax.from_onnx(case.model)
        except ValueError as error:
            refused[case.name] = str(error)
            continue
        group = batches[next(x.version for x in case.model.opset_import if not x.domain)]
        if sum(len(other.model.graph.node) for other in group[-1]) >= BATCH:
            group.append([])
        group[-1].append(case)
    waiting = [batch for group in batches.values() for batch in group]
    while waiting:
        batch = waiting.pop()
        try:
            results = graphs.run_together([x.model for x in batch], [x.feeds for x in batch])
        except ValueError as error:
            if len(batch) == 1:
                refused[batch[0].name] = str(error)
            else:
                waiting += batch[::2], batch[1::2]
            continue
        for case, actual in zip(batch, results, strict=True):
            try:
                compare(case, actual)
                right.append(case.name)
            except AssertionError as error:
                wrong[case.name] = " ".join(str(error).split())[:300]
    return right, refused, wrong


def compare(case, actual):
    for got, wanted in zip(actual, case.expected, strict=True):
        assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), (got, wanted)
        if "float" not in wanted.dtype.name:
            np.testing.assert_array_equal(got, wanted)
            continue
        # The expected values of a narrow type were rounded at every step, and ours only once.
        steps = 4 * float(ml_dtypes.finfo(wanted.dtype).eps)
        rtol, atol = max(case.rtol, steps), max(case.atol, 1e-5, steps / 4)
        np.testing.assert_allclose(got.astype(float), wanted.astype(float), rtol, atol)
