"""The first geometry stages: which rows are live, and their corners axis by axis."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, is_finite, real, to_pixel
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import as_index

#: The list's end is found as this many partial minima, which a GPU can take at once.
END_LANES = 32


@dataclass(frozen=True)
class Axis:
    """The boxes as seen along the map's rows or its columns. Each callable takes the box."""

    name: str
    bins: int
    ends: Callable[[Expr], tuple[Expr, Expr]]
    scale: Callable[[Expr], Expr]
    #: The map's extent, as int32.
    size: Callable[[Expr], Expr]
    live: Callable[[Expr], Expr]
    boxes: Expr

    def table(
        self,
        name: str,
        shape: Sequence[int],
        entry: Callable[..., Expr],
        role: Role = Role.TABLE,
        **facts: Any,
    ) -> te.Tensor:
        """A stage indexed by box, bin, and then `shape`."""
        extents = (self.boxes, self.bins, *shape)
        return stage(role, extents, entry, f"{self.name}_{name}", axis=self.name, **facts)


@dataclass(frozen=True)
class Boxes:
    count: Expr
    #: (K,) int32: the box's image, or -1 where its output is zero and nothing may be read.
    image: te.Tensor
    #: (K, 4) float32, finite: x1, y1, x2, y2.
    corners: te.Tensor
    #: (K,) int32: the map that the box is pooled from, where there are several; or -1.
    level: te.Tensor | None
    #: Per map: its height, width and scale.
    maps: Sequence[tuple[Expr, Expr, float]]

    def live(self, k: Expr) -> Expr:
        return self.image[k] >= 0

    def axes(self, bins: tuple[int, int]) -> tuple[Axis, Axis]:
        return self._axis("row", bins[0], 1, 0), self._axis("col", bins[1], 0, 1)

    def _axis(self, name: str, bins: int, corner: int, extent: int) -> Axis:
        sizes = [te.min(as_index(m[extent]), 2**30).astype("int32") for m in self.maps]
        scales = [real(m[2]) for m in self.maps]

        def of_map(what: str, values: Sequence[Expr]) -> Callable[[Expr], Expr]:
            if self.level is None:
                return lambda _: values[0]
            return stage(
                Role.TABLE,
                (self.count,),
                lambda k: by_level(self.level, k, values),
                f"map_{name}_{what}",
            )

        return Axis(
            name,
            bins,
            ends=lambda k: (self.corners[k, corner], self.corners[k, corner + 2]),
            scale=of_map("scale", scales),
            size=of_map("size", sizes),
            live=self.live,
            boxes=self.count,
        )


def by_level(level: te.Tensor | None, k: Expr, values: Sequence[Expr], pick: Any = None) -> Expr:
    """The one of `values` that belongs to box k's map."""
    value = values[-1]
    if level is not None:
        for index in reversed(range(len(values) - 1)):
            value = (pick or tirx.Select)(level[k] == index, values[index], value)
    return value


def read_boxes(
    rois: te.Tensor,
    images: Expr,
    maps: Sequence[tuple[Expr, Expr, float]],
    *,
    y_first: bool = False,
    ends_list: bool = False,
    choose_level: Callable[[te.Tensor, Expr], Expr] | None = None,
) -> Boxes:
    count = as_index(rois.shape[0])

    def corner(k: Expr, column: Expr) -> Expr:
        value = real(rois[k, 1 + (column ^ 1 if y_first else column)])
        return tirx.Select(is_finite(value), value, real(0))

    corners = stage(Role.CORNERS, (count, 4), corner)
    level = (
        stage(Role.LEVEL, (count,), lambda k: choose_level(corners, k)) if choose_level else None
    )
    end = _list_end(rois) if ends_list else None

    def image(k: Expr) -> Expr:
        index = real(rois[k, 0])
        image_index = to_pixel(index, 2**30)
        live = tirx.all(
            *(is_finite(real(rois[k, column])) for column in range(5)),
            index >= 0,
            as_index(image_index) < as_index(images),
            by_level(level, k, [as_index(h) * as_index(w) for h, w, _ in maps]) > 0,
            *([] if level is None else [level[k] >= 0]),
            *([] if end is None else [k < end[0]]),
        )
        return tirx.Select(live, image_index, -1)

    return Boxes(count, stage(Role.IMAGE, (count,), image), corners, level, maps)


def _list_end(rois: te.Tensor) -> te.Tensor:
    """The first row whose image index is -1, or the number of rows."""
    count = as_index(rois.shape[0])
    step = te.reduce_axis((as_index(0), count // END_LANES + 1), "step")
    lanes = te.reduce_axis((as_index(0), as_index(END_LANES)), "lane")

    def partial(lane: Expr) -> Expr:
        k = step * END_LANES + lane
        ends = tirx.if_then_else(k < count, real(rois[k, 0]) == -1, True)
        return te.min(tirx.Select(ends, k, count), axis=step)

    parts = stage(Role.LIST_END, (END_LANES,), partial, "list_end_parts")
    return stage(Role.LIST_END, (1,), lambda _: te.min(parts[lanes], axis=lanes))
