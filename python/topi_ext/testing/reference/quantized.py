"""Quantized layers. A product takes integers less their zero points, and its sums are exact."""

from collections.abc import Sequence

import numpy as np


def quantize(x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    """To the zero point's type. Ties go to even, and NaN to the lowest value."""
    with np.errstate(all="ignore"):
        return _saturated(np.rint(np.float32(x) / np.float32(scale)), zero_point)


def dequantize(x: np.ndarray, scale: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    return (x.astype(np.int64) - zero_point).astype(np.float32) * np.float32(scale)


def requantize(
    sums: np.ndarray, sum_scale: np.ndarray, scale: np.ndarray, zero_point: np.ndarray
) -> np.ndarray:
    """With one float32 factor from the sums' scale to the result's."""
    gain = np.float32(sum_scale) / np.float32(scale)
    return _saturated(np.rint(sums.astype(np.float32) * gain), zero_point)


def _saturated(steps: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    limits = np.iinfo(zero_point.dtype)
    moved = np.nan_to_num(steps.astype(float) + zero_point, nan=limits.min)
    return moved.clip(limits.min, limits.max).astype(zero_point.dtype)


def conv2d(
    data: np.ndarray,
    weight: np.ndarray,
    strides: Sequence[int] = (1, 1),
    pads: Sequence[int] = (0, 0, 0, 0),
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
) -> np.ndarray:
    """NCHW and OIHW, in int64. `pads` are top, left, bottom, right."""
    padded = np.pad(data.astype(np.int64), [(0, 0), (0, 0), pads[::2], pads[1::2]])
    spans = [(size - 1) * step + 1 for size, step in zip(weight.shape[2:], dilations, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, (2, 3))
    seen = windows[:, :, :: strides[0], :: strides[1], :: dilations[0], :: dilations[1]]
    parts = zip(np.split(seen, group, 1), np.split(weight.astype(np.int64), group), strict=True)
    return np.concatenate([np.einsum("nchwij,ocij->nohw", *pair) for pair in parts], 1)


def conv2d_transpose(data: np.ndarray, weight: np.ndarray, strides: Sequence[int]) -> np.ndarray:
    """NCHW and IOHW, in int64."""
    (images, _, height, width), (down, across) = data.shape, strides
    reach = (height - 1) * down + 1, (width - 1) * across + 1
    plane = (n + size - 1 for n, size in zip(reach, weight.shape[2:], strict=True))
    out = np.zeros((images, weight.shape[1], *plane), np.int64)
    for i, j in np.ndindex(weight.shape[2:]):
        share = np.einsum(
            "nchw,co->nohw", data.astype(np.int64), weight[..., i, j].astype(np.int64)
        )
        out[..., i : i + reach[0] : down, j : j + reach[1] : across] += share
    return out


def softmax(data: np.ndarray, scale: np.ndarray, axis: int) -> np.ndarray:
    """Of bytes, in float32. Each exponential is rounded to 30 bits, so that their sum is exact."""
    below = data.max(axis, keepdims=True).astype(np.int64) - data
    powers = np.rint(np.exp(-below * float(scale)) * 2**30).astype(np.int64)
    total = powers.sum(axis, keepdims=True).astype(np.float32)
    return powers.astype(np.float32) * (np.float32(1) / total)
