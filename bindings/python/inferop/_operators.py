"""The operators' functions. Their types are in _signatures.pyi, which bindings/python/tools/write_stubs.py writes."""

from typing import TYPE_CHECKING

from . import _core
from ._tables import OPERATORS, Argument


def _describe(argument: Argument) -> str:
    use = "output" if argument.is_output else "changed in place" if argument.is_changed else "input"
    return f"{argument.name}: " + (f"{use} {argument.shape}" if argument.is_array else " | ".join(argument.choices))


def _docstring(name: str, arguments: list[Argument]) -> str:
    """Its first line is what inspect.signature() reads."""
    positional = [argument.name for argument in arguments if argument.is_positional]
    named = [f"{argument.name}=None" for argument in arguments if not argument.is_positional]
    details = [_describe(argument) for argument in arguments if argument.is_array or argument.choices]
    signature = ", ".join([*positional, "*", *named, "context=None"])
    return "\n".join([f"{name}({signature})", "--", "", f"The operator iop_{name}.", "", *details])


if TYPE_CHECKING:
    from ._signatures import *  # noqa: F403
else:
    __all__ = list(OPERATORS)
    globals().update({name: _core.make_function(name, _docstring(name, table)) for name, table in OPERATORS.items()})
