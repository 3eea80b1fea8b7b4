"""Where a kernel's candidates come from, and what the cost model knows of them."""

import dataclasses
import math
import random
import zlib
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import s_tir
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms
from tvm.target import Target

from topi_ext.runtime import _compat
from topi_ext.runtime.database import Record
from topi_ext.schedules import marks
from topi_ext.schedules.lowering import ir
from topi_ext.schedules.rule import Choices

#: The cost model ranks the neighbours of this many of the best, and this many random points.
_PARENTS, _STRANGERS = 2, 4
#: It is given this many of them for each candidate that is wanted. Each takes a schedule to make.
_RANKED = 4
#: The cost model ranks at random until it has learnt from this many trials.
_WARM_UP = 5


class Candidate(NamedTuple):
    sch: s_tir.Schedule
    default: bool
    config: Any
    #: Equal for candidates that give the same code.
    effect: Any


class ConfigSpace:
    """TVM's evolutionary search needs fixed shapes, and does not mutate such decisions."""

    def __init__(self, mod: tvm.IRModule, target: Target, offered: Choices) -> None:
        self._mod, self._target, self._offered = mod, target, offered
        self._random = random.Random(0)
        self.default = self.candidate(offered.default)

    def candidate(self, config: Any) -> Candidate:
        sch = marks.marked(self._mod, self._target, self._offered, config)
        effect = self._offered.effect(config)
        return Candidate(sch, effect == self._offered.effect(self._offered.default), config, effect)

    def restore(self, record: Record) -> Candidate:
        return self.candidate(marks.restore_config(record.note["tiles"], self._offered.default))

    def propose(
        self, count: int, measured: Sequence[tuple[Candidate, float]], model: Any
    ) -> list[Candidate]:
        """Up to `count` candidates that are not yet measured. None when the space is spent."""
        ranked = [candidate.config for candidate, _ in sorted(measured, key=lambda pair: pair[1])]
        seen = {candidate.effect for candidate, _ in measured}

        def fresh(configs: Sequence[Any]) -> list[Any]:
            by_effect = {self._offered.effect(config): config for config in configs}
            return [config for effect, config in by_effect.items() if effect not in seen]

        near = [config for parent in ranked[:_PARENTS] for config in self._neighbours(parent)]
        # Whatever is left of a small space lies next to something that was measured.
        configs = fresh([*near, *(self._sample() for _ in range(_STRANGERS))]) or fresh(
            [config for parent in ranked for config in self._neighbours(parent)]
        )
        self._random.shuffle(configs)
        pool = [self.candidate(config) for config in configs[: _RANKED * count]]
        if len(pool) > count:
            scored = [ms.MeasureCandidate(candidate.sch, []) for candidate in pool]
            scores = model.predict(_compat.tune_context(self._mod, self._target), scored)
            pool = [pool[n] for n in np.argsort(-scores, kind="stable")]
            # The model knows nothing of values that were never tried, so each batch has a gamble.
            if count > 1:
                pool[count - 1] = self._random.choice(pool[count - 1 :])
        return pool[:count]

    def _neighbours(self, config: Any) -> Iterator[Any]:
        for name, values in self._offered.space.items():
            yield from (dataclasses.replace(config, **{name: value}) for value in values)

    def _sample(self) -> Any:
        chosen = {name: self._random.choice(values) for name, values in self._offered.space.items()}
        return dataclasses.replace(self._offered.default, **chosen)


@derived_object
class Features(ms.feature_extractor.PyFeatureExtractor):
    """A marked function's config and sizes: its loops do not exist yet."""

    def extract_from(self, context: Any, candidates: Sequence[Any]) -> list[tvm.runtime.Tensor]:
        return [
            tvm.runtime.tensor(_features(candidate.sch.mod["main"])) for candidate in candidates
        ]


def _features(func: Any) -> np.ndarray:
    row, config = np.zeros((1, 64), "float32"), marks.read_marks(func) or {}
    # A field has the same column in every kernel, so what one teaches serves the others.
    for name, value in config.items():
        row[0, zlib.crc32(name.encode()) % 47] += math.log2(value + 2)
    sizes = [ir.constant(n) or 0 for param in func.params[:-3:-1] for n in param.shape[::-1]]
    row[0, 48 : 48 + len(sizes)] = [math.log2(n + 1) for n in sizes]
    return row


def cost_model() -> Any:
    # One thread is quickest on so few rows, and leaves none spinning beside a measurement.
    return ms.cost_model.XGBModel(
        extractor=Features(), num_warmup_samples=_WARM_UP, num_tuning_cores=1
    )


def teach(model: Any, mod: tvm.IRModule, target: Target, measured: Sequence[Any]) -> None:
    """From pairs of a candidate and its seconds."""
    model.update(
        _compat.tune_context(mod, target),
        [ms.MeasureCandidate(candidate.sch, []) for candidate, _ in measured],
        [ms.runner.RunnerResult([seconds], None) for _, seconds in measured],
    )
