"""The options that stand for the fields of `Detect`."""

import argparse
import dataclasses
from pathlib import Path
from typing import Any

from topi_ext.cli import options
from topi_ext.models.detect import Detect


def add_arguments(parser: argparse.ArgumentParser) -> None:
    group = parser.add_argument_group("detection", "By default each is the model's family's own.")
    add = group.add_argument
    add("--score", type=float, help="give only detections with a greater score")
    add("--iou", type=float, help="the overlap above which NMS drops a box")
    add("--max-detections", type=options.count, metavar="N", help="give at most so many")
    add("--family", help="which framework's outputs the network has, such as detr")
    add("--channels", choices=("rgb", "bgr"), help="the order that the network takes")
    add("--mean", type=_numbers, metavar="A[,B,C]", help="taken from pixels of 0 to 255")
    add("--scale", type=_numbers, metavar="A[,B,C]", help="what they are then multiplied by")
    add("--resize", choices=("letterbox", "stretch"), help="how the image is made to fit")
    add("--names", type=Path, metavar="FILE", help="the classes' names, one on each line")


def _numbers(text: str) -> list[float]:
    return [*map(float, text.split(","))]


def stated(arguments: argparse.Namespace) -> dict[str, Any]:
    """The fields that were given."""
    given = {x.name: getattr(arguments, x.name) for x in dataclasses.fields(Detect)}
    if arguments.names:
        from topi_ext.relax.frontend.function import text_of  # It imports TVM.

        given["names"] = [x.strip() for x in text_of(arguments.names).rstrip().splitlines()]
    return {name: value for name, value in given.items() if value is not None}
