"""Reorg: blocks of pixels become channels."""

from __future__ import annotations

import functools
from collections.abc import Iterator, Sequence
from dataclasses import KW_ONLY, dataclass

from tvm import te

from topi_ext.compute.arithmetic import Expr
from topi_ext.compute.declaration import declares
from topi_ext.compute.sampling.gradient import Gradient
from topi_ext.core import checks
from topi_ext.core.operator import Operator
from topi_ext.core.roles import Role, stage
from topi_ext.core.spec import Input, Spec, Tensor, as_index
from topi_ext.dialects.tables import REORG

MAX_STRIDE = 1024


@dataclass(frozen=True)
class Reorg(Operator):
    name = "reorg"
    pattern = "reorg"

    stride: int
    _: KW_ONLY
    dialect: str = "darknet"
    layout: str = "NCHW"

    def __post_init__(self) -> None:
        checks.choice("dialect", self.dialect, REORG)
        checks.choice("layout", self.layout, checks.LAYOUTS)
        self._normalise(stride=checks.integer("stride", self.stride, 1, MAX_STRIDE))

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        dims = checks.to_layout(("images", None, "height", "width"), self.layout)
        return (Input("data", dims, "bits"),)

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        (data,), q = inputs, self.stride
        images, channels, height, width = checks.feature_map(
            "data", data, self.layout, floats=False
        )
        if REORG[self.dialect].reshapes:
            # A symbolic count keeps the division, which tells a model to check it at run time.
            views = checks.quotient("the number of channels", channels, q * q, "the stride squared")
            channels = views * (q * q)
        shape = (
            images,
            channels * q * q,
            checks.quotient("the height", height, q, "the stride"),
            checks.quotient("the width", width, q, "the stride"),
        )
        return (Spec(checks.to_layout(shape, self.layout), data.dtype),)

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        (data,) = inputs
        _, channels, height, _ = map(as_index, checks.to_nchw(data.shape, self.layout))

        def read(*index: Expr) -> Expr:
            n, *place = checks.to_nchw(index, self.layout)
            return data[checks.to_layout((n, *self.source(channels, height, *place)), self.layout)]

        shape = [as_index(n) for n in self.outputs(Spec.of(data))[0].shape]
        return [stage(Role.OUT, shape, read, attrs=self.annotation())]

    def source(self, channels: Expr, height: Expr, *place: Expr) -> tuple[Expr, Expr, Expr]:
        """The input's (c, y, x) for the output's `place`."""
        rest, y, x = place
        q, dialect, digit = self.stride, REORG[self.dialect], {}
        for name in reversed(dialect.order):
            base = channels if name == "c" else q
            rest, digit[name] = rest // base, rest % base
        if not dialect.reshapes:
            return digit["c"], y * q + digit["dy"], x * q + digit["dx"]
        # Darknet's two views leave a row whole. A row of the input view is q rows of the input.
        row = digit["c"] * (height // q) + y
        row = (row // q * q + digit["dy"]) * q + row % q
        return row // height, row % height, x * q + digit["dx"]

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        q = self.stride
        shape = (2, channels * (q * q if REORG[self.dialect].reshapes else 1), 5 * q, 19 * q)
        return (Spec(checks.to_layout(shape, self.layout), "float32"),)

    @classmethod
    def variants(cls) -> Iterator[Reorg]:
        for name in REORG:
            for stride in (2, 3):
                yield cls(stride, dialect=name)


class ReorgGrad(Gradient, Reorg):
    name = "reorg_grad"
    pattern = "reorg_backward"
    tensor_arguments = 2

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        dims = checks.to_layout(("images", None, "rows", "columns"), self.layout)
        return Input("grad", dims, "map"), self.forward.inputs[0]._replace(kind="map")

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        grad, data = inputs
        images, _, rows, columns = checks.feature_map("grad", grad, self.layout)
        self._check_grad(grad, [data])
        # Sized by `grad`, so that a kernel cannot be made to read past it.
        channels = checks.to_nchw(data.shape, self.layout)[1]
        shape = (images, channels, rows * self.stride, columns * self.stride)
        return (Spec(checks.to_layout(shape, self.layout), grad.dtype),)

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        grad, shape = inputs[0], [as_index(n) for n in self.outputs(*map(Spec.of, inputs))[0].shape]
        _, channels, height, _ = checks.to_nchw(shape, self.layout)

        def read(*index: Expr) -> Expr:
            n, *place = checks.to_nchw(index, self.layout)
            return grad[checks.to_layout((n, *self.target(channels, height, *place)), self.layout)]

        return [stage(Role.OUT, shape, read, attrs=self.annotation())]

    def target(self, channels: Expr, height: Expr, *place: Expr) -> tuple[Expr, Expr, Expr]:
        """The output's (c, y, x) for the input's `place`: the inverse of `source`."""
        c, y, x = place
        q, dialect = self.stride, REORG[self.dialect]
        digit, row = {"c": c, "dy": y % q, "dx": x % q}, y // q
        if dialect.reshapes:
            line = c * height + y
            digit["dy"], line = line // q % q, line // (q * q) * q + line % q
            digit["c"], row = line // (height // q), line % (height // q)
        channel = as_index(0)
        for name in dialect.order:
            channel = channel * (channels if name == "c" else q) + digit[name]
        return channel, row, x // q

    @classmethod
    def variants(cls) -> Iterator[ReorgGrad]:
        yield cls(2)


@declares(Reorg)
def reorg(data: Tensor, stride: int, *, dialect: str = "darknet", layout: str = "NCHW") -> Tensor:
    """Declare `topi_ext.reorg` on tensors."""


@declares(ReorgGrad)
def reorg_grad(
    grad: Tensor, data: Tensor, stride: int, *, dialect: str = "darknet", layout: str = "NCHW"
) -> Tensor:
    """Declare `topi_ext.reorg_grad` on tensors."""
