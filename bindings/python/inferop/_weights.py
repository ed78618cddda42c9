"""Weights: as checkpoints store them, quantised, and packed."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from typing import Any, Generic, Literal, get_args

from . import _core
from ._arrays import A, Allocator, Array, allocator_for, dtype_name
from ._core import Context

Format = Literal["dense", "int8", "fp8", "int4", "mxfp4"]
Int4Layout = Literal["gptq", "gptq_v2", "awq", "compressed_tensors"]  # in the order of iop_int4_layout
Description = tuple[tuple[int, ...], str] | None


@dataclass(frozen=True, eq=False)
class WeightPart(Generic[A]):
    """A matrix [N, K] or [H, N, K] as it is stored. One scale, and zero, covers `scale_block` = (rows, columns)."""

    weight: A
    scale: A | None = None
    zero: A | None = None
    _: KW_ONLY
    format: Format = "dense"
    scale_block: Sequence[int] | None = None
    scale_origin: Sequence[int] = (0, 0)


def _fields(part: WeightPart[Any]) -> tuple[Any, ...]:
    return part.weight, part.scale, part.zero, part.scale_origin


def _allocate(allocator: Allocator, *descriptions: Description) -> list[Any]:
    return [allocator(*description) if description else None for description in descriptions]


def _float_name(function: str, argument: str, dtype: object) -> str:
    name = dtype_name(dtype)
    if name not in ("f32", "f16", "bf16"):
        raise TypeError(f"{function}: {argument} is {dtype!r}, expected 'f32', 'f16' or 'bf16'")
    return name


def _matrix(function: str, name: str, array: object, ranks: tuple[int, ...]) -> tuple[tuple[int, ...], str]:
    shape, dtype = _core.describe_array(function, name, array)
    if len(shape) not in ranks:
        raise ValueError(f"{function}: {name} has shape {list(shape)}, expected rank {' or '.join(map(str, ranks))}")
    return shape, dtype


class _EmptyPart:
    """What it takes to make a part's arrays again."""

    def __init__(self, part: WeightPart[Any]) -> None:
        self.allocator = allocator_for(part.weight)
        self.arrays = [None if a is None else _core.describe_array("pack", "part", a) for a in _fields(part)[:3]]
        self.settings = replace(part, weight=None, scale=None, zero=None, scale_origin=tuple(part.scale_origin))

    def allocate(self) -> WeightPart[Any]:
        weight, scale, zero = _allocate(self.allocator, *self.arrays)
        return replace(self.settings, weight=weight, scale=scale, zero=zero)


class Weight(_core.Handle):
    """A handle from pack(), which any operator's weight argument takes. It carries its format and scales."""

    _parts: list[_EmptyPart]
    _stack: int

    def __new__(cls, *unused: object) -> "Weight":
        raise TypeError("a Weight is made by inferop.pack()")

    @property
    def format(self) -> Format:
        return self._parts[0].settings.format

    def unpack(self) -> list[WeightPart[Any]]:
        """New copies of the parts, bit for bit as they were given."""
        parts = [empty.allocate() for empty in self._parts]
        for index, part in enumerate(parts):
            self._unpack_into(index, _fields(part))
        return parts

    def as_tensor(self) -> Any:
        """An opaque tensor that stands for this weight in torch.ops.inferop, and keeps it alive."""
        from ._torch import stand_in

        assert self._parts[0].arrays[0]
        return stand_in(self, self._parts[0].arrays[0][1])

    def __repr__(self) -> str:
        return f"<inferop.Weight {list(self.shape)} {self.format}, {self.nbytes} bytes>"

    def __deepcopy__(self, memo: object) -> "Weight":
        return self  # it never changes

    def __reduce__(self) -> tuple[Any, ...]:
        return _pack_again, (self.unpack(), self._stack)


def _pack_again(parts: list[WeightPart[Any]], stack: int) -> Weight:
    return pack(parts, stack=stack)


def _block_of(part: WeightPart[Any]) -> object:
    return tuple(part.scale_block) if isinstance(part.scale_block, Sequence) else part.scale_block


