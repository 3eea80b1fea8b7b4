"""What the rest of the package knows about an operator, and the registry of them."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
from tvm import te, tirx

from topi_ext.core.spec import Input, Spec, as_index

#: The block annotation by which a PrimFunc says which operator it holds.
OPERATOR_KEY = "topi_ext.operator"
#: Marks a kernel that holds one operator and no other stage.
EMITTED_KEY = "topi_ext.emitted"

OPERATORS: dict[str, type[Operator]] = {}


def operators_among(names: Iterable[str]) -> list[str]:
    return sorted(OPERATORS.keys() & names)


@dataclass(frozen=True)
class Operator:
    """An operator with its settings checked. Subclasses that set `name` are registered.

    The fields are the operator's arguments after its tensors, in order and with their defaults.
    """

    name: ClassVar[str]
    #: The loop pattern that the declaration follows. It names the module of its schedule.
    pattern: ClassVar[str]
    #: How many of the arguments are tensors.
    tensor_arguments: ClassVar[int] = 1
    #: Whether a model runs it in NHWC where the layers on both sides of it are channels-last.
    prefers_channels_last: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls):
            OPERATORS[cls.name] = cls

    @functools.cached_property
    def inputs(self) -> tuple[Input, ...]:
        raise NotImplementedError

    def outputs(self, *inputs: Spec) -> tuple[Spec, ...]:
        """Check the inputs' shapes and dtypes, and give the outputs'."""
        raise NotImplementedError

    def declare(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        """The stages, for checked inputs. One of them carries `self.annotation()`."""
        raise NotImplementedError

    @classmethod
    def variants(cls) -> Iterator[Operator]:
        """An instance for every dialect and mode, for the shared tests and the GPU kit."""
        raise NotImplementedError

    def example_specs(self, channels: int) -> tuple[Spec, ...]:
        """Small inputs, in a shape that gives or grows with `channels` output channels."""
        raise NotImplementedError

    def box_frame(self, *inputs: Spec) -> tuple[int, int] | None:
        """The height and width of the image in the units of its `boxes`, if the shapes tell.

        Tests and tuning make up boxes to fit. (1, 1) says that they are fractions.
        """
        return None

    def settings_as_inputs(self, on_gpu: bool, *dtypes: str) -> tuple[Operator, list[np.ndarray]]:
        """The form that a call on arrays compiles, and the arrays that it takes after the others.

        A setting that changes from call to call becomes an input, so that one kernel serves all.
        `dtypes` are those of the inputs that have `keeps_float64`.
        """
        return self, []

    def check_values(self, *arrays: np.ndarray) -> None:
        """Raise for values that a kernel would answer with zeros. Run on CPU arrays only."""

    def work(self, inputs: Sequence[Spec], outputs: Sequence[Spec]) -> int:
        """Roughly how many elements a call touches: few are not worth waking threads for."""
        return sum(math.prod(spec.shape) for spec in (*inputs, *outputs))

    def __call__(self, *inputs: te.Tensor) -> Sequence[te.Tensor]:
        self.check_count(inputs)
        for tensor, expected in zip(inputs, self.inputs, strict=True):
            if not isinstance(tensor, te.Tensor):
                raise TypeError(f"{expected.name} must be a te.Tensor, got {type(tensor).__name__}")
        self.outputs(*map(Spec.of, inputs))
        return self.declare(*inputs)

    @classmethod
    def bind(cls, arguments: Sequence[Any], keywords: dict[str, Any]) -> tuple[Operator, list[Any]]:
        """The operator and its tensors, from the arguments of a call."""
        operator = cls(*arguments[cls.tensor_arguments :], **keywords)
        return operator, list(arguments[: cls.tensor_arguments])

    def arguments(self, inputs: Sequence[Any]) -> tuple[Any, ...]:
        """The tensors as a call passes them: the inverse of `bind`."""
        return tuple(inputs)

    def keywords(self, inputs: Sequence[Any]) -> dict[str, Any]:
        """The rest of that call."""
        return self.settings()

    def keeps_axes(self, output: int) -> bool:
        """`Input.keeps_axes`, for an output."""
        return False

    def check_count(self, inputs: Sequence[Any]) -> None:
        if len(inputs) != len(self.inputs):
            names = ", ".join(expected.name for expected in self.inputs)
            raise ValueError(f"with these settings {self.name} takes {names}; got {len(inputs)}")

    def prim_func(self, inputs: Sequence[Spec]) -> tirx.PrimFunc:
        """The unscheduled kernel: its parameters are the inputs, then the outputs."""
        tensors = [
            te.placeholder([as_index(n) for n in spec.shape], spec.dtype, name=expected.name)
            for spec, expected in zip(inputs, self.inputs, strict=True)
        ]
        return te.create_prim_func([*tensors, *self(*tensors)])

    @property
    def free_sizes(self) -> list[str]:
        """The names of the extents that need no kernel of their own."""
        return list(dict.fromkeys(dim for expected in self.inputs for dim in expected.dims if dim))

    def generalise(self, inputs: Sequence[Spec]) -> tuple[Spec, ...]:
        """`inputs` with a variable for every extent that needs no kernel of its own."""
        variables = {name: te.var(name, "int64") for name in self.free_sizes}
        return tuple(
            Spec(
                tuple(variables[d] if d else n for d, n in zip(expected.dims, shape, strict=True)),
                dtype,
            )
            for (shape, dtype), expected in zip(inputs, self.inputs, strict=True)
        )

    def settings(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in dataclasses.fields(self)}

    def to_json(self) -> str:
        return json.dumps({"operator": self.name, **self.settings()})

    @staticmethod
    def from_json(text: str) -> Operator:
        settings = json.loads(text)
        return OPERATORS[settings.pop("operator")](**settings)

    def annotation(self) -> dict[str, str]:
        return {OPERATOR_KEY: self.to_json()}

    def _normalise(self, **values: Any) -> None:
        """Replace fields by their checked forms, from `__post_init__`."""
        for name, value in values.items():
            object.__setattr__(self, name, value)
