"""What a declaration tells a schedule about each stage. A stage's name means nothing."""

from __future__ import annotations

import dataclasses
import enum
import json
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from tvm import te

from topi_ext.core.spec import as_index

_KEY = "topi_ext.stage"


class Role(str, enum.Enum):
    #: A geometry table. Its first axis is the box, and it reads no other box's entries.
    TABLE = "table"
    #: The tables that a schedule singles out. For each box:
    CORNERS = "corners"
    IMAGE = "image"
    LEVEL = "level"
    #: For each box and bin along one axis: a pixel that it reads, the weights, the loop's length.
    PIXEL = "pixel"
    WEIGHT = "weight"
    STEPS = "steps"
    #: The search for the row that ends the list of boxes.
    LIST_END = "list_end"

    #: A map in the accumulator's dtype, channels last.
    FEATURES = "features"
    #: A bin's sum or maximum, that value finished, and the same in the output's layout and dtype.
    TOTAL = "total"
    POOLED = "pooled"
    OUT = "out"

    #: Backward: the result's gradient, channels last, and each pixel's sum of it.
    INCOMING = "incoming"
    GATHERED = "gathered"
    #: Backward: the bands that a box reads, and the boxes that read a band, as bits.
    BANDS = "bands"
    MASKS = "masks"
    #: Backward: a bin's maximum, and its place in the bin.
    MAXIMUM = "maximum"
    ARGMAX = "argmax"

    #: Sampling at points. FEATURES is then (image, pixel, group, channel of the group).
    #: DOTS: for each tap of a sample, the product of its pixel's channels with their gradient.
    DOTS = "dots"
    #: A formula or a short sum that needs no loops of its own.
    PLAIN = "plain"

    #: Pasting: the pixels that a box covers along an axis, and its mask's lines at that width.
    SPAN = "span"
    STRETCHED = "stretched"

    #: NMS: the boxes or the sort keys, with a row for each list.
    CANDIDATES = "candidates"

    #: A matrix product. LHS is (*batch, *rows, *depth), and PRODUCT is (*batch, *rows, column).
    #: PANELS is the rhs as (*batch, column // 16, depth, 16), padded with zeros. Where a step takes
    #: several terms, those of a column lie side by side, in a line that is so many times longer.
    LHS = "left"  # Saved modules hold this word.
    PANELS = "panels"
    PRODUCT = "product"
    #: Bytes in another type. That costs less than storing them, so each reader does it anew.
    CONVERTED = "converted"
    #: A channels-last map whose channels are some of another's, in any order.
    PICKED = "picked"


TABLES = (Role.TABLE, Role.CORNERS, Role.IMAGE, Role.LEVEL, Role.PIXEL, Role.WEIGHT, Role.STEPS)


@dataclasses.dataclass(frozen=True)
class Facts:
    """A stage's role, and the promises that let a schedule rewrite the loops which read it."""

    role: Role | None = None
    #: "row" or "col", for a table whose second axis is the bin.
    axis: str = ""
    #: The map of a pyramid that the stage belongs to.
    level: int = 0
    #: PIXEL: a bin reads every pixel from this one on, with no weights.
    window: bool = False
    #: A table whose entries for one bin each read several of that bin's entries in another.
    merges_taps: bool = False
    #: WEIGHT: a bin has four taps, and for most boxes the last has a weight of zero in every bin.
    sparse_last_tap: bool = False
    #: WEIGHT: the table holds this many of a bin's weights, with zeros past the bin's last step.
    #: Within that many steps, every `if_then_else` of a bin that is not empty takes its first arm.
    tabulated: int = 0
    #: TOTAL: it only multiplies and adds, so that a NaN in any term shows in the result.
    linear: bool = False
    #: FEATURES, when sampling at points: its source has a plane for each channel.
    planar: bool = False
    #: PRODUCT: how many of its axes are the batch.
    batch: int = 0
    #: PRODUCT: it is a dense 3x3 convolution with a stride of 1 or 2 and constant weights, and may
    #: be rounded as Winograd's is.
    winograd: bool = False
    #: PICKED: the source's channel for each of its own, which its table holds too.
    picks: Sequence[int] = ()

    def annotation(self) -> dict[str, str]:
        # Tuning knows a kernel by its hash, which a newer fact must not change while it is unused.
        stated = {name: x for name, x in vars(self).items() if x or name != "picks"}
        return {_KEY: json.dumps(stated)}

    @staticmethod
    def of(annotations: Mapping[str, Any]) -> Facts:
        """The facts on a block. A stage that is not ours has no role."""
        if _KEY not in annotations:
            return Facts()
        stated = json.loads(str(annotations[_KEY]))
        return Facts(**{**stated, "role": Role(stated["role"])})


def stage(
    role: Role,
    shape: Sequence[Any],
    element: Callable[..., Any],
    name: str = "",
    attrs: Mapping[str, str] | None = None,
    **facts: Any,
) -> te.Tensor:
    """`te.compute`, annotated with its role and any other `Facts`."""
    notes = {**(attrs or {}), **Facts(role, **facts).annotation()}
    return te.compute([as_index(n) for n in shape], element, name or role.value, attrs=notes)
