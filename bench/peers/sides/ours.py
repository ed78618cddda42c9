"""inferop, through ours.c. This side goes first: it decides how many copies every side rotates through, and it probes
the machine's limits."""

import ctypes
import json
import math
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np

from .. import inputs
from ..inputs import Matrix
from ..interface import Array, Job, Places, Runner, Variants, Workload
from .ours_calls import BF16, BUILDERS, FP8, Call, bf16, placed, widened

MOST_COPIES = 256  # a call that would need more is a small one, whose data an engine has in its caches too
MOST_PROBE_VARIANTS = 16
DTYPES = {np.dtype("f4"): 1, BF16: 3, FP8: 4, np.dtype("i1"): 5, np.dtype("u1"): 6, np.dtype("i4"): 7}
FORMATS = {"dense": 0, "int8": 1, "int4": 3}
Extents = ctypes.c_int64 * 6


class Tensor(ctypes.Structure):
    """iop_tensor"""

    _fields_ = [
        ("data", ctypes.c_void_p),
        ("shape", Extents),
        ("strides", Extents),
        ("dtype", ctypes.c_int32),
        ("rank", ctypes.c_int32),
        ("rest", ctypes.c_int32 * 8),
    ]


def view(array: Array) -> Tensor:
    if array is None:
        return Tensor()
    strides = (stride // array.itemsize for stride in array.strides)
    return Tensor(array.ctypes.data, Extents(*array.shape), Extents(*strides), DTYPES[array.dtype], array.ndim)


def c_array(kind: Any, items: list[Any]) -> Any:
    return (kind * len(items))(*items)


class Library:
    def __init__(self, places: Places) -> None:
        self.module = ctypes.CDLL(str(places.build / "lib/libinferop_side.so"))
        isa = ctypes.c_char_p()
        self("open", ctypes.byref(isa))
        self.isa = (isa.value or b"").decode()

    def __call__(self, name: str, *arguments: Any) -> None:
        function = getattr(self.module, f"side_{name}")
        function.restype = ctypes.c_char_p
        if trouble := function(*arguments):
            raise RuntimeError(trouble.decode())

    def describe(self) -> tuple[list[float], float]:
        amounts, copies = (ctypes.c_double * 3)(), ctypes.c_double()
        self("describe", amounts, ctypes.byref(copies))
        return list(amounts), copies.value


library = cache(Library)


def version(places: Places) -> str:
    module = library(places).module
    module.iop_version.restype = ctypes.c_char_p
    return f"{module.iop_version().decode()}, {library(places).isa} kernels"


def stored(w: Workload, matrix: Matrix) -> tuple[Array, Array]:
    """The codes and the scales, which have 16 bits unless there is only one a row."""
    if w.format == "dense":
        return bf16(matrix.dense), None
    return matrix.nibbles() if w.format == "int4" else matrix.codes, bf16(
        matrix.scales
    ) if w.group_size else matrix.scales


def pack(job: Job, matrices: list[Matrix]) -> Tensor:
    w, handle = job.workload, Tensor()
    parts = {matrix: stored(w, matrix) for matrix in set(matrices)}
    codes, scales = (c_array(Tensor, [view(parts[matrix][i]) for matrix in matrices]) for i in range(2))
    group_size = 0 if w.format == "dense" else w.group_size or matrices[0].codes.shape[1]
    count = ctypes.c_int64(len(matrices))
    library(job.places)(
        "pack", codes, scales, count, FORMATS[w.format], ctypes.c_int64(group_size), ctypes.byref(handle)
    )
    return handle


def add_call(job: Job, call: Call, weights_copy: int) -> None:
    tensors = {name: view(array) for name, array in call.tensors.items()}
    for name, matrices in call.weights.items():
        tensors[name] = job.keep((name, weights_copy), partial(pack, job, matrices))
    names = c_array(ctypes.c_char_p, [name.encode() for name in tensors])
    op, params = job.workload.op.encode(), json.dumps(call.params).encode()
    library(job.places)(
        "add_call", op, params, names, c_array(Tensor, list(tensors.values())), ctypes.c_int64(len(tensors))
    )


def another_copy(w: Workload, first: Call, index: int) -> Call:
    """Where weights or a cache are what rotates, the activations stay, as they do on the other sides."""
    given = inputs.make(w)
    if w.op == "moe_experts":
        return replace(first, tensors=first.tensors | {"expert_ids": given["routings"][index]})
    if w.op == "attention":
        return replace(
            first, tensors=first.tensors | {name: placed(first.tensors[name]) for name in ("k_cache", "v_cache")}
        )
    return first if first.weights else BUILDERS[w.op](w, given)


def bits(w: Workload) -> float:
    if w.format != "dense":
        return int(w.format[-1]) + (16 / w.group_size if w.group_size else 32 / w.k)
    return (8 if w.cache else 16) if w.k and w.op != "gather_rows" or w.context else 0


def build(job: Job) -> Runner:
    w, side = job.workload, library(job.places)
    given = inputs.make(w)
    side("begin_row", job.threads, bool(job.shelf))
    first = BUILDERS[w.op](w, given)
    add_call(job, first, 0)
    copies = math.ceil(side.describe()[1])
    job.copies = 1 if copies > MOST_COPIES else min(copies, len(given["routings"])) if "routings" in given else copies
    calls = [first] + [another_copy(w, first, index) for index in range(1, job.copies)]
    for index in range(1, job.copies):
        add_call(job, calls[index], 0 if w.op == "moe_experts" else index)

    def run(count: int) -> None:
        side("run", ctypes.c_int64(count))

    def result() -> dict[str, Array]:
        run(1)
        outputs = first.results() if first.results else {"out": first.tensors["out"]}
        return {name: widened(array) for name, array in outputs.items()}

    return Runner(run, result, bits(w), close=calls.clear)


def variants(job: Job) -> Variants:
    return {"bf16": lambda: build(job)}


def probe(job: Job) -> list[list[float]]:
    """The seconds that the call's bytes, float products and integer products need, by each variant of their probes."""
    side, seconds = library(job.places), []
    for resource, amount in enumerate(side.describe()[0]):
        rates, count = (ctypes.c_double * MOST_PROBE_VARIANTS)(), ctypes.c_int32()
        if amount:
            side("probe", resource, rates, ctypes.byref(count))
        seconds.append([amount / rate for rate in rates[: count.value]])
    return seconds
