"""From a photograph's bytes to a network's input: resizing, padding and normalising."""

import itertools
from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm import te, tirx

from topi_ext.compute.arithmetic import Expr, clamp, constant, real
from topi_ext.compute.nn.indexing import choose, compute
from topi_ext.core.spec import as_index


class Span(NamedTuple):
    """One axis: `source` pixels become `resized`, which start at `before` of the input's `size`."""

    source: Any
    resized: Any
    before: Any
    size: Any


def taps(span: Span, antialias: bool) -> list[te.Tensor]:
    """For each pixel of the input, the places and the weights of a triangle filter.

    Its radius is one pixel, as in OpenCV. With `antialias` it is one resized pixel where that is
    larger, as in Pillow. In the padding the first weight is -1.
    """
    source, resized, before, size = map(as_index, span)
    step = source.astype("float64") / resized.astype("float64")
    radius = te.max(step, 1.0) if antialias else tirx.const(1, "float64")
    count = 2 * ((source + resized - 1) // resized) if antialias else 2

    def centre(n: Expr) -> Expr:
        return ((n - before).astype("float64") + 0.5) * step - 0.5

    def place(n: Expr, tap: Expr) -> Expr:
        return te.floor(centre(n) - radius).astype("int64") + 1 + tap

    def height(n: Expr, tap: Expr) -> Expr:
        at = place(n, tap)
        triangle = real(te.max(1 - te.abs(at.astype("float64") - centre(n)) / radius, 0.0))
        return tirx.Select(tirx.all(at >= 0, at < source), triangle, real(0))

    tap = te.reduce_axis((0, as_index(count)), "tap")
    total = compute([size], lambda n: te.sum(height(n, tap), tap), "total")

    def weight(n: Expr, tap: Expr) -> Expr:
        is_inside = tirx.all(n >= before, n < before + resized)
        return tirx.Select(is_inside, height(n, tap) / total[n], real(-1))

    return [
        compute([size, count], lambda *at: clamp(place(*at), as_index(0), source - 1), "places"),
        compute([size, count], weight, "weights"),
    ]


def fitted(
    image: te.Tensor,
    *tables: te.Tensor,
    reverse: bool,
    fill: Sequence[float],
    mean: Sequence[float],
    scale: Sequence[float],
) -> te.Tensor:
    """(height, width, 3) floats from an image of bytes, and the `taps` of its rows and columns."""
    rows, row_weights, columns, column_weights = tables
    shape, counts = [rows.shape[0], columns.shape[0], 3], (rows.shape[1], columns.shape[1])

    def term(y: Expr, x: Expr, c: Expr, down: Expr, across: Expr) -> Expr:
        pixel = image[rows[y, down], columns[x, across], 2 - c if reverse else c]
        return real(pixel) * (row_weights[y, down] * column_weights[x, across])

    def few(*at: Expr) -> Expr:
        first, *others = (
            term(*at, *tap) for tap in itertools.product(*map(range, map(int, counts)))
        )
        return sum(others, first)

    mixed: Any = few
    if any(constant(n) is None for n in counts):
        axes = [te.reduce_axis((0, n), "tap") for n in counts]
        mixed = compute(shape, lambda *at: te.sum(term(*at, *axes), axes), "mixed")

    def element(y: Expr, x: Expr, c: Expr) -> Expr:
        padding, shift, gain = (choose(c, [*map(real, own)]) for own in (fill, mean, scale))
        is_inside = tirx.all(row_weights[y, 0] >= 0, column_weights[x, 0] >= 0)
        # The frameworks resize bytes to bytes.
        return (
            tirx.if_then_else(is_inside, te.floor(mixed(y, x, c) + 0.5), padding) - shift
        ) * gain

    return compute(shape, element, "fitted")
