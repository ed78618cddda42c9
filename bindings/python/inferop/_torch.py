"""PyTorch: its tensors as outputs, its thread count, and the operators as torch.ops.inferop."""

import weakref
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

import torch

from . import _arrays, _core, _operators
from ._tables import OPERATORS, Argument, Kind
from ._torch_shapes import OUTPUTS
from ._weights import Weight

DTYPES = {
    "f32": torch.float32,
    "f16": torch.float16,
    "bf16": torch.bfloat16,
    "fp8": torch.float8_e4m3fn,
    "i8": torch.int8,
    "u8": torch.uint8,
    "i32": torch.int32,
    "i64": torch.int64,
}
_CPU = torch.device("cpu")
_SCHEMA_TYPES: dict[int, str] = {
    Kind.INT: "SymInt",
    Kind.OPTIONAL_INT: "SymInt",
    Kind.FLOAT: "float",
    Kind.OPTIONAL_FLOAT: "float",
    Kind.FLAG: "bool",
    Kind.ENUM: "str",
}
_weights_by_address: dict[int, Weight] = {}


def _allocate(shape: tuple[int, ...], dtype: str) -> torch.Tensor:
    return torch.empty(shape, dtype=DTYPES[dtype], device=_CPU)


def stand_in(weight: Weight, dtype: str) -> torch.Tensor:
    """One element, spread over the weight's shape so that tracing sees its sizes. Its address names the weight."""
    element = torch.zeros(1, dtype=DTYPES[dtype], device=_CPU)
    if element.is_floating_point():
        element.fill_(torch.nan)  # so that a dense copy of it does not pass for the weight
    _weights_by_address[element.data_ptr()] = weight
    weakref.finalize(element.untyped_storage(), _weights_by_address.pop, element.data_ptr())
    return element.as_strided(weight.shape, [0] * len(weight.shape))


def _declare(argument: Argument) -> str:
    if argument.is_array:
        kind = f"Tensor({argument.name}!)" if argument.is_changed else "Tensor"
    elif argument.name == "out_dtype":
        kind = "ScalarType"
    else:
        kind = "int[]" if argument.kind == Kind.INT and argument.count > 1 else _SCHEMA_TYPES[argument.kind]
    return f"{kind} {argument.name}" if argument.is_required else f"{kind}? {argument.name}=None"


def _kernel(name: str, inputs: list[Argument], outputs: list[str]) -> Callable[..., Any]:
    function = getattr(_operators, name)
    names = [argument.name for argument in inputs]
    weights = [argument.name for argument in inputs if argument.kind == Kind.WEIGHT]
    requests = dict.fromkeys(outputs, True)

    def run(*values: Any) -> Any:
        arguments = dict(zip(names, values, strict=False))  # PyTorch leaves out trailing defaults
        for weight in weights:
            if (tensor := arguments.get(weight)) is not None:
                arguments[weight] = _weights_by_address.get(tensor.data_ptr(), tensor)
        result = function(**arguments, **requests)
        if isinstance(result, dict):
            return tuple(result[output] if output in result else values[0].new_empty(0) for output in outputs)
        return result

    return run


def _fake_kernel(name: str, inputs: list[Argument], outputs: list[str]) -> Callable[..., Any]:
    names = [argument.name for argument in inputs]

    def run(*values: Any) -> Any:
        arguments = dict.fromkeys(names) | dict(zip(names, values, strict=False))
        tensors = {key: value for key, value in arguments.items() if isinstance(value, torch.Tensor)}
        like = next(iter(tensors.values()))
        for key, tensor in tensors.items():  # one tensor on "meta" is enough to bring a real call here
            if not tensor.is_cpu and any(other.device != tensor.device for other in tensors.values()):
                raise ValueError(f"{name}: {key} has device {tensor.device}, expected the CPU")
        if not outputs:
            return None
        described = OUTPUTS[name](SimpleNamespace(**arguments))
        descriptions = [described.get(output, ((0,), like.dtype)) for output in outputs]
        results = tuple(like.new_empty(shape, dtype=dtype) for shape, dtype in descriptions)
        return results if len(results) > 1 else results[0]

    return run


def _declare_operator(library: Any, full_name: str, inputs: list[Argument], outputs: list[str]) -> None:
    results = "Tensor" if len(outputs) == 1 else f"({', '.join(f'Tensor {output}' for output in outputs)})"
    library.define(f"{full_name}({', '.join(map(_declare, inputs))}) -> {results}", tags=torch.Tag.pt2_compliant_tag)


def _define(library: Any, name: str, full_name: str, inputs: list[Argument], outputs: list[str]) -> None:
    _declare_operator(library, full_name, inputs, outputs)
    # For every device, so that a tensor on the wrong one is refused by name.
    library.impl(full_name, _kernel(name, inputs, outputs), "CompositeExplicitAutograd")
    torch.library.register_fake(f"inferop::{full_name}", _fake_kernel(name, inputs, outputs), lib=library)


def _define_as_two(library: Any, name: str, inputs: list[Argument], outputs: list[str]) -> None:
    """Inductor fails on a call that returns a tensor and could change arguments but is given none to change."""
    _define(library, name, f"_{name}_changing", inputs, outputs)
    _define(library, name, f"_{name}_pure", [argument for argument in inputs if not argument.is_changed], outputs)
    changing, pure = (getattr(torch.ops.inferop, f"_{name}_{form}").default for form in ("changing", "pure"))

    def choose(*values: Any) -> Any:
        pairs = list(zip(inputs, values, strict=False))
        if any(argument.is_changed and value is not None for argument, value in pairs):
            return changing(*values)
        return pure(*(value for argument, value in pairs if not argument.is_changed))

    _declare_operator(library, name, inputs, outputs)
    library.impl(name, choose, "CompositeImplicitAutograd")


def _register(library: Any, name: str, arguments: list[Argument]) -> None:
    inputs = sorted((a for a in arguments if not a.is_output), key=lambda argument: not argument.is_required)
    required = [argument.name for argument in arguments if argument.is_output and argument.is_required]
    optional = [argument.name for argument in arguments if argument.is_output and not argument.is_required]
    changed = [argument for argument in inputs if argument.is_changed]
    if changed and not any(argument.is_required for argument in changed):
        _define_as_two(library, name, inputs, required)
    else:
        _define(library, name, name, inputs, required or optional)
    for output in optional if required else []:  # a schema fixes its results, so each has an overload
        _define(library, name, f"{name}.{output}", inputs, [*required, output])


_arrays.add_library(torch.Tensor, DTYPES, _allocate)
_core.use_torch(torch.Tensor, _allocate, torch.is_grad_enabled, torch.get_num_threads)
_library = torch.library.Library("inferop", "DEF")  # the operators last as long as it does
for _name, _arguments in OPERATORS.items():
    _register(_library, _name, _arguments)
