"""Inputs to try a model on: made up, read from an .npz file, or made from photographs."""

import stat
import zipfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from topi_ext.extras import require
from topi_ext.library.signature import Port

Feeds = dict[str, np.ndarray]

#: Stand-ins for symbolic sizes: the first axis is taken for a batch, and others for an image's.
_BATCH, _SIDE = 1, 320
_CHANNELS = {1: "L", 3: "RGB", 4: "RGBA"}
#: An integer input with more elements than this is a picture or a mask, and no list of sizes.
_MOST_SIZES = 16


def suffixes(ability: str) -> set[str]:
    """Those of the formats that Pillow can "OPEN", or "SAVE"."""
    image = require("PIL.Image", "onnx")
    return {x for x, kind in image.registered_extensions().items() if kind in vars(image)[ability]}


def sample_files(path: Path, others: Sequence[str] = (".npz",)) -> list[Path]:
    """A folder stands for the photographs in it, and the files with the `others` suffixes."""
    if not stat.S_ISDIR(path.stat().st_mode):
        return [path]
    known = {*others, *suffixes("OPEN"), ".mpo"}  # Pillow opens that one as a JPEG.
    listed = (x for x in path.iterdir() if x.is_file() and not x.name.startswith("."))
    if files := sorted(x for x in listed if x.suffix.lower() in known):
        return files
    raise ValueError(
        f"the folder {str(path)!r} holds no {' or '.join(['photograph', *others])} file"
    )


def open_photograph(path: Path) -> Any:
    """Pillow's image, upright and with at most 8 bits in a channel."""
    image, ops = require("PIL.Image", "onnx"), require("PIL.ImageOps", "onnx")
    try:
        with image.open(path) as file:
            photograph = ops.exif_transpose(file)
    except MemoryError:
        raise
    except Exception as error:  # Each of Pillow's decoders has errors of its own.
        raise ValueError(f"cannot read {str(path)!r} as a photograph: {error}") from error
    if photograph.mode == "F" or (photograph.mode, file.format) == ("I", "TIFF"):
        raise ValueError(f"{str(path)!r} has signed or float samples, so its white is unknown")
    if photograph.mode.startswith("I"):  # Pillow would clip 16 bits to 255, not scale them.
        return image.fromarray((np.asarray(photograph) >> 8).astype(np.uint8))
    return photograph


def given_samples(inputs: Sequence[Port], files: Sequence[Path]) -> Iterator[tuple[Path, Feeds]]:
    """For each file, the inputs that it gives."""
    for file in files:
        is_arrays = file.suffix.lower() == ".npz"
        for feeds in _arrays(inputs, file) if is_arrays else [_photograph(inputs, file)]:
            yield file, feeds


def _arrays(inputs: Sequence[Port], path: Path) -> list[Feeds]:
    with path.open("rb") as stream:
        try:
            arrays = dict(np.lib.npyio.NpzFile(stream, allow_pickle=False))
        except (zipfile.BadZipFile, ValueError) as error:
            raise ValueError(
                f"{path} must be an .npz file, with an array for each input"
            ) from error
    if len(inputs) == 1 and arrays and inputs[0].name not in arrays:
        return [{inputs[0].name: array} for array in arrays.values()]
    if arrays.keys() != {port.name for port in inputs}:
        names = [port.name for port in inputs]
        raise ValueError(f"{path} holds {list(arrays)}, and the model's inputs are {names}")
    return [arrays]


def _photograph(inputs: Sequence[Port], path: Path) -> Feeds:
    """As RGB, stretched to each input that looks like an image. Floats run from 0 to 1."""
    shapes, feeds, photograph = _shapes(inputs), {}, open_photograph(path)
    for name, _, dtype in inputs:
        if (axis := _channel_axis(shapes[name])) is not None and dtype != "bool":
            height, width = np.delete(shapes[name][-3:], axis)
            pixels = np.atleast_3d(
                photograph.convert(_CHANNELS[shapes[name][axis]]).resize((width, height))
            )
            feeds[name] = _typed(
                np.broadcast_to(np.moveaxis(pixels, -1, axis), shapes[name]) / 255, dtype
            )
    if not feeds:
        raise ValueError("no input of the model has the shape of an image: give an .npz file")
    return feeds


