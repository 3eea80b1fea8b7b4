import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from recorded import CASES

import topi_ext
from topi_ext.cli import main
from topi_ext.dialects import tables
from topi_ext.finder import judge
from topi_ext.testing import random_boxes, reference
from topi_ext.testing.reference.boxes import turned

DATA = np.random.default_rng(0).standard_normal((2, 4, 12, 15), "float32")


def boxes_at(scale, count=10):
    return random_boxes(count, (12 / scale, 15 / scale), images=2, size=(3 / scale, 10 / scale))


ROIS = boxes_at(1 / 4)
OUTPUT = reference("roi_align", DATA, ROIS, 2, 1 / 4, 2, True)


def lists(candidates, operator, **settings):
    return any(
        x.operator == operator and settings.items() <= x.settings.items() for x in candidates
    )


def replay(candidate, data, rois):
    moved = rois + np.float32([0, *[candidate.box_shift] * 4])
    return reference(candidate.operator, data, moved, **candidate.settings)


@pytest.mark.parametrize("case", CASES, ids=lambda case: case.name)
@pytest.mark.slow
def test_finds_the_engine_behind_each_recording(case):
    data, rois = (*case.arrays, None)[:2]
    report = topi_ext.identify(data, rois, case.expected)

    truth = {k: tuple(v) if isinstance(v, list) else v for k, v in case.kwargs.items()}
    if truth.get("sampling_ratio") == 0:
        truth["sampling_ratio"] = -1
    if (case.op, truth.get("mode")) == ("roi_pool", "bilinear"):
        del truth["spatial_scale"]  # The operator ignores it.
    assert lists(report.matches, case.op, **truth), report
    assert not report.nearest and not report.fitted
    for match in report.matches:
        again = reference(match.operator, *case.arrays, **match.settings)
        np.testing.assert_allclose(again, case.expected, atol=1e-4)


@pytest.mark.slow
def test_noise_has_no_match():
    noise = np.random.default_rng(1).standard_normal(OUTPUT.shape)
    report = topi_ext.identify(DATA, ROIS, noise)
    assert not report.matches and str(report).startswith("No match")
    for near in report.nearest:
        assert near.error == pytest.approx(np.abs(replay(near, DATA, ROIS) - noise).max(), 1e-5)
    shuffled = np.random.default_rng(2).permutation(DATA.ravel()).reshape(2, 36, 4, 5)
    assert not topi_ext.identify(DATA, None, shuffled).matches
    assert "shape" in str(topi_ext.identify(DATA, ROIS, np.ones((10, 7, 2, 2))))


@pytest.mark.slow
def test_one_wrong_value_outside_the_sample_is_found_even_in_tiny_features():
    data = np.tile(DATA, (1, 4, 1, 1)) * np.float32(1e-6)
    data[:, 9] /= 100  # So quiet a channel is not probed.
    rois = boxes_at(1 / 4, 70)
    output = reference("roi_align", data, rois, 2, 1 / 4, 2, True)
    output[67, 9, 1, 0] += 1e-8
    report = topi_ext.identify(data, rois, output)
    assert not report.matches
    assert report.nearest[0].wrong_rows == (67,)
    assert lists(report.nearest[:1], "roi_align", spatial_scale=1 / 4, sampling_ratio=2)


@pytest.mark.parametrize(
    ("operator", "rois", "settings"),
    [
        ("roi_pool", [[0, 0, 0, 8, 8]], {"pooled_size": (3, 7), "dialect": "tvm_python"}),
        ("roi_align", [[1, 2, 2, 8, 8]], {"pooled_size": (3, 3), "aligned": True}),
        ("ps_roi_pool", [[0, 1, 1, 8, 6]], {"pooled_size": (2, 2), "dialect": "dldt"}),
    ],
)
def test_suggested_boxes_tell_the_candidates_apart(operator, rois, settings):
    report = topi_ext.identify(DATA, rois, reference(operator, DATA, rois, **settings))
    assert len(report.groups) > 2 and "cannot tell" in str(report)
    for group in report.groups:
        recorded = replay(group[0], DATA, report.boxes)
        left = [
            match
            for match in report.matches
            if np.allclose(replay(match, DATA, report.boxes), recorded, atol=1e-3)
        ]
        assert left == list(group)
    printed = [line.strip(" [],").split(", ") for line in str(report).splitlines() if "]," in line]
    np.testing.assert_array_equal(np.float32(printed), report.boxes)
    if operator == "roi_pool":  # These differ only in the precision of their bin edges.
        assert not any(lists(g, operator, dialect="tvm") and len(g) > 1 for g in report.groups)


