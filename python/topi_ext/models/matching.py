"""Whether one set of a model's outputs is as good as another.

A dense output, such as a raw head, is compared element by element. Lists of detections are matched
row by row. Either may differ only where the expected outputs change under rounding themselves.
"""

import itertools
from collections.abc import Callable, Collection, Iterable, Sequence
from typing import NamedTuple

import numpy as np

Outputs = Sequence[np.ndarray]


class Tolerance(NamedTuple):
    """Each is a share of the largest value of its kind, but for the floor, which is absolute."""

    scores: float
    others: float
    floor: float
    #: How much of an image's value counts as rounding.
    rounding: float


#: By the narrowest float in the model. Engines sum in different orders through many layers.
TOLERANCES = {
    "float32": Tolerance(1e-3, 4e-4, 1e-5, 1e-6),
    "float16": Tolerance(2e-2, 5e-3, 1e-4, 2**-11),
    "bfloat16": Tolerance(1e-1, 3e-2, 1e-3, 2**-8),
}
#: A slice with fewer elements than this does not tell how large values of its kind are.
_FEWEST = 8
#: A value may differ by this many times what the expected one moves under rounding.
_SPREAD = 3


def disagreement(
    actual: Outputs,
    expected: Outputs,
    names: Sequence[str],
    lists: Collection[str] = (),
    tolerance: Tolerance = TOLERANCES["float32"],
    alternatives: Callable[[], Iterable[Outputs]] = tuple,
) -> str | None:
    """What is wrong with `actual`, or None.

    Args:
        lists: the outputs that have a row for each detection.
        alternatives: gives what `expected` becomes when the numbers behind it round otherwise.
    """
    for name, a, b in zip(names, actual, expected, strict=True):
        if (a.dtype, a.ndim) != (b.dtype, b.ndim):
            return _other_shape(name, a, b)
    groups = _groups([n for n, name in enumerate(names) if name in lists], actual, expected)
    listed = {n for group in groups for n in group.places}
    judges: list[_Dense | _Detections] = [
        *(_Detections(group, names, actual, expected, tolerance) for group in groups),
        *(
            _Dense(n, x, actual, expected, tolerance)
            for n, x in enumerate(names)
            if n not in listed
        ),
    ]
    # Each alternative takes a run of the engine, so they are drawn only while a fault stands.
    faulty = [judge for judge in judges if judge.fault()]
    for other in alternatives() if faulty else ():
        for judge in faulty:
            judge.allow(other)
        if not (faulty := [judge for judge in faulty if judge.fault()]):
            break
    return faulty[0].fault() if faulty else None


def _other_shape(name: str, a: np.ndarray, b: np.ndarray) -> str:
    return f"{name} is {a.dtype} {a.shape}, and should be {b.dtype} {b.shape}"


def _is_float(array: np.ndarray) -> bool:
    return "float" in array.dtype.name


