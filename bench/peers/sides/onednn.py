"""oneDNN's side: its matmul primitive, on weights reordered into the layout that it asks for."""

import ctypes as c
import weakref
from dataclasses import dataclass
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import numpy as np

from .. import inputs
from ..interface import Array, Job, Places, Runner, Unavailable, Variants

# From dnnl_types.h and dnnl_common_types.h.
TYPES = {"f16": 1, "bf16": 2, "f32": 3, "s32": 4, "s8": 5, "u8": 6, "s4": 11}
BITS = {"f16": 16, "bf16": 16, "f32": 32, "s8": 8, "s4": 4}
ANY_LAYOUT, BY_ROWS, BY_COLUMNS = 1, 3, 14
SOURCE, DESTINATION, WEIGHTS, SCALES_OF, ZERO_POINTS_OF = 1, 17, 33, 4096, 8192
IMPLEMENTATION, WEIGHTS_LAYOUT = 8, 131
CPU, IN_ORDER, UNIMPLEMENTED, STRICT_MATH, ALLOCATE = 1, 1, 3, 0, -1


class Argument(c.Structure):
    _fields_ = [("role", c.c_int), ("memory", c.c_void_p)]


def check(status: Any, function: Any, arguments: Any) -> Any:
    if status == UNIMPLEMENTED:
        raise Unavailable("oneDNN has no such product for this CPU")
    if status:
        raise RuntimeError(f"{function.__name__} gave status {status}")
    return arguments


def sizes(*values: int) -> Any:
    return (c.c_int64 * 12)(*values)


class Library:
    def __init__(self, places: Places) -> None:
        self.calls = c.CDLL(str(places.peers / "onednn/lib/libdnnl.so.3"))
        self.calls.dnnl_primitive_desc_query_md.restype = c.c_void_p
        self.calls.dnnl_version.restype = c.POINTER(c.c_int)
        self.engine = self.create("engine", "", CPU, c.c_size_t(0))
        self.stream = self.create("stream", "", self.engine, IN_ORDER)

    def checked(self, name: str) -> Any:
        function = self.calls[f"dnnl_{name}"]
        function.errcheck = check
        return function

    def create(self, kind: str, maker: str, *arguments: Any) -> c.c_void_p:
        """The object is destroyed with its handle."""
        handle = c.c_void_p()
        self.checked(maker or f"{kind}_create")(c.byref(handle), *arguments)
        weakref.finalize(handle, self.calls[f"dnnl_{kind}_destroy"], c.c_void_p(handle.value))
        return handle

    def layout(self, shape: tuple[int, int], dtype: str, order: int = BY_ROWS) -> c.c_void_p:
        return self.create("memory_desc", "memory_desc_create_with_tag", 2, sizes(*shape), TYPES[dtype], order)

    def memory(self, layout: c.c_void_p, values: Array = None) -> c.c_void_p:
        handle: Any = self.create(
            "memory", "", layout, self.engine, c.c_void_p(ALLOCATE if values is None else values.ctypes.data)
        )
        handle.values = values  # which must last as long
        return handle

    def scalar(self, value: float, dtype: str) -> c.c_void_p:
        return self.memory(self.layout((1, 1), dtype), np.array([value], np.float32 if dtype == "f32" else np.int32))

    def reorder(self, source: c.c_void_p, destination: c.c_void_p, options: c.c_void_p | None = None) -> c.c_void_p:
        ends = source, self.engine, destination, self.engine
        return self.create(
            "primitive", "", self.create("primitive_desc", "reorder_primitive_desc_create", *ends, options)
        )

    def bind(self, primitive: c.c_void_p, memories: dict[int, c.c_void_p]) -> Any:
        """A function that runs the primitive, and keeps what it needs."""
        table: Any = (Argument * len(memories))(*(Argument(*each) for each in memories.items()))
        table.memories = memories
        return partial(self.checked("primitive_execute"), primitive, self.stream, len(memories), table)


load = cache(Library)


def version(places: Places) -> str:
    return ".".join(map(str, load(places).calls.dnnl_version()[:3]))


def elements(values: Array, dtype: str) -> Array:
    if dtype == "bf16":
        return (values.view(np.uint32) >> 16).astype(np.uint16)
    return values.astype(np.float16 if dtype == "f16" else np.float32)