@pytest.mark.parametrize(
    ("operator", "scale", "settings"),
    [
        ("roi_align", 38 / 600, {"sampling_ratio": 2, "aligned": True}),
        ("roi_pool", 1 / 24, {"dialect": "mindspore"}),
        ("ps_roi_align", 0.123456, {}),
    ],
)
@pytest.mark.slow
def test_fits_a_scale_that_is_no_power_of_two(operator, scale, settings):
    rois = boxes_at(scale, 30)
    report = topi_ext.identify(DATA, rois, reference(operator, DATA, rois, 2, scale, **settings))
    assert report.fitted and lists(report.matches, operator, **settings)
    assert report.matches[0].settings["spatial_scale"] == pytest.approx(scale, 1e-4)


def test_takes_hints():
    rois = boxes_at(0.3)
    output = reference("roi_align", DATA, rois, 2, 0.3, 7)
    report = topi_ext.identify(DATA, rois, output, spatial_scale=[0.7, 0.3], sampling_ratio=7)
    assert lists(report.matches, "roi_align", spatial_scale=0.3, sampling_ratio=7)
    assert not report.fitted


def test_recognises_boxes_moved_before_the_scale():
    ramp = np.float32(10 * np.arange(8)[:, None] + np.arange(8)).reshape(1, 1, 8, 8)
    from_stock_importer = np.reshape([20.625, 22.625, 40.625, 42.625], (1, 1, 2, 2))
    report = topi_ext.identify(ramp, [[0, 4, 4, 20, 20]], from_stock_importer)
    assert {match.box_shift for match in report.matches} == {-0.5}
    assert "importers" in str(report)


def test_finds_a_dialect_that_is_only_a_new_row(monkeypatch):
    monkeypatch.setitem(tables.ROI_ALIGN, "new", tables.RoiAlignDialect("around_scale", "corner"))
    output = reference("roi_align", DATA, ROIS, 2, 1 / 4, 2, True, mode="max", dialect="new")
    assert [x.settings["dialect"] for x in topi_ext.identify(DATA, ROIS, output).matches] == ["new"]


def test_allows_for_half_precision_and_for_nan_in_an_empty_box():
    assert topi_ext.identify(DATA.astype("float16"), ROIS, OUTPUT.astype("float16")).matches
    rois = np.vstack([ROIS, [0, 8, 8, 8, 8]])
    output = reference("roi_align", DATA, rois, 2, 1 / 4, aligned=True)
    output[-1] = np.nan
    assert lists(topi_ext.identify(DATA, rois, output).matches, "roi_align", aligned=True)