def _channel_axis(shape: Sequence[int]) -> int | None:
    axes = (axis for axis in (-3, -1) if len(shape) > 2 and shape[axis] in _CHANNELS)
    return next(axes, None) if np.prod(shape) > _MOST_SIZES else None


def _typed(picture: np.ndarray, dtype: Any) -> np.ndarray:
    """From values between 0 and 1."""
    if "float" in dtype:
        return np.array(picture, dtype)
    return np.array(np.rint(picture * 255) - 128 * (dtype == "int8"), dtype)


def _shapes(inputs: Sequence[Port]) -> dict[str, list[int]]:
    named: dict[Any, int] = {}

    def size(n: Any, axis: int, rank: int) -> int:
        usual = 3 if (axis, rank) == (1, 4) else _SIDE if axis else _BATCH
        return n if isinstance(n, int) else named.setdefault(n, usual)

    shapes = {}
    for name, stated, _ in inputs:
        stated = stated or ()
        # An image whose channels are last has its height where others have their channels.
        rank = 0 if stated and stated[-1] in _CHANNELS else len(stated)
        shapes[name] = [size(n, axis, rank) for axis, n in enumerate(stated)]
    return shapes


def completed(inputs: Sequence[Port], given: Mapping[str, np.ndarray]) -> Iterator[Feeds]:
    """`given` with a made-up value for each other input, in a few ways from the likeliest on.

    Nothing says whether a few integers are sizes or indices, so a caller tries each in turn.
    """
    random, shapes, fixed, numbers = np.random.default_rng(0), _shapes(inputs), dict(given), []
    for name, _, dtype in (port for port in inputs if port.name not in given):
        shape = shapes[name]
        if dtype == "bool":
            fixed[name] = np.array(_blotches(random, shape) > 0.3 * (np.prod(shape) > 1))
        elif "float" in str(dtype) or dtype in ("uint8", "int8") or _channel_axis(shape):
            is_mask = "float" not in str(dtype) and "mask" in name.lower()
            fixed[name] = (
                np.ones(shape, dtype) if is_mask else _typed(_blotches(random, shape), dtype)
            )
        else:
            numbers.append((name, shape, dtype))
    largest = max((x.shape for x in fixed.values()), key=np.prod, default=())
    for way in range(4 if numbers else 1):
        yield fixed | {name: _integers(way, shape, largest).astype(x) for name, shape, x in numbers}


def _integers(way: int, shape: Sequence[int], image: Sequence[int]) -> np.ndarray:
    """In turn: the largest input's sizes; small counts; the indices 0 and 1; zeros."""
    count, last = int(np.prod(shape)), shape[-1] if shape else 1
    if way == 0 and count <= _MOST_SIZES:
        if (axis := _channel_axis(image)) is not None and last == 2:
            image = np.delete(image[-3:], axis).tolist()
        return np.broadcast_to([*[_SIDE] * last, *image][-last:], [*shape[:-1], last]).reshape(
            shape
        )
    values = (np.ones(count), 2 + np.arange(count) % 3, (1 + np.arange(count)) % 2, np.zeros(count))
    return values[way].reshape(shape)


def _blotches(random: np.random.Generator, shape: Sequence[int]) -> np.ndarray:
    """From 0 to 1. They look more like a picture than noise does."""
    cells = [np.arange(n) // (16 if n > 32 else 1) for n in shape]
    coarse = random.random([int(cell.max(initial=0)) + 1 for cell in cells])
    return np.asarray(0.8 * np.asarray(coarse)[np.ix_(*cells)] + 0.2 * random.random(shape))
