"""What earlier releases accelerated and pickled."""

import pickle
from pathlib import Path

import pytest
import torch

import topi_ext.torch
from topi_ext.torch.accelerate import REPLACEMENTS

PICKLE = Path(__file__).parents[1] / "support/released/accelerated_by_0.1.pt"


def test_loads_and_gives_what_it_gave():
    model, image, expected = torch.load(PICKLE, weights_only=False)
    assert type(model.roi_heads.box_roi_pool).__module__ == "topi_ext.torch.modules"
    with torch.no_grad():
        torch.testing.assert_close(model([image])[0], expected, atol=1e-3, rtol=1e-4)


@pytest.mark.parametrize(
    ("module", "names"),
    [
        # A module that torch.fx has traced names the functions too.
        ("selection", "RegionProposalNetwork RoIHeads RetinaNet FCOS SSD nms batched_nms"),
        ("callers", "RegionProposalNetwork RoIHeads RetinaNet FCOS SSD GeneralizedRCNNTransform"),
        ("modules", "RoIAlign RoIPool PSRoIAlign PSRoIPool MultiScaleRoIAlign DeformConv2d"),
    ],
)
def test_every_path_that_a_pickle_may_hold_leads_to_ours(module, names):
    ours = vars(topi_ext.torch) | {kind.__name__: kind for kind in REPLACEMENTS.values()}
    for name in names.split():
        assert pickle.loads(f"ctopi_ext.torch.{module}\n{name}\n.".encode()) is ours[name]
