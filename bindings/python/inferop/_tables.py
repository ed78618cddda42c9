"""The library's description of each operator's arguments (reflect.h), from which every signature is derived."""

from dataclasses import dataclass
from enum import IntEnum, IntFlag

from . import _core


class Kind(IntEnum):
    TENSOR = 1
    WEIGHT = 2
    INT = 3
    FLOAT = 4
    FLAG = 5
    ENUM = 6
    OPTIONAL_INT = 7
    OPTIONAL_FLOAT = 8


class Use(IntFlag):
    READ = 1
    WRITTEN = 2
    OPTIONAL = 4


@dataclass(frozen=True)
class Argument:
    name: str
    kind: int
    flags: int
    count: int
    shape: str | None
    choices: list[str]

    @property
    def is_array(self) -> bool:
        return self.kind in (Kind.TENSOR, Kind.WEIGHT)

    @property
    def is_required(self) -> bool:
        return not self.flags & Use.OPTIONAL

    @property
    def is_output(self) -> bool:
        return not self.flags & Use.READ

    @property
    def is_changed(self) -> bool:
        return bool(self.flags & Use.WRITTEN) and not self.is_output

    @property
    def is_positional(self) -> bool:
        return self.is_required and not self.is_output


OPERATORS = {name: [Argument(*row) for row in rows] for name, rows in _core.list_operators()}
