"""cases/with_lists: Soft-NMS, Matrix NMS and deformable pooling, as their engines gave them."""

import json
from pathlib import Path

import numpy as np
import pytest
from targets import TARGETS, compile_for

from topi_ext.core.operator import OPERATORS
from topi_ext.testing.reference.registry import right_answer

RENAMED = {"min_score": "score_threshold", "nms_top_k": "top_k", "background_class": "background"}


def call(op, settings, given):
    if op != "deformable_ps_roi_pool":
        own = {RENAMED.get(name, name): value for name, value in settings.items()}
        return OPERATORS[op](**own), [given["boxes"], given["scores"]]
    operator = OPERATORS[op](
        settings["group_size"],
        settings["spatial_scale"],
        spatial_bins=(settings["spatial_bins_y"], settings["spatial_bins_x"]),
        trans_std=settings["trans_std"],
    )
    return operator, [given["data"], given["rois"], given["offsets"] * settings["use_offsets"]]


def recorded():
    for path in sorted((Path(__file__).parent / "cases/with_lists").glob("*.npz")):
        given = dict(np.load(path))
        meta = json.loads(str(given["meta"]))
        for name, own in meta["variants"].items():
            settings = {**meta["params"], **own, "dialect": meta["engine"]}
            parts = ("", "_indices", "_scores", "_rows", "_counts")
            expected = {x[1:]: given[k] for x in parts if (k := f"expected_{name}{x}") in given}
            yield f"{path.stem}-{name}", (*call(meta["op"], settings, given), expected)


RECORDED = dict(recorded())


def check(operator, arrays, outputs, expected):
    if operator.name == "soft_nms":
        found = {"indices": outputs[0][: outputs[2]], "scores": outputs[1][: outputs[2]]}
    elif operator.name == "matrix_nms":
        rows, indices, counts = outputs
        numbered = indices + np.arange(len(indices))[:, None] * arrays[0].shape[1]
        found = {"rows": rows[indices >= 0], "indices": numbered[indices >= 0], "counts": counts}
        # The engines leave equal scores in no fixed order.
        for own in (found, expected := dict(expected)):
            order = np.lexsort([own["rows"][:, 0], own["indices"]])
            own["rows"], own["indices"] = own["rows"][order], own["indices"][order]
    else:
        found = {"": outputs[0]}
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_allclose(found[name], values, 0, 1e-5, err_msg=name)


@pytest.mark.parametrize("name", RECORDED)
def test_the_reference_matches(name):
    operator, arrays, expected = RECORDED[name]
    check(operator, arrays, right_answer(operator, arrays), expected)


@pytest.mark.slow
@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize("name", RECORDED)
def test_kernels_match(target, name):
    operator, arrays, expected = RECORDED[name]
    check(operator, arrays, compile_for(target, operator, arrays)(*arrays), expected)
