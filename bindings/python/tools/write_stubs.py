"""Writes inferop/_signatures.pyi from the installed library's tables. A test fails if the two differ."""

from pathlib import Path

from inferop._tables import OPERATORS, Argument, Kind

PATH = Path(__file__).parents[1] / "inferop" / "_signatures.pyi"
HEADER = """# Written by bindings/python/tools/write_stubs.py from the operators' tables of arguments.
from collections.abc import Sequence
from typing import Literal, overload

from ._arrays import A, Array
from ._core import Context
from ._weights import Weight
"""
SCALARS: dict[int, str] = {
    Kind.INT: "int",
    Kind.OPTIONAL_INT: "int",
    Kind.FLOAT: "float",
    Kind.OPTIONAL_FLOAT: "float",
    Kind.FLAG: "bool",
}


def deciding_inputs(arguments: list[Argument]) -> list[Argument]:
    """The inputs that may decide which library the outputs belong to, as in main_input() of operators.c."""
    tensors = [argument for argument in arguments if argument.kind == Kind.TENSOR and not argument.is_output]
    if not any(argument.is_output for argument in arguments):
        return []
    return [argument for argument in tensors if argument.is_required][:1] or tensors[:2]


def annotation(argument: Argument, deciding: list[Argument]) -> str:
    if argument.kind == Kind.WEIGHT:
        return "Array | Weight"
    if argument.is_array:
        return "A" if argument.is_output or argument in deciding else "Array"
    if argument.name == "out_dtype":
        return "object"  # a name, or a dtype of any library
    if argument.kind == Kind.ENUM:
        return "Literal[" + ", ".join(f'"{choice}"' for choice in argument.choices) + "]"
    return "Sequence[int]" if argument.count > 1 else SCALARS[argument.kind]


def declare(name: str, arguments: list[Argument], result: str, special: dict[str, str]) -> str:
    deciding = deciding_inputs(arguments)
    positional = [f"{a.name}: {annotation(a, deciding)}" for a in arguments if a.is_positional]
    named = [
        f"{a.name}: " + special.get(a.name, f"{annotation(a, deciding)} | None = None")
        for a in arguments
        if not a.is_positional
    ]
    lines = "".join(f"    {line},\n" for line in [*positional, "*", *named, "context: Context | None = None"])
    return f"def {name}(\n{lines}) -> {result}: ...\n"


def result_of(count: int) -> str:
    return ["None", "A"][count] if count < 2 else f"tuple[{', '.join('A' * count)}]"


def declarations(name: str, arguments: list[Argument]) -> str:
    required = sum(argument.is_output and argument.is_required for argument in arguments)
    optional = [argument.name for argument in arguments if argument.is_output and not argument.is_required]
    if not optional or not required:
        return declare(name, arguments, "dict[str, A]" if optional else result_of(required), {})
    (extra,) = optional
    forms = [(required, "Literal[False] | None = None"), (required + 1, "A | Literal[True]")]
    return "".join("@overload\n" + declare(name, arguments, result_of(count), {extra: form}) for count, form in forms)


def stubs() -> str:
    names = "".join(f'    "{name}",\n' for name in OPERATORS)
    functions = "".join(declarations(name, arguments) for name, arguments in OPERATORS.items())
    return f"{HEADER}\n__all__ = [\n{names}]\n\n{functions}"


if __name__ == "__main__":
    PATH.write_text(stubs())
