import itertools
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch

from ...interface import Array, Job, Runner, Variants

Tensor = Any
Function = Callable[..., Any]
Wrap = Callable[[Function], Function]
TYPES = {"f32": torch.float32, "bf16": torch.bfloat16, "f16": torch.float16}


def tensor(array: Array, dtype: Any = None) -> Tensor:
    """A copy. Indices become i64."""
    source = torch.from_numpy(array)
    wanted = dtype or source.dtype if source.is_floating_point() else torch.int64
    return source.to(wanted, copy=True, memory_format=torch.contiguous_format)


def has_instructions_for(dtype: Any) -> bool:
    """Without them, 16-bit products of many rows take several times as long as f32 ones."""
    if dtype == torch.float32:
        return True
    mkldnn = torch.ops.mkldnn
    return bool(mkldnn._is_mkldnn_bf16_supported() if dtype == torch.bfloat16 else mkldnn._is_mkldnn_fp16_supported())


def eager(function: Function) -> Function:
    return function


def compiled(function: Function, dynamic: bool = False) -> Function:
    """Code that takes the thread count as it runs is compiled once for all of them."""
    return torch.compile(
        function, fullgraph=True, dynamic=dynamic, options={"cpp.dynamic_threads": True, "compile_threads": 1}
    )


def eager_and_compiled(job: Job, build: Callable[[Job, Any, Wrap], Runner], compiled_type: str = "f16") -> Variants:
    """Compiled code works in f32 whatever it reads, and f16 has instructions to convert it."""
    found = {f"eager {name}": partial(build, job, dtype, eager) for name, dtype in TYPES.items()}
    return found | {f"compiled {compiled_type}": partial(build, job, TYPES[compiled_type], compiled)}


def rotating(
    function: Function, copies: Sequence[Sequence[Any]], named: Callable[[Any], dict[str, Tensor]], bits: float = 0
) -> Runner:
    """Calls `function` on each copy of its arguments in turn; `named` makes the results of what it returns.
    With `bits`, weights or a cache are what rotates, and the outputs do not."""
    turns = itertools.cycle(enumerate(copies))
    # Kept, or every call would write to the block that the last one freed.
    outputs: list[Any] = [None] * (1 if bits else len(copies))

    def run(count: int) -> None:
        for index, arguments in itertools.islice(turns, count):
            outputs[index % len(outputs)] = None
            outputs[index % len(outputs)] = function(*arguments)

    def result() -> dict[str, Array]:
        run(1)
        return {name: (x.float() if x.is_floating_point() else x).numpy() for name, x in named(outputs[0]).items()}

    return Runner(run, result, bits)


def as_out(out: Tensor) -> dict[str, Tensor]:
    return {"out": out}
