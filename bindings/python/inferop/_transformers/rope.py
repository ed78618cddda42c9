"""Rotary embeddings. The cosines and sines stay the model's own, so every kind of scaling keeps working."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial
from types import CellType, FunctionType
from typing import Any, Literal

import torch

from .. import _operators
from .._core import Context
from .common import Unsuitable, agree, globals_used_by, parameter_names, probe, refuse_gradients

_TABLES = "_inferop_tables"


@dataclass(frozen=True)
class Convention:
    columns: str  # each pair's cosine is in `cos` once, in both halves, or in two neighbouring columns
    style: Literal["half", "interleaved"]
    separates: bool  # interleaved pairs come out as halves

    def spread(self, values: torch.Tensor) -> torch.Tensor:
        if self.columns == "once":
            return values
        return torch.cat((values, values), -1) if self.columns == "halves" else values.repeat_interleave(2, -1)

    def gather(self, values: torch.Tensor) -> torch.Tensor:
        if self.columns == "once":
            return values
        return values[..., : values.shape[-1] // 2] if self.columns == "halves" else values[..., ::2]


CONVENTIONS = [
    Convention(columns, style, separates)  # type: ignore[arg-type]
    for columns, (style, separates) in itertools.product(
        ("halves", "neighbours", "once"), (("half", False), ("interleaved", False), ("half", True))
    )
]


def _table(convention: Convention, cos: torch.Tensor, sin: torch.Tensor, batch: int, tokens: int) -> Any:
    """A row for each token, and each token's row. None if the values do not follow the convention."""
    if cos.dim() != 3 or cos.shape != sin.shape or cos.shape[0] not in (1, batch) or cos.shape[1] != tokens:
        return None
    parts = [convention.gather(values) for values in (cos, sin)]
    if not all(convention.spread(part).equal(values) for part, values in zip(parts, (cos, sin), strict=True)):
        return None
    table = torch.cat(parts, -1).flatten(0, 1)
    return table, torch.arange(batch * tokens, device="cpu") % len(table)


@dataclass(frozen=True)
class Rotation:
    """Stands in for `original(*tensors, cos, sin, unsqueeze_dim=1)`, and leaves it the calls that are different."""

    original: Callable[..., Any]
    count: int
    convention: Convention
    context: Context | None

    def __call__(self, *arguments: Any, **options: Any) -> Any:
        plain = len(arguments) == self.count + 2 and options.keys() <= {"unsqueeze_dim"}
        result = self.rotate(arguments, options.get("unsqueeze_dim", 1)) if plain else None
        return self.original(*arguments, **options) if result is None else result

    def rotate(self, arguments: tuple[Any, ...], head_axis: int) -> Any:
        *tensors, cos, sin = arguments
        if head_axis not in (1, 2) or any(x is None or x.dim() != 4 for x in tensors):
            return None
        views = [x.transpose(1, 2) for x in tensors] if head_axis == 1 else tensors
        batch, tokens, _, size = views[0].shape
        if views[-1].shape[:2] != (batch, tokens) or views[-1].dtype != views[0].dtype or cos.dtype != views[0].dtype:
            return None
        tables = cos.__dict__.setdefault(_TABLES, {})  # a step's layers share their `cos`
        key = self.convention, id(sin), batch, tokens
        if key not in tables:
            tables[key] = _table(self.convention, cos, sin, batch, tokens), sin
        if (found := tables[key][0]) is None or (self.convention.separates and found[0].shape[1] != size):
            return None
        copies = [self.copy(x.detach() if x.requires_grad else x) for x in views]
        _operators.rope(
            copies[0].view(batch * tokens, -1, size),
            k=copies[1].view(batch * tokens, -1, size) if self.count == 2 else None,
            cos_sin_table=found[0],
            positions=found[1],
            style=self.convention.style,
            context=self.context,
        )
        results = [
            refuse_gradients(copy.transpose(1, 2) if head_axis == 1 else copy, x)
            for copy, x in zip(copies, tensors, strict=True)
        ]
        return tuple(results) if self.count == 2 else results[0]

    def copy(self, x: torch.Tensor) -> torch.Tensor:
        """The operator works in place, and the model may still need its input."""
        if self.convention.separates:
            return torch.cat((x[..., ::2], x[..., 1::2]), -1).contiguous()
        return x.clone(memory_format=torch.contiguous_format)


def _behaves_alike(rotation: Rotation) -> bool:
    def outcomes(pairs: int) -> tuple[Callable[[], Any], Callable[[], Any]]:
        cos, sin = map(rotation.convention.spread, probe(2, 2, 3, pairs))
        arguments = (*probe(2, 2, 5, 3, 8)[: rotation.count], cos, sin)
        return partial(rotation.original, *arguments), partial(rotation.rotate, arguments, 1)

    if not agree(*outcomes(4)):
        return False
    # Given fewer pairs than a head has, it must fail or rotate the head's first values.
    theirs, ours = outcomes(2)
    return not agree(theirs, theirs) or ours() is None or agree(theirs, ours)


@cache
def _convention_of(function: Callable[..., Any]) -> tuple[int, Convention] | None:
    names = parameter_names(getattr(function, "forward", function))  # the kernels package makes it a module
    count = names.index("cos") if "cos" in names else 0
    if count not in (1, 2) or names[count + 1 : count + 2] != ["sin"]:
        return None
    return next(((count, c) for c in CONVENTIONS if _behaves_alike(Rotation(function, count, c, None))), None)


def rotations_of(module: Any) -> dict[str, Callable[..., Any]]:
    """The global functions for rotary embeddings that the module's forward() calls."""
    return {name: value for name, value in globals_used_by(module).items() if name.startswith("apply_rotary")}


def _with_globals(function: Any, replaced: dict[str, Any]) -> Any:
    """A copy of a function, and of its decorators, that sees other globals. Other models keep the original."""
    inner = getattr(function, "__wrapped__", None)
    names, cells = function.__globals__, function.__closure__
    if inner is None:
        names = names | replaced
    elif any(cell.cell_contents is inner for cell in cells or ()):
        cells = tuple(CellType(_with_globals(inner, replaced)) if c.cell_contents is inner else c for c in cells)
    else:
        raise Unsuitable("its forward() has a decorator that cannot be copied")
    # With a code object of its own, because torch.compile keeps on it what it made for one set of globals.
    copy = FunctionType(function.__code__.replace(), names, function.__name__, function.__defaults__, cells)
    copy.__kwdefaults__ = function.__kwdefaults__
    copy.__dict__.update(function.__dict__)
    return copy


def _forward_with_rope(module: Any, context: Context | None) -> Any:
    replaced = {}
    for name, function in rotations_of(module).items():
        if (found := _convention_of(function)) is None:
            raise Unsuitable(f"{name} computes something else than rope on cosines and sines")
        replaced[name] = Rotation(function, *found, context)
    return _with_globals(type(module).forward, replaced)


def replace_rope(module: Any, context: Context | None, forwards: dict[type, Any]) -> None:
    """`forwards` keeps what was made for each class of this model."""
    if type(module) not in forwards:
        forwards[type(module)] = _forward_with_rope(module, context)
    module.forward = partial(forwards[type(module)], module)
