"""Joins inferop to PyTorch and transformers whenever the program imports them, since each takes seconds to import."""

import importlib
import importlib.util
import sys
import warnings
from collections.abc import Sequence
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


def _join(theirs: str, ours: str) -> None:
    try:
        importlib.import_module(ours)
    except Exception as error:  # a version that we do not know must not break the program's own import
        warnings.warn(f"inferop does not work with this version of {theirs}: {error!r}", stacklevel=2)


class _Loader:
    """Stands in for a module's loader until the module is run."""

    def __init__(self, loader: Any, ours: str) -> None:
        self.loader, self.ours = loader, ours

    def __getattr__(self, name: str) -> Any:
        return getattr(self.loader, name)

    def exec_module(self, module: ModuleType) -> None:
        assert module.__spec__
        module.__loader__ = module.__spec__.loader = self.loader
        self.loader.exec_module(module)
        _join(module.__name__, self.ours)


class _Finder:
    def __init__(self, theirs: str, ours: str) -> None:
        self.theirs, self.ours = theirs, ours
        self.searching = False

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self.theirs or self.searching:
            return None
        self.searching = True
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching = False
        if spec and spec.loader:
            spec.loader = _Loader(spec.loader, self.ours)
        return spec


def after_import(theirs: str, ours: str) -> None:
    """Imports the module `ours` as soon as `theirs` has been imported."""
    if sys.modules.get(theirs):
        _join(theirs, ours)
    else:
        sys.meta_path.insert(0, _Finder(theirs, ours))