def test_only_the_matches_meet_every_box(monkeypatch):
    rois, pooled = boxes_at(1 / 4, 400), []
    output = reference("roi_align", DATA, rois, 2, 1 / 4, 2, mode="max", dialect="onnx")

    def counting(operator, data, rois, **settings):
        pooled.append(len(rois))
        return reference(operator, data, rois, **settings)

    monkeypatch.setattr(judge, "reference", counting)
    assert len(topi_ext.identify(DATA, rois, output).matches) == 1
    assert 400 < sum(pooled) < 800


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"rois": ROIS[:, 1:]}, "lacks the image index"),
        ({"rois": ROIS[:3]}, "3 rows, but output has 10"),
        ({"rois": None}, "rois is missing"),
        ({"rois": [[0, 1], [2]]}, "rois cannot be read"),
        ({"data": DATA[0]}, "data must be NCHW or NHWC"),
        ({"data": DATA.astype(complex)}, "real numbers"),
        ({"data": DATA * 0 + 1}, "one value"),
        ({"output": OUTPUT * 0}, "all zero"),
        ({"output": OUTPUT[:0], "rois": ROIS[:0]}, "not empty"),
        ({"spatial_scale": np.nan}, "positive number"),
        ({"sampling_ratio": 10**6}, "up to 64"),
        ({"tolerance": -1}, "tolerance"),
    ],
)
def test_refuses_bad_input(change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        topi_ext.identify(**{"data": DATA, "rois": ROIS, "output": OUTPUT, **change})


@pytest.mark.parametrize("coordinate", [0, np.nan, 1e30, 1e-30])
def test_absurd_boxes_match_nothing(coordinate):
    rois = np.float32([[0, 0, 0, coordinate, coordinate]])
    assert not topi_ext.identify(DATA, rois, OUTPUT[:1, :1]).matches


def test_command_needs_no_tvm():
    case = Path(__file__).parents[2] / "conformance/cases" / "roi_pool_mindspore_edges.npz"
    code = "import sys; sys.modules['tvm'] = None; from topi_ext.cli import main; sys.exit(main())"
    command = [sys.executable, "-c", code, "identify", case]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    assert "dialect: mindspore" in done.stdout and "layout='NHWC'" in done.stdout


def test_command_says_whether_it_found_a_match(tmp_path, capsys):
    path = str(tmp_path / "case.npz")
    output = reference("ps_roi_align", DATA, boxes_at(1 / 3), 2, 1 / 3, 5)
    np.savez(path, data=DATA, rois=boxes_at(1 / 3), output=output + 0.002)
    assert main(["identify", path, "--scale", "1/3", "--ratio", "5"]) == 3
    assert "largest error 0.002" in capsys.readouterr().out
    assert main(["identify", path, "--scale", "1/3", "--ratio", "5", "--tolerance", "0.002"]) == 0
    assert "spatial_scale=1/3, sampling_ratio=5" in capsys.readouterr().out


class Touches:
    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return Path.touch, (self.path,)


def test_command_refuses_bad_files(tmp_path, capsys):
    path, whole = tmp_path / "case.npz", {"data": DATA, "rois": ROIS, "output": OUTPUT}

    def error():
        assert main(["identify", str(path)]) == 1
        (line,) = capsys.readouterr().err.splitlines()
        return line

    assert "case.npz" in error()
    for name in whole:
        np.savez(path, **{key: array for key, array in whole.items() if key != name})
        assert f"no array named '{name}'" in error() if name != "rois" else "rois is" in error()

    np.savez(path, **{**whole, "rois": np.array([Touches(tmp_path / "ran")])})
    assert "cannot read 'rois'" in error() and not (tmp_path / "ran").exists()

    np.savez_compressed(path, **whole)
    good = path.read_bytes()
    for damaged in (b"", b"text", good[: len(good) // 2]):
        path.write_bytes(damaged)
        assert "damaged" in error()
    path.write_bytes(good[:500] + bytes(50) + good[550:])
    assert "cannot read 'data'" in error()


@pytest.mark.parametrize(
    ("scale", "settings"),
    [
        (1 / 8, {"dialect": "detectron2", "clockwise": False, "aligned": True}),
        (1 / 4, {"dialect": "mmcv", "clockwise": True, "aligned": False}),
        (0.3, {"dialect": "openvino", "clockwise": True, "aligned": True}),
    ],
)
@pytest.mark.slow
def test_the_convention_of_rotated_boxes(scale, settings):
    data = np.random.default_rng(0).standard_normal((1, 4, 20, 30), "float32")
    upright = random_boxes(12, (int(20 / scale), int(30 / scale)), size=(3 / scale, 12 / scale))
    rois = turned(upright, np.linspace(-3, 3, 12) * (20 if scale == 1 / 8 else 1))
    output = reference("roi_align_rotated", data, rois, 3, scale, 2, **settings)
    matches = [match.settings for match in topi_ext.identify(data, rois, output).matches]
    assert any(settings.items() <= found.items() for found in matches)
    assert {found["clockwise"] for found in matches} == {settings["clockwise"]}
