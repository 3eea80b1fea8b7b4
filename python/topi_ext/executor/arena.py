"""Giving each tensor of a known size an offset in one arena."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from tvm import tirx

from topi_ext.executor.weights import ALIGNMENT


@dataclass(eq=False)
class Region:
    """A tensor's bytes, and the first and the last step that use them."""

    size: int
    first: int
    last: int
    #: Stands for its offset until all regions are known.
    offset: tirx.Var = field(default_factory=lambda: tirx.Var("offset", "int64"))


def plan(regions: Sequence[Region]) -> tuple[dict[Region, int], int]:
    """Their offsets, and the arena's size. The largest go first, each into the lowest gap."""
    placed: dict[Region, int] = {}
    for region in sorted(regions, key=lambda region: -region.size):
        taken = sorted(
            (start, start + other.size)
            for other, start in placed.items()
            if other.first <= region.last and region.first <= other.last
        )
        offset = 0
        for start, stop in taken:
            if offset + region.size <= start:
                break
            offset = max(offset, stop + -stop % ALIGNMENT)
        placed[region] = offset
    return placed, max((start + region.size for region, start in placed.items()), default=0)
