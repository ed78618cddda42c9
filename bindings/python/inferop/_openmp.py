"""Loads PyTorch's OpenMP runtime, if it is installed, without importing PyTorch.

A process keeps the first libgomp that it loads, and the system's may be too old for PyTorch. With two runtimes, the
idle threads of each would spin on the cores that the other needs.
"""

import contextlib
import ctypes
import importlib.util
import sys
from pathlib import Path


def _share_runtime() -> None:
    spec = None if "torch" in sys.modules else importlib.util.find_spec("torch")
    if spec and spec.origin:
        for library in Path(spec.origin).parent.glob("lib/libgomp*.so*"):
            with contextlib.suppress(OSError):  # then the system's serves
                ctypes.CDLL(str(library), ctypes.RTLD_GLOBAL)


_share_runtime()