def pack(
    parts: Array | WeightPart[Any] | Sequence[Array | WeightPart[Any]],
    *,
    stack: int = 0,
    borrow: bool = False,
    context: Context | None = None,
) -> Weight:
    """Joins parts along N, and copies them into the layout that the backend runs fastest.

    With `stack`, each run of len(parts) / stack parts is one matrix of [stack, N, K]. With `borrow` nothing is copied,
    and the weight keeps the parts alive.
    """
    given = parts if isinstance(parts, Sequence) else [parts]
    listed = [part if isinstance(part, WeightPart) else WeightPart(part) for part in given]
    if not listed:
        raise ValueError("pack: parts is empty, expected at least one")
    first = listed[0]
    for index, part in enumerate(listed):
        if (part.format, _block_of(part)) != (first.format, _block_of(first)):
            raise ValueError(
                f"pack: parts[{index}] has format {part.format} and scale_block {part.scale_block}, "
                f"expected the first part's {first.format} and {first.scale_block}"
            )
    arrays = tuple(map(_fields, listed))
    weight = _core.Handle.__new__(Weight, arrays, first.format, first.scale_block, stack, borrow, context)
    weight._parts, weight._stack = list(map(_EmptyPart, listed)), stack
    return weight


def quantize(
    values: A,
    format: Literal["int8", "fp8", "int4", "mxfp4"],
    scale_block: Sequence[int] | None = None,
    *,
    zero_points: bool = False,
    scale_dtype: object = "f32",
    context: Context | None = None,
) -> WeightPart[A]:
    """Gives each value its nearest code. By default a scale covers a row, or 32 values in a 4-bit format.

    `zero_points` is for int4. The scales of mxfp4 are exponents in u8, whatever `scale_dtype` is.
    """
    scale_name = _float_name("quantize", "scale_dtype", scale_dtype)
    if format == "dense":
        raise ValueError("quantize: format is 'dense', expected 'int8', 'fp8', 'int4' or 'mxfp4'")
    if zero_points and format != "int4":
        raise ValueError(f"quantize: zero_points is on, but format is {format!r}, expected 'int4'")
    if scale_block is None:
        columns = _core.describe_array("quantize", "values", values)[0][-1]
        scale_block = (1, 32 if format in ("int4", "mxfp4") else max(columns, 1))
    codes, (scale_shape, described) = _core.describe_quantized(values, format, scale_block)
    scales = scale_shape, described if format == "mxfp4" else scale_name
    arrays = _allocate(allocator_for(values), codes, scales, (scale_shape, "u8") if zero_points else None)
    part = WeightPart(*arrays, format=format, scale_block=tuple(scale_block))
    _core.quantize(values, _fields(part), format, scale_block, context)
    return part


def dequantize(
    part: WeightPart[A], *, out_dtype: object = "f32", transposed: bool = False, context: Context | None = None
) -> A:
    """The values that the operators multiply by: [..., N, K], or [..., K, N] if `transposed`."""
    if not isinstance(part, WeightPart):
        raise TypeError(f"dequantize: part has type {type(part).__name__}, expected a WeightPart")
    *heads, rows, columns = _matrix("dequantize", "part.weight", part.weight, (2, 3))[0]
    columns *= 2 if part.format in ("int4", "mxfp4") else 1
    shape = (*heads, columns, rows) if transposed else (*heads, rows, columns)
    out = allocator_for(part.weight)(shape, _float_name("dequantize", "out_dtype", out_dtype))
    _core.dequantize(_fields(part), part.format, part.scale_block, out, transposed, context)
    return out


def import_int4(
    layout: Int4Layout,
    codes: A,
    scales: Array,
    zeros: Array | None = None,
    *,
    group_size: int,
    column_groups: Array | None = None,
    context: Context | None = None,
) -> tuple[WeightPart[A], A | None]:
    """Rearranges a published 4-bit weight without loss. A `group_size` of -1 is a whole row.

    Returns the part and, if `column_groups` (g_idx) is given, the order of its columns: multiply it by x[:, order].
    """
    layouts = get_args(Int4Layout)
    if layout not in layouts:
        raise ValueError(f"import_int4: layout is {layout!r}, expected one of {layouts}")
    code_shape = _matrix("import_int4", "codes", codes, (2,))[0]
    scale_shape, scale_dtype = _matrix("import_int4", "scales", scales, (2,))
    if layout == "compressed_tensors":
        (rows, groups), columns = scale_shape, code_shape[1] * 8
    else:
        (groups, rows), columns = scale_shape, code_shape[0] * (1 if layout == "awq" else 8)
    *arrays, order = _allocate(
        allocator_for(codes),
        ((rows, columns // 2), "u8"),
        ((rows, groups), scale_dtype),
        None if zeros is None else ((rows, groups), "u8"),
        None if column_groups is None else ((columns,), "i32"),
    )
    part = WeightPart(*arrays, format="int4", scale_block=(1, columns if group_size == -1 else group_size))
    number = layouts.index(layout)
    _core.import_int4(codes, scales, zeros, column_groups, order, _fields(part), group_size, number, context)
    return part, order
