"""NumPy's arrays as tensors and back, bf16 and fp8 included."""

import numpy as np
import torch

from ..cases import BF16, FP8

NARROW = {np.dtype(BF16): torch.bfloat16, np.dtype(FP8): torch.float8_e4m3fn}


def to_tensors(arguments):
    def convert(array):
        if array.dtype in NARROW:
            return torch.from_numpy(array.view(np.uint8)).view(NARROW[array.dtype])
        return torch.from_numpy(array)

    return {name: convert(value) if isinstance(value, np.ndarray) else value for name, value in arguments.items()}


def to_arrays(values):
    tensors = {name: value for name, value in values.items() if isinstance(value, torch.Tensor)}
    return {name: (x.float() if x.is_floating_point() else x).numpy() for name, x in tensors.items()}
