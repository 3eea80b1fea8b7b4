"""The path by which stored pickles name these classes and functions. Nothing else imports it."""

from topi_ext.torch.callers import FCOS, SSD, RegionProposalNetwork, RetinaNet, RoIHeads
from topi_ext.torch.suppression import batched_nms, nms

__all__ = ["FCOS", "SSD", "RegionProposalNetwork", "RetinaNet", "RoIHeads", "batched_nms", "nms"]
