"""Comparing guesses with the recording: on a few boxes and channels, or on all."""

from collections.abc import Iterator

import numpy as np

from topi_ext.finder.capture import Capture
from topi_ext.finder.guesses import Guess, channels_first
from topi_ext.finder.report import Candidate
from topi_ext.testing.reference.linear import pixel_major
from topi_ext.testing.reference.registry import reference

_PROBED_ROWS = 6
_PROBED_CHANNELS = 8
_ROWS_AT_ONCE = 64


class Judge:
    """Runs the references of the pooling operators. All its arrays are NCHW."""

    def __init__(self, capture: Capture, rois: np.ndarray) -> None:
        self.capture, self.rois = capture, rois
        self._views: dict[tuple[str, bool, bool], tuple[np.ndarray, np.ndarray]] = {}
        self._end_of_list = np.flatnonzero(rois[:, 0] == -1)[:1]
        near, far = rois[:, 1:3], rois[:, 3:5]
        #: Of a rotated box, as if it were upright.
        self._corners = np.hstack(
            [near - far / 2, near + far / 2] if capture.is_rotated else [near, far]
        )
        #: Each box's farthest coordinate: how far a change of scale moves it.
        self.reach = np.abs(self._corners).max(axis=1).astype(float)
        #: The rows that say most, nearest to the origin first.
        self.telling = self._telling_rows()
        #: A few of them, evenly spread.
        self.probes = spread(self.telling, _PROBED_ROWS)

    def run(self, guess: Guess, rois: np.ndarray, all_channels: bool = False) -> np.ndarray:
        """The guess's output for any boxes, in all channels or in the probed ones."""
        data = self._view(guess, all_channels)[0]
        if guess.box_shift:
            rois = rois + np.array([0, *[guess.box_shift] * 4], np.float32)
        return reference(guess.operator, data, rois, **guess.settings)

    def compare(
        self, guess: Guess, rows: np.ndarray, all_channels: bool = False
    ) -> tuple[np.ndarray, np.ndarray]:
        """The guess's output and the recorded one, for these rows."""
        # In some dialects a row depends on whether a -1 came before it.
        needed = np.union1d(rows, self._end_of_list) if len(self._end_of_list) else rows
        ours = self.run(guess, self.rois[needed], all_channels)
        if needed is not rows:
            ours = ours[np.searchsorted(needed, rows)]
        return ours, self._view(guess, all_channels)[1][rows].astype(float)

    def distance(self, guess: Guess, rows: np.ndarray) -> float:
        """The mean error, in which no one value counts for more than a large feature."""
        gaps = self.capture.gaps(*self.compare(guess, rows))
        return float(np.minimum(gaps, 2 * self.capture.magnitude).mean())

    def likeness(self, guess: Guess, rows: np.ndarray) -> float:
        """The correlation, which is high at the right scale even in the wrong dialect."""
        both = np.nan_to_num(self.compare(guess, rows), posinf=0, neginf=0)
        ours, theirs = both - both.mean(axis=(1, 3, 4), keepdims=True)
        size = np.linalg.norm(ours) * np.linalg.norm(theirs)
        return float(np.nan_to_num(np.vdot(ours, theirs) / size))

    def wrong_rows(self, guess: Guess, rows: np.ndarray) -> np.ndarray:
        ours, theirs = self.compare(guess, rows)
        return rows[self.capture.differing_rows(self.capture.gaps(ours, theirs), ours)]

    def match(self, guess: Guess) -> Candidate | None:
        """The guess as a candidate if it reproduces every value. Most fail on the first box."""
        if any(len(self.wrong_rows(guess, row)) for row in self.probes[:, None]):
            return None
        error = 0.0
        for largest, wrong in self._sweep(guess):
            if len(wrong):
                return None
            error = max(error, largest)
        return candidate(guess, error, np.zeros(0, int))

    def measure(self, guess: Guess) -> Candidate:
        errors, wrong = zip(*self._sweep(guess), strict=True)
        return candidate(guess, max(errors), np.concatenate(wrong))

    def map_size(self, guess: Guess) -> tuple[int, ...]:
        return channels_first(self.capture.data, guess.layout).shape[2:]

    def _sweep(self, guess: Guess) -> Iterator[tuple[float, np.ndarray]]:
        """The largest error and the wrong rows, for one run of boxes after another."""
        for start in range(0, len(self.rois), _ROWS_AT_ONCE):
            rows = np.arange(start, min(start + _ROWS_AT_ONCE, len(self.rois)))
            ours, theirs = self.compare(guess, rows, all_channels=True)
            gaps = self.capture.gaps(ours, theirs)
            yield float(gaps.max()), rows[self.capture.differing_rows(gaps, ours)]

    def _view(self, guess: Guess, all_channels: bool) -> tuple[np.ndarray, np.ndarray]:
        """The features and the output, in all channels or in the liveliest ones of the output."""
        parts_first = "spatial_bins" in guess.settings and not all_channels
        key = (guess.layout, all_channels, parts_first)
        if key not in self._views:
            data = channels_first(self.capture.data, guess.layout)
            output = channels_first(self.capture.output, guess.layout)
            if not all_channels:
                variety = np.nan_to_num(output[self.probes].astype(float).std(axis=(0, 2, 3)))
                kept = np.argsort(-variety, kind="stable")[:_PROBED_CHANNELS]
                sources = np.arange(data.shape[1])
                if parts_first:
                    sources = sources.reshape(-1, output.shape[1])[:, kept]
                else:
                    sources = sources.reshape(output.shape[1], -1)[kept]
                data, output = data[:, sources.ravel()], output[:, kept]
            # Stored as the references want it, so that they do not copy it for every guess.
            self._views[key] = pixel_major(data).transpose(0, 3, 1, 2), output
        return self._views[key]

    def _telling_rows(self) -> np.ndarray:
        image, (x1, y1, x2, y2) = self.rois[:, 0], self._corners.T
        values = self.capture.output.reshape(len(image), -1)
        rows = np.arange(len(image))
        for wish in (
            (image >= 0) & (image < len(self.capture.data)) & np.isfinite(self.rois).all(axis=1),
            (values != 0).any(axis=1) & np.isfinite(values).all(axis=1),
            (x1 < x2) & (y1 < y2),
            (x1 >= 0) & (y1 >= 0),
        ):
            rows = rows[wish[rows]] if wish[rows].any() else rows
        return rows[np.argsort(self.reach[rows], kind="stable")]


def spread(rows: np.ndarray, count: int) -> np.ndarray:
    """Up to `count` of `rows`, from the middles of equal runs."""
    count = min(count, len(rows))
    return rows[((np.arange(count) + 0.5) * len(rows) / count).astype(int)]


def candidate(guess: Guess, error: float, wrong: np.ndarray) -> Candidate:
    settings = {**guess.settings, "layout": guess.layout}
    return Candidate(guess.operator, settings, guess.box_shift, error, tuple(wrong.tolist()))
