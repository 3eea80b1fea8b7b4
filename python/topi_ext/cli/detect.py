"""topi-ext detect"""

import argparse
import colorsys
import json
import sys
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from topi_ext.cli import compile as compiling
from topi_ext.cli import detect_options, options
from topi_ext.extras import require
from topi_ext.library.model import Model
from topi_ext.library.signature import NAMES
from topi_ext.models.detect import IMAGE, Detect
from topi_ext.models.formats import compile_model
from topi_ext.models.loading import load_model
from topi_ext.models.progress import progress_bar
from topi_ext.models.samples import open_photograph, sample_files, suffixes
from topi_ext.runtime import export

_GOLDEN_RATIO = 0.618034


class Detection(NamedTuple):
    corners: list[float]
    score: float
    label: int
    name: str


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "model", type=Path, metavar="MODEL", help=f"{compiling.FILES}; or a .so of compile --detect"
    )
    add("images", type=Path, nargs="+", metavar="IMAGE", help="photographs, or folders of them")
    add("-o", "--output", type=Path, help="the picture with its boxes, or a folder for several")
    add(
        "--json",
        type=Path,
        nargs="?",
        const=Path("-"),
        metavar="FILE.json",
        help="write COCO-style results to this file, or else in place of the text",
    )
    compiling.add_model_options(parser)
    detect_options.add_arguments(parser)


def run(arguments: argparse.Namespace) -> int:
    files = [x for given in arguments.images for x in _files(given)]
    is_printed, pictures = arguments.json == Path("-"), _pictures(arguments, files)
    if arguments.json and not is_printed:
        if arguments.json.suffix.lower() != ".json":
            raise ValueError(f"--json takes the name of a .json file, got {str(arguments.json)!r}")
        arguments.json.parent.stat()
    model, names = _detector(arguments)
    records, read, failures = list[Any](), 0, 0
    try:
        with progress_bar() as bar:
            for file, picture in bar.track(
                [*zip(files, pictures, strict=True)], description="detecting"
            ):
                try:
                    photograph = open_photograph(file).convert("RGB")
                    found = _found(model, names, photograph)
                    records += [_record(file, x) for x in found]
                    read += 1
                    if not is_printed:
                        _print(file, found)
                    if picture:
                        _draw(photograph, found, picture)
                except BrokenPipeError:
                    raise
                except (ValueError, OSError, MemoryError) as error:
                    failures += 1
                    print(f"topi-ext: error: {error}", file=sys.stderr)
    finally:
        if is_printed:
            print(json.dumps(records))
        elif arguments.json and read:
            arguments.json.write_text(json.dumps(records))
    return min(failures, 1)


def _files(given: Path) -> list[Path]:
    """A file that is missing is reported in its turn, like one that is damaged."""
    return sample_files(given, ()) if given.is_dir() else [given]


def _pictures(arguments: argparse.Namespace, files: Sequence[Path]) -> list[Any]:
    if (output := arguments.output) is None:
        return [None] * len(files)
    known = suffixes("SAVE")
    if output.is_dir() or not output.suffix or len(files) > 1 or arguments.images[0].is_dir():
        pictures = [output / (x.name + ".png" * (x.suffix.lower() not in known)) for x in files]
    elif output.suffix.lower() in known:
        pictures = [output]
    else:
        raise ValueError(f"the picture's name must end as .jpg or .png does, got {str(output)!r}")
    if len({*pictures}) < len(pictures):
        raise ValueError(
            "two photographs have one name, so one's picture would replace the other's"
        )
    for picture, file in zip(pictures, files, strict=True):
        options.check_distinct(picture, file)
    pictures[0].parent.mkdir(exist_ok=True)
    return pictures


def _detector(arguments: argparse.Namespace) -> tuple[Model, Mapping[int, str]]:
    given, settings = detect_options.stated(arguments), compiling.model_options(arguments)
    model: Model
    if arguments.model.suffix != ".so":
        model = compile_model(arguments.model, detect=Detect(**given), **settings)
    elif given.keys() - {"names"} or not settings.pop("winograd") or any(settings.values()):
        raise ValueError("a library's settings are compiled in: give them to topi-ext compile")
    elif NAMES not in (model := load_model(arguments.model)).get_metadata():
        raise ValueError(f"{str(arguments.model)!r} takes no photograph: compile it with --detect")
    names = given.get("names") or json.loads(model.get_metadata()[NAMES])
    return model, {label: name for label, name in enumerate(names) if name}


def _found(model: Model, names: Mapping[int, str], photograph: Any) -> list[Detection]:
    results = (x.tolist() for x in model.run(None, {IMAGE: np.asarray(photograph)}))
    return [
        Detection(corners, score, label, names.get(label, str(label)))
        for corners, score, label in zip(*results, strict=True)
    ]


def _print(file: Path, found: Sequence[Detection]) -> None:
    lines = [f"{file}: {len(found)} found"]
    lines += [
        f"  {x.name:<16} {x.score:.2f}  " + " ".join(f"{round(n, 0) + 0:5.0f}" for n in x.corners)
        for x in found
    ]
    for line in lines:  # A name may hold what a terminal would obey.
        print("".join(x if x.isprintable() else "?" for x in line))


def _record(file: Path, found: Detection) -> dict[str, Any]:
    left, top, right, bottom = found.corners
    return {
        "image_id": int(file.stem) if file.stem.isdecimal() else file.stem,
        "file_name": str(file),
        "category_id": found.label,
        "category_name": found.name,
        "bbox": [round(n, 3) for n in (left, top, right - left, bottom - top)],
        "score": round(found.score, 5),
    }


def _draw(photograph: Any, found: Sequence[Detection], path: Path) -> None:
    pen, width = require("PIL.ImageDraw", "onnx").Draw(photograph), max(photograph.size) // 400 + 1
    font = require("PIL.ImageFont", "onnx").load_default(7 * width + 2)
    for one in reversed(found):
        colour = tuple(map(int, colorsys.hsv_to_rgb(one.label * _GOLDEN_RATIO % 1, 0.8, 255)))
        corners = np.nan_to_num(np.reshape(one.corners, (2, 2))).clip(0, photograph.size)
        left, top, right, bottom = np.sort(corners, 0).ravel().tolist()
        pen.rectangle((left, top, right, bottom), outline=colour, width=width)
        text = f" {one.name} {one.score:.2f} "
        _, _, length, height = pen.textbbox((0, 0), text, font)
        top = max(top - height, 0)
        pen.rectangle((left, top, left + length, top + height), colour)
        pen.text((left, top), text, "black", font)
    with export.drafts_beside(path) as folder:
        photograph.save(folder / path.name, quality=90)
        (folder / path.name).replace(path.resolve())
