"""Puts a weight's codes and scales into ggml's blocks as they are, so that every side multiplies the same matrix."""

import numpy as np

from ...inputs import Matrix
from ...interface import Array
from .library import BF16, F16, F32, Q4_0, Q4_K, Q8_0, elements

BLOCK = 32
NAMES = {F32: "f32", F16: "f16", BF16: "bf16", Q8_0: "Q8_0", Q4_0: "Q4_0", Q4_K: "Q4_K"}
BITS = {F32: 32, F16: 16, BF16: 16, Q8_0: 8.5, Q4_0: 4.5, Q4_K: 4.5}


def half_bytes(values: Array) -> Array:
    return values.astype(np.float16).reshape(-1, 1).view(np.uint8)


def paired(codes: Array, distance: int) -> Array:
    """Bytes whose high halves hold the codes that lie `distance` after those in the low halves."""
    unsigned = (codes + 8).view(np.uint8).reshape(-1, 2, distance)
    return unsigned[:, 0] | unsigned[:, 1] << 4


def q8_0(codes: Array, scales: Array) -> Array:
    return np.hstack([half_bytes(scales), codes.view(np.uint8).reshape(-1, BLOCK)])


def q4_0(codes: Array, scales: Array) -> Array:
    return np.hstack([half_bytes(scales), paired(codes, BLOCK // 2)])


def q4_k(codes: Array, scales: Array) -> Array:
    """Not quite exact: eight blocks' scales become 6-bit multiples of one. Each block's minimum is 8 of its steps."""
    scales = scales.reshape(-1, 8)
    unit = (scales.max(1, keepdims=True) / 63).astype(np.float16)
    first, second = np.hsplit((scales / unit).round().clip(0, 63).astype(np.uint8), 2)
    high, low = first | second >> 4 << 6, (second & 15) * np.uint8(17)
    return np.hstack([half_bytes(unit), half_bytes(8 * unit), high, high, low, paired(codes, BLOCK).reshape(-1, 128)])


def encode(matrix: Matrix, kind: int) -> Array:
    if matrix.codes is None:
        return elements(matrix.dense, kind)
    scales = np.repeat(matrix.scales, matrix.codes.size // matrix.scales.size // BLOCK, axis=1)
    return {Q8_0: q8_0, Q4_0: q4_0, Q4_K: q4_k}[kind](matrix.codes, scales)
