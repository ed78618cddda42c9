"""What counts as an array, and how one is made for an output."""

from collections.abc import Callable
from typing import Any, Protocol, TypeVar

import ml_dtypes
import numpy as np

from . import _core


class Array(Protocol):
    """A NumPy array, a PyTorch tensor, or anything else with DLPack, in the host's memory."""

    @property
    def shape(self) -> Any: ...

    def __dlpack_device__(self) -> Any: ...


A = TypeVar("A", bound=Array)
Allocator = Callable[[tuple[int, ...], str], Any]

NUMPY_DTYPES: dict[str, Any] = {
    "f32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "fp8": ml_dtypes.float8_e4m3fn,
    "i8": np.int8,
    "u8": np.uint8,
    "i32": np.int32,
    "i64": np.int64,
}
_names = {key: name for name, kind in NUMPY_DTYPES.items() for key in (name, kind, np.dtype(kind))}
_allocators: dict[type, Allocator] = {}


def add_library(array_type: type, dtypes: dict[str, Any], allocator: Allocator) -> None:
    _names.update({dtype: name for name, dtype in dtypes.items()})
    _allocators[array_type] = allocator


def dtype_name(dtype: object) -> str | None:
    try:
        return _names.get(dtype)
    except TypeError:  # not hashable
        return None


def allocate_numpy(shape: tuple[int, ...], dtype: str) -> Any:
    return np.empty(shape, NUMPY_DTYPES[dtype])


def allocator_for(like: object) -> Allocator:
    """Outputs belong to their input's library, or to NumPy if that one is not known."""
    for array_type, allocator in _allocators.items():
        if isinstance(like, array_type):
            return allocator
    return allocate_numpy


_core.use_numpy(np.ndarray, allocate_numpy, dtype_name)