@dataclass
class Product:
    """The types of the activations and of the weights."""

    job: Job
    x_type: str
    weight_type: str

    def __post_init__(self) -> None:
        self.w, self.data, self.dnnl = self.job.workload, inputs.make(self.job.workload), load(self.job.places)
        self.options = self.dnnl.create("primitive_attr", "")
        self.operands: dict[int, c.c_void_p] = {}
        self.x_layout = self.dnnl.layout((self.w.tokens, self.w.k), self.x_type)

    def scale_weights(self) -> None:
        scales, group = np.ascontiguousarray(self.data["weight"].scales.T), self.w.group_size
        shape = (3, 2, sizes(group, 1)) if group else (2, 0, None)  # a mask of the axes, and the groups along them
        self.dnnl.checked("primitive_attr_set_scales")(self.options, WEIGHTS, *shape, TYPES["f32"])
        self.operands[SCALES_OF | WEIGHTS] = self.dnnl.memory(self.dnnl.layout(scales.shape, "f32"), scales)
        if self.x_type == "f32":
            self.dnnl.checked("primitive_attr_set_fpmath_mode_v2")(self.options, STRICT_MATH, 1)

    def quantize_activations(self) -> Any:
        """The rounding is timed. Finding its one scale is not, as if the model were calibrated."""
        dnnl, x, options = self.dnnl, self.data["x"], self.dnnl.create("primitive_attr", "")
        settings = [("scales", SCALES_OF, dnnl.scalar(np.abs(x).max() / 127, "f32"))]
        if self.x_type == "u8":
            settings.append(("zero_points", ZERO_POINTS_OF, dnnl.scalar(128, "s32")))
        floats, self.operands[SOURCE] = dnnl.layout(x.shape, "f32"), dnnl.memory(self.x_layout)
        operands = {SOURCE: dnnl.memory(floats, x), DESTINATION: self.operands[SOURCE]}
        for name, role, value in settings:
            dnnl.checked(f"primitive_attr_set_{name}_mask")(options, DESTINATION, 0)
            dnnl.checked(f"primitive_attr_set_{name}_mask")(self.options, SOURCE, 0)
            operands[role | DESTINATION] = self.operands[role | SOURCE] = value
        return dnnl.bind(dnnl.reorder(floats, self.x_layout, options), operands)

    def describe(self, out: c.c_void_p) -> c.c_void_p:
        weights = self.dnnl.layout((self.w.k, self.w.n), self.weight_type, ANY_LAYOUT)
        operands = self.dnnl.engine, self.x_layout, weights, None, out, self.options
        description, name = self.dnnl.create("primitive_desc", "matmul_primitive_desc_create", *operands), c.c_char_p()
        self.dnnl.checked("primitive_desc_query")(description, IMPLEMENTATION, 0, c.byref(name))
        if (name.value or b"").startswith(b"ref"):
            raise Unavailable("oneDNN has only its reference code for this product on this CPU")
        return description

    def packed_weights(self, description: c.c_void_p) -> list[c.c_void_p]:
        """Its layout depends on the rows and the threads, so they are packed for each job."""
        dnnl, matrix = self.dnnl, self.data["weight"]
        if matrix.codes is None:
            values = elements(matrix.dense, self.weight_type)
        else:
            values = matrix.codes if self.weight_type == "s8" else matrix.nibbles() ^ 0x88
        plain = dnnl.layout((self.w.k, self.w.n), self.weight_type, BY_COLUMNS)
        wanted = c.c_void_p(dnnl.calls.dnnl_primitive_desc_query_md(description, WEIGHTS_LAYOUT, 0))
        first, *others = made = [dnnl.memory(wanted) for _ in range(self.job.copies)]
        dnnl.bind(dnnl.reorder(plain, wanted), {SOURCE: dnnl.memory(plain, values), DESTINATION: first})()
        dnnl.calls.dnnl_memory_desc_get_size.restype = c.c_size_t
        for other in others:
            c.memmove(self.address(other), self.address(first), dnnl.calls.dnnl_memory_desc_get_size(wanted))
        return made

    def address(self, memory: c.c_void_p) -> c.c_void_p:
        self.dnnl.checked("memory_get_data_handle")(memory, c.byref(address := c.c_void_p()))
        return address


def linear(job: Job, x_type: str, weight_type: str) -> Runner:
    p = Product(job, x_type, weight_type)
    w, dnnl = p.w, p.dnnl
    dnnl.calls.omp_set_num_threads(job.threads)
    if w.format != "dense":
        p.scale_weights()
    first_steps = [p.quantize_activations()] if x_type in ("s8", "u8") else []
    if not first_steps:
        p.operands[SOURCE] = dnnl.memory(p.x_layout, elements(p.data["x"], x_type))
    out, out_layout = np.empty((w.tokens, w.n), np.float32), dnnl.layout((w.tokens, w.n), "f32")
    p.operands[DESTINATION] = dnnl.memory(out_layout, out)
    description = p.describe(out_layout)
    matmul = dnnl.create("primitive", "", description)
    turns = cycle([dnnl.bind(matmul, p.operands | {WEIGHTS: weights}) for weights in p.packed_weights(description)])

    def run(count: int) -> None:
        for multiply in islice(turns, count):
            for step in (*first_steps, multiply):
                step()

    def result() -> dict[str, Array]:
        run(1)
        return {"out": out.copy()}

    return Runner(run, result, BITS[weight_type] + (0 if w.format == "dense" else 32 / (w.group_size or w.k)))


def variants(job: Job) -> Variants:
    pairs = {
        "dense": [("f32", "f16"), ("f32", "bf16"), ("f32", "f32"), ("bf16", "bf16"), ("f16", "f16")],
        "int8": [("u8", "s8"), ("s8", "s8"), ("f32", "s8")],
        "int4": [("s8", "s4"), ("f32", "s4")],
    }[job.workload.format]
    return {f"{x} by {weights}": partial(linear, job, x, weights) for x, weights in pairs}