def _gaps(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """0 for two NaNs or two equal infinities, and infinite where only one is such."""
    a, b = a.astype(float), b.astype(float)
    with np.errstate(invalid="ignore"):
        gaps = np.where((a == b) | (np.isnan(a) & np.isnan(b)), 0, np.abs(a - b))
    return np.where(np.isnan(gaps), np.inf, gaps)


def _allowed(values: np.ndarray, axes: Iterable[int], tolerance: Tolerance) -> np.ndarray:
    """How far each value may be off, by the smallest of the slices across `axes` that hold it.

    Boxes and scores share a tensor, in slices along some axis. Scores are those from 0 to 1.
    """
    if not _is_float(values):
        return np.zeros(values.shape)
    finite = np.nan_to_num(values.astype(float), posinf=0, neginf=0)
    allowed = np.full(values.shape, np.inf)
    for others in [None, *(tuple({*range(values.ndim)} - {axis}) for axis in axes)]:
        low, high = (f(finite, others, keepdims=True, initial=0) for f in (np.min, np.max))
        share = np.where((low >= 0) & (high <= 1), tolerance.scores, tolerance.others)
        allowed = np.minimum(allowed, share * np.maximum(high, -low))
    return allowed + tolerance.floor


class _Dense:
    def __init__(
        self, place: int, name: str, actual: Outputs, expected: Outputs, tolerance: Tolerance
    ) -> None:
        self._place, self._name, self._tolerance = place, name, tolerance
        self._actual, self._expected = actual[place], expected[place]
        self._wrong: np.ndarray | None = None
        self.allow(expected)

    def allow(self, outputs: Outputs) -> None:
        a, b = self._actual, outputs[self._place]
        if a.shape != b.shape:
            return
        axes = [axis for axis, size in enumerate(b.shape) if b.size >= _FEWEST * size]
        wrong = _gaps(a, b) > _allowed(b, axes, self._tolerance) if _is_float(b) else a != b
        if _is_float(b) and b.shape == self._expected.shape:
            moved = np.nan_to_num(_gaps(b, self._expected), posinf=0)
            wrong &= _gaps(a, self._expected) > _SPREAD * moved
        self._wrong = np.asarray(wrong if self._wrong is None else wrong & self._wrong)

    def fault(self) -> str | None:
        a, b = self._actual, self._expected
        if self._wrong is not None and not self._wrong.any():
            return None
        if self._wrong is None or a.shape != b.shape:
            return _other_shape(self._name, a, b)
        gaps = np.where(self._wrong, _gaps(a, b), -1)
        at = tuple(map(int, np.unravel_index(gaps.argmax(), gaps.shape)))
        return (
            f"{self._name} differs by up to {gaps.max():.3g}, in {self._wrong.sum()} of {b.size} "
            f"values: at {at} it is {float(a[at]):.6g}, and should be {float(b[at]):.6g}"
        )


class _Group(NamedTuple):
    """Outputs whose rows belong together, and the axis of the rows. Any before it is the batch."""

    places: list[int]
    axis: int


def _groups(places: Sequence[int], actual: Outputs, expected: Outputs) -> list[_Group]:
    places = [n for n in places if expected[n].ndim]
    # A list of boxes is (rows, 4), and a batch of such lists has three axes.
    batches = {expected[n].shape[:2] for n in places if expected[n].ndim == 3}
    groups: dict[tuple[int, ...], _Group] = {}
    for n in places:
        a, b = actual[n].shape, expected[n].shape
        axis = int(
            len(b) > 1
            and a[0] == b[0]
            and (b[:2] in batches or (len(b) == 2 and b[0] == 1 and a[1] != b[1]))
        )
        groups.setdefault((*a[: axis + 1], *b[: axis + 1]), _Group([], axis)).places.append(n)
    return list(groups.values())


class _Rows(NamedTuple):
    #: For each detection, its image in the batch and all its numbers.
    numbers: np.ndarray
    #: The outputs that hold a picture for each.
    masks: list[np.ndarray]


class _Detections:
    def __init__(
        self,
        group: _Group,
        names: Sequence[str],
        actual: Outputs,
        expected: Outputs,
        tolerance: Tolerance,
    ) -> None:
        self._group, self._tolerance = group, tolerance
        self._name = ", ".join(names[n] for n in group.places)
        differing = (n for n in group.places if not self._fits(actual[n], expected[n]))
        self._misshapen = next(
            (_other_shape(names[n], actual[n], expected[n]) for n in differing), None
        )
        if self._misshapen:
            return
        self._first = expected
        self._actual, self._expected = self._rows(actual), self._rows(expected)
        found = self._matches(self._actual, expected)
        #: What no alternative has explained yet. The last are neighbours in the wrong order.
        self._extra = {*np.flatnonzero(found < 0).tolist()}
        self._missing = {*range(len(self._expected.numbers))} - {*found.tolist()}
        kept = found[found >= 0].tolist()
        self._swapped = {(a, b) for a, b in itertools.pairwise(kept) if a > b}

    def _fits(self, a: np.ndarray, b: np.ndarray) -> bool:
        axis = self._group.axis
        return np.array_equal(np.delete(a.shape, axis), np.delete(b.shape, axis))

    def _parts(self, outputs: Outputs) -> list[np.ndarray]:
        """Each output with a row for each detection, after a column for its image."""
        arrays, end = [outputs[n] for n in self._group.places], self._group.axis + 1
        shape = arrays[0].shape[:end]
        images = np.repeat(np.arange(np.prod(shape[:-1], dtype=int)), shape[-1])
        return [images, *(x.reshape(len(images), *x.shape[end:]) for x in arrays)]

    def _rows(self, outputs: Outputs) -> _Rows:
        parts = self._parts(outputs)
        return _Rows(_columns(parts), [x.astype(float) for x in parts if x.ndim > 2])

    def _matches(self, rows: _Rows, outputs: Outputs) -> np.ndarray:
        """For each of `rows`, the row of `outputs` that is the same detection, or -1."""
        others = self._rows(outputs)
        allowed = _columns([self._allowed(x) for x in self._parts(outputs)])
        found, free = np.full(len(rows.numbers), -1), np.ones(len(others.numbers), bool)
        for n, row in enumerate(rows.numbers):
            # Most rows match in the first few columns or not at all.
            near = np.flatnonzero(
                free & (_gaps(others.numbers[:, :4], row[:4]) <= allowed[:, :4]).all(1)
            )
            gaps = _gaps(others.numbers[near], row)
            close = (gaps <= allowed[near]).all(1)
            for other in near[close][np.argsort(gaps[close].sum(1), kind="stable")]:
                pairs = zip(rows.masks, others.masks, strict=True)
                if all(self._same_mask(a[n], b[other]) for a, b in pairs):
                    found[n], free[other] = other, False
                    break
        return found

    def _allowed(self, part: np.ndarray) -> np.ndarray:
        if part.ndim != 2 or not _is_float(part):
            return _allowed(part, [], self._tolerance)
        # A box at the image's edge has a coordinate near 0, which is no more exact than the rest.
        own = _allowed(part, [1], self._tolerance)
        is_score = ((part >= 0) & (part <= 1)).all(0) & (np.arange(part.shape[1]) >= 4)
        return np.where(is_score, own, _allowed(part, [], self._tolerance))

    def _same_mask(self, a: np.ndarray, b: np.ndarray) -> bool:
        scale = np.abs(np.nan_to_num(b)).max(initial=0)
        return bool(
            _gaps(a, b).sum() <= a.size * (self._tolerance.others * scale + self._tolerance.floor)
        )

    def allow(self, outputs: Outputs) -> None:
        if self._misshapen or not all(
            self._fits(outputs[n], self._first[n]) for n in self._group.places
        ):
            return
        self._extra -= {*np.flatnonzero(self._matches(self._actual, outputs) >= 0).tolist()}
        moved = self._matches(self._expected, outputs)
        self._missing -= {*np.flatnonzero(moved < 0).tolist()}
        self._swapped = {(a, b) for a, b in self._swapped if moved[a] > moved[b] >= 0}

    def fault(self) -> str | None:
        if self._misshapen:
            return self._misshapen
        for numbers, rows, how in (
            (self._missing, self._expected, "missing"),
            (self._extra, self._actual, "not expected"),
        ):
            if numbers:
                shown = ", ".join(f"{x:.6g}" for x in rows.numbers[min(numbers), 1:9])
                return (
                    f"{len(numbers)} of {len(rows.numbers)} detections in {self._name} are {how}, "
                    f"such as row {min(numbers)}: {shown}"
                )
        if self._swapped:
            return f"rows {min(self._swapped)} of {self._name} are in the wrong order"
        return None


def _columns(parts: Sequence[np.ndarray]) -> np.ndarray:
    return np.column_stack([x.astype(float) for x in parts if x.ndim <= 2])
