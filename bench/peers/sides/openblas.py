"""OpenBLAS's side. It has neither packed weights nor, in Debian's build, 16-bit products, so the weights are f32."""

import ctypes as c
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from .. import inputs
from ..interface import Array, Job, Places, Runner, Variants

ROW_MAJOR, AS_IS, TRANSPOSED = 101, 111, 112


@cache
def load() -> Any:
    library = c.CDLL("libopenblas.so.0")
    matrix = c.c_void_p, c.c_int
    library.cblas_sgemm.argtypes = *[c.c_int] * 6, c.c_float, *matrix, *matrix, c.c_float, *matrix
    library.cblas_sgemv.argtypes = *[c.c_int] * 4, c.c_float, *matrix, *matrix, c.c_float, *matrix
    library.openblas_get_config.restype = library.openblas_get_corename.restype = c.c_char_p
    return library


def version(places: Places) -> str:
    return f"{load().openblas_get_config().split()[1].decode()}, {load().openblas_get_corename().decode()} kernels"


def linear(job: Job, outputs_first: bool) -> Runner:
    w, data, library = job.workload, inputs.make(job.workload), load()
    library.openblas_set_num_threads(job.threads)
    stored = data["weight"].dense if outputs_first else data["weight"].dense.T
    turns = cycle([job.keep((outputs_first, copy), lambda: stored.copy(order="C")) for copy in range(job.copies)])
    x, out = data["x"], np.empty((w.tokens, w.n), np.float32)

    def multiply(weight: Array) -> None:
        matrix, source, target = (weight.ctypes.data, weight.shape[1]), x.ctypes.data, out.ctypes.data
        if w.tokens == 1:
            order = AS_IS if outputs_first else TRANSPOSED
            library.cblas_sgemv(ROW_MAJOR, order, *weight.shape, 1, *matrix, source, 1, 0, target, 1)
        else:
            order = TRANSPOSED if outputs_first else AS_IS
            library.cblas_sgemm(ROW_MAJOR, AS_IS, order, w.tokens, w.n, w.k, 1, source, w.k, *matrix, 0, target, w.n)

    def run(count: int) -> None:
        for weight in islice(turns, count):
            multiply(weight)

    def result() -> dict[str, Array]:
        run(1)
        return {"out": out.copy()}

    return Runner(run, result, bits=32)


def variants(job: Job) -> Variants:
    if job.workload.format != "dense":
        return {}
    return {"f32": partial(linear, job, True), "f32, transposed": partial(linear, job, False)}
